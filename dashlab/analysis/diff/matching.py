"""Pairs the source lines of two runs, though edits have moved or changed them.

A run holds only the lines that allocate, and a snapshot holds none of their code. So lines are paired in passes, from
the surest likeness to the weakest, and never by their numbers.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple


class SeenLine(NamedTuple):
    file: str  # without its folder, which differs between machines
    number: int
    function: str
    code: str
    name: str
    operator: str  # of its first allocation
    first_bytes: int
    callee: str = ""  # the innermost function of that allocation, which stands for the operator in a snapshot


class _Pass(NamedTuple):
    """Lines that agree in these traits are paired in their order. `after` is the nearest paired line above."""

    traits: tuple[str, ...]
    needs_equal_counts: bool = False


_BY_CODE = [
    _Pass(("file", "function", "code"), needs_equal_counts=True),
    _Pass(("file", "function", "code", "after")),
    _Pass(("file", "function", "code")),
    _Pass(("function", "code")),  # moved to another file
    _Pass(("file", "code")),  # or to another function
    _Pass(("file", "function", "after", "target")),  # edited in its place
    _Pass(("file", "function", "after", "operator")),
    _Pass(("file", "function", "after"), needs_equal_counts=True),
]
_BY_REQUESTS = [
    _Pass(("file", "function", "operator"), needs_equal_counts=True),
    _Pass(("file", "function", "operator", "after"), needs_equal_counts=True),
    _Pass(("file", "function", "operator", "after", "first_bytes")),
    _Pass(("file", "function", "operator", "after")),
    _Pass(("function", "operator", "first_bytes")),
    _Pass(("file", "function", "after"), needs_equal_counts=True),
]


def have_code(before: Collection[SeenLine], after: Collection[SeenLine]) -> bool:
    return all(any(line.code for line in lines) for lines in (before, after))


def pair_lines(before: Collection[SeenLine], after: Collection[SeenLine]) -> list[tuple[SeenLine, SeenLine]]:
    shared_files = {line.file for line in before} & {line.file for line in after}
    have_operators = all(any(line.operator for line in lines) for lines in (before, after))
    pairs: list[tuple[SeenLine, SeenLine]] = []
    for traits, needs_equal_counts in _BY_CODE if have_code(before, after) else _BY_REQUESTS:
        if not have_operators:
            traits = tuple("callee" if trait == "operator" else trait for trait in traits)
        old, new = (
            _unpaired(lines, {pair[side]: number for number, pair in enumerate(pairs)}, traits, shared_files)
            for side, lines in enumerate((before, after))
        )
        for key, group in old.items():
            if len(group) == len(new[key]) or not needs_equal_counts:
                pairs += zip(group, new[key], strict=False)
    return pairs


def _unpaired(
    lines: Collection[SeenLine], paired: dict[SeenLine, int], traits: tuple[str, ...], shared_files: set[str]
) -> defaultdict[tuple[object, ...], list[SeenLine]]:
    groups: defaultdict[tuple[object, ...], list[SeenLine]] = defaultdict(list)
    last_paired: dict[tuple[str, str], int] = {}
    for line in sorted(lines):
        if line in paired:
            last_paired[line.file, line.function] = paired[line]
            continue
        values = line._asdict() | {
            "file": line.file if line.file in shared_files else "",  # it may have been renamed, as a notebook's cell is
            "after": last_paired.get((line.file, line.function)),
            "target": line.code.partition(" = ")[0],
        }
        groups[tuple(values[trait] for trait in traits)].append(line)
    return groups
