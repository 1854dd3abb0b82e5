"""The Python calls, the cell magic and the pytest marker, from their signatures and docstrings."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import dashlab
from dashlab.public import magic, pytest_plugin
from dashlab.public.differences import DiffResult
from dashlab.public.pytest_plugin.job import _memory_mark
from dashlab.public.recording import RecordedBlock
from dashlab.public.result import AdviceResult, Result
from manual.reference.reading import docstring, pinned, table

# By the words with which the pinned list names them.
_RETURNED: dict[str, tuple[str, type]] = {
    "record()": ("A recorded or predicted block", RecordedBlock),
    "a result": ("A result", Result),
    "advice": ("Advice", AdviceResult),
    "a diff": ("A diff", DiffResult),
}


def blocks() -> Iterator[str]:
    yield "## Python"
    for name in dashlab.__all__:
        if inspect.isfunction(function := getattr(dashlab, name)):
            yield f"### dashlab.{name}"
            yield f"`{_call(f'dashlab.{name}', function)}`"
            yield docstring(function)
    for owner, (title, kind) in _RETURNED.items():
        members = {name: getattr(kind, name, None) for name in _pinned_under(owner)}
        rows = [
            (f"`{_call(name, member) if callable(member) else name}`", " ".join(docstring(member).split()))
            for name, member in members.items()
            if inspect.isfunction(member) or isinstance(member, property)
        ]
        yield f"### {title}"
        yield vars(kind)["__doc__"] or ""
        yield table(["Member", "Meaning"], rows) if rows else ""
    yield "### The cell magic"
    yield f"```text\n%load_ext dashlab\n{magic._USAGE}\n```"
    yield "### The pytest marker"
    yield f"`@{_call(f'pytest.mark.{pytest_plugin.MARKER}', _memory_mark)}`"
    yield docstring(pytest_plugin).partition("\n\n")[2]


def _pinned_under(owner: str) -> list[str]:
    return [line.removeprefix(f"{owner} has ") for line in pinned("python") if line.startswith(f"{owner} has ")]


def _call(name: str, function: Callable[..., Any]) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"
