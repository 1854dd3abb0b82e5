"""Cells that hold several values: a request's tokens, whose number is its length, or the sizes of its shape."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

MOST_DIMENSIONS = 4
_BRACKETED = re.compile(r"(?:[\w.]+\((?=\[))?[\[(](.*)\](?:[^\[\]]*\))?|\((.*)\)", re.DOTALL)  # also tensor([1, 2])
_NUMBERS = re.compile(r"[\d\s,.eE+-]*")
_SPACED = re.compile(r"\d+( \d+)+")
_COMMA_SHAPE = re.compile(r"[1-9]\d*(,[1-9]\d*){1,3}")


@dataclass(frozen=True)
class Listed:
    """All that is needed of a list, since the lists of a tokenized data set would fill the memory."""

    length: int
    nonzero: int  # the length that a mask stands for
    sizes: tuple[str, ...]  # its items, if they could be a shape
    of_records: bool  # such as the messages of a chat

    def __str__(self) -> str:
        return f"a list of {self.length:,}"


def summarised(cell: Any) -> Any:
    """Turns a list or an array into `Listed`, and leaves any other cell as it is."""
    if not isinstance(cell, list | np.ndarray):
        return cell
    while len(cell) == 1 and isinstance(cell[0], list | np.ndarray):  # a batch of one
        cell = cell[0]
    if isinstance(cell, list):
        nonzero = len(cell) - cell.count(0) - cell.count("0")
    else:
        nonzero = len(cell) if cell.dtype == object else int(np.count_nonzero(cell))
    sizes = tuple(map(str, cell)) if 2 <= len(cell) <= MOST_DIMENSIONS else ()
    is_shape = all(size.isdecimal() and size[0] != "0" for size in sizes)
    return Listed(len(cell), nonzero, sizes if is_shape else (), len(cell) > 0 and isinstance(cell[0], dict))


def as_list(cell: Any) -> Listed | None:
    """Also reads a list as Python and NumPy print one, and numbers with spaces between them."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, Listed) else None
    items = _items(cell.strip())
    return None if items is None else summarised(items)


def _items(text: str) -> list[Any] | None:
    if not (found := _BRACKETED.fullmatch(text)):
        return text.split() if _SPACED.fullmatch(text) else None
    inside = found[1] or found[2] or ""
    if _NUMBERS.fullmatch(inside):
        return None if "..." in inside else inside.replace(",", " ").split()  # NumPy leaves out a long array's middle
    try:
        items: list[Any] = ast.literal_eval(f"[{inside}]")
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return None if Ellipsis in items else items


def is_abridged(cell: Any) -> bool:
    return isinstance(cell, str) and "..." in cell


def shape_of(cell: Any) -> tuple[str, ...]:
    """The sizes in a cell such as [498, 80] or 498,80, or nothing."""
    if isinstance(cell, str) and _COMMA_SHAPE.fullmatch(cell.strip()):
        return tuple(cell.strip().split(","))
    return listed.sizes if (listed := as_list(cell)) else ()


def varying_dimensions(shapes: Sequence[tuple[str, ...]]) -> list[int]:
    return [index for index, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]
