"""Chooses the column of lengths when none is named. Where there is doubt it chooses none, and the user is asked."""

from dashlab.formats.logs.columns import Column
from dashlab.formats.logs.names import SIDES, NameFit, means_reply, words_of

_MOST_CLASSES = 10  # whole numbers that stay this small are more often labels than lengths
_SAME_RATIO = 1.02


def likely_columns(columns: list[Column]) -> list[Column]:
    """One column of lengths, the two sides of images, or nothing."""
    numeric = [column for column in columns if column.values]
    sides = [[column for column in numeric if side.search(words_of(column.name))] for side in SIDES]
    if all(sides):
        image = [found[0] for found in sides]
        lengths = [column for column in numeric if column.fit >= NameFit.LENGTH and not column.is_constant]
        if not lengths:
            return image if all(len(found) == 1 for found in sides) else []
        if not all(side.is_constant for side in image):  # such as videos, or images with captions
            return []
    best = _best([column for column in numeric if column.fit > NameFit.UNKNOWN]) or _only_one(columns)
    if best and best.is_constant and any(c.fit >= NameFit.UNKNOWN and not c.is_constant for c in numeric):
        return []
    return [best] if best else []


def column_for(dimension: str, columns: list[Column]) -> Column | None:
    """The column that is named after a model's dimension, or else the column of lengths if that suits it."""
    numeric, words = [column for column in columns if column.values], words_of(dimension)
    if same := [column for column in numeric if words_of(column.name) in (words, f"{words} size")]:
        return same[0] if len(same) == 1 else None
    likely = likely_columns(columns)
    if len(likely) == 2:
        return next((column for column, side in zip(likely, SIDES, strict=True) if side.search(words)), None)
    lengths = [column for column in numeric if column.fit >= NameFit.RELATED]
    if named := [column for column in lengths if f" {words} " in f" {words_of(column.name)} "]:
        return _best(named)
    if len(numeric) > 1 and means_reply(dimension):
        return _best([column for column in lengths if means_reply(column.name)])
    return likely[0] if likely and (len(numeric) == 1 or "batch" not in words) else None


def _best(columns: list[Column]) -> Column | None:
    """Of those whose names suit equally, a field is preferred to a nested one. The rest must agree."""

    def rank(column: Column) -> tuple[NameFit, int]:
        return column.fit, -column.name.count(".")

    top = max(map(rank, columns), default=None)
    tied = [column for column in columns if rank(column) == top]
    tied = [column for column in tied if not column.is_constant] or tied[:1]
    tied.sort(key=lambda column: "samples" in words_of(column.name))  # few models take one step for each sample
    return tied[0] if tied and all(_in_proportion(tied[0], other) for other in tied[1:]) else None


def _in_proportion(first: Column, second: Column) -> bool:
    """As seconds and frames are, which give the same waste."""
    ratios = [a / b for a, b in zip(first.values, second.values, strict=True) if a and b]
    return len(ratios) > 1 and max(ratios) <= _SAME_RATIO * min(ratios)


def _only_one(columns: list[Column]) -> Column | None:
    """A column whose name says nothing is taken only if the log has nothing else that it could be about."""
    if len(columns) == 1:
        return columns[0] if columns[0].fit != NameFit.OTHER_QUANTITY else None
    rivals = [c for c in columns if c.fit != NameFit.BOOKKEEPING and not c.is_constant and (c.values or c.meaning)]
    if len(rivals) != 1 or rivals[0].fit != NameFit.UNKNOWN:
        return None
    largest = max(filter(None, rivals[0].values), default=0)
    return rivals[0] if largest > _MOST_CLASSES or rivals[0].is_fractional else None
