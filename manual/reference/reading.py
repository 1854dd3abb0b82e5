"""Reads what the reference says from the code, and sets it as Markdown."""

import ast
import inspect
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from manual import ROOT

PINNED = ROOT / "tests" / "core" / "interface" / "pinned"


def pinned(list_name: str) -> list[str]:
    return (PINNED / f"{list_name}.txt").read_text().splitlines()


@cache
def _comments(owner: type) -> dict[str, str]:
    """For each field that a class declares, the comment at the end of its line."""
    source = inspect.getsource(owner)
    lines, declared = source.splitlines(), ast.iter_child_nodes(ast.parse(source).body[0])
    fields = [node for node in declared if isinstance(node, ast.AnnAssign)]
    return {ast.unparse(node.target): lines[(node.end_lineno or 1) - 1].partition("  # ")[2] for node in fields}


def field_comment(record: type, name: str) -> str:
    owners = [owner for owner in record.__mro__ if name in vars(owner).get("__annotations__", ())]
    return _comments(owners[0])[name] if owners else ""


def comment_above(module: Any, name: str) -> str:
    found = re.search(rf"^# (.*)\n{name} = ", inspect.getsource(module), re.MULTILINE)
    return found[1] if found else ""


def docstring(owner: Any) -> str:
    """Flags are set as code, since a docstring that is also a command's help has no backticks."""
    paragraphs = (inspect.getdoc(owner) or "").split("\n\n")
    return "\n\n".join(each if each.startswith("    ") else with_flags_as_code(each) for each in paragraphs)


def with_flags_as_code(text: str) -> str:
    return re.sub(r"`[^`]*`|(?<![\w-])(--[a-z][a-z-]*|-[om]\b)", lambda at: f"`{at[1]}`" if at[1] else at[0], text)


def as_code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(str(cell).replace("|", r"\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
