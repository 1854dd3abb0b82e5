"""Results as a few readable lines, or as JSON."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tabulate import tabulate

from dashlab.formats.atomic import write_atomically
from dashlab.records.messages import Message, plain
from dashlab.records.sizes import format_size


def print_result(result: dict[str, Any], lines: list[str], as_json: bool) -> None:
    warnings = [f"Warning: {warning}" for warning in result.get("warnings", ())]
    print(json.dumps(result, default=_as_data) if as_json else plain("\n".join(lines + warnings)))


def _as_data(value: object) -> object:
    """A message is its text, and any other record its fields."""
    return str(value) if isinstance(value, Message) else vars(value)


def write_report(path: Path, draw: Callable[[], bytes]) -> str:
    """Returns the sentence that says so."""
    with progress_line("Drawing the report"):
        html = draw()
    with write_atomically(path) as file:
        file.write(html)
    return f"Wrote {path} ({format_size(len(html))}). It can quote file names and lines of your code."


@contextmanager
def progress_line(text: str) -> Iterator[None]:
    show_progress(text)
    try:
        yield
    finally:
        show_progress("")


def show_progress(text: str) -> None:
    """Replaces the terminal's last line."""
    if sys.stderr.isatty():
        print(f"\r\x1b[K{plain(text)[:78]}", end="", file=sys.stderr, flush=True)


def table_lines(titles: Sequence[str], rows: Iterable[Sequence[str]], figures: bool = False) -> list[str]:
    """With `figures`, every column but the first is aligned to the right."""
    alignment = ["left", *["right" if figures else "left"] * (len(titles) - 1)]
    table = tabulate([titles, *rows], tablefmt="plain", colalign=alignment, disable_numparse=True)
    return table.splitlines()
