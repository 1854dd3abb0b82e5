"""Runs the examples in the manual, and writes what they print under them.

A block that opens with ```console holds one command, after `$ `, and then its output. These words may follow `console`:

    keep=1,4:3   show only the first paragraph of the output, and three lines of the fourth
    status=3     the exit status to expect, if it is not 0
    slow         the tests only parse this command

A block that opens with ```python run holds a program, and the ```text block after it holds its output. The examples of
one page run in order, in a temporary folder that has a copy of `examples/`, so they can use each other's files.
"""

import io
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path

from manual import ROOT, written_pages

# Takes the words after `dashlab`, and returns the exit status, the standard output and the standard error.
RunCommand = Callable[..., tuple[int, str, str]]

WIDTH = 116
LEFT_OUT = "…"
_COMMAND = r"```console(?P<options>[^\n]*)\n\$ (?P<command>(?:[^\n]*\\\n)*[^\n]*)\n"
_PROGRAM = r"```python run\n(?P<program>(?:(?!```).)*)```\n\n```text\n"
EXAMPLE = re.compile(rf"^(?P<opening>{_COMMAND}|{_PROGRAM}).*?^```$", re.MULTILINE | re.DOTALL)


def write_outputs() -> None:
    for page in written_pages():
        page.write_text(with_outputs(page.read_text(), in_own_process))


def with_outputs(text: str, run: RunCommand, skip_slow: bool = False) -> str:
    """A page's text, with each example's output as it is now."""

    def rewrite(example: re.Match[str]) -> str:
        options = {
            name: value for name, _, value in (word.partition("=") for word in (example["options"] or "").split())
        }
        if skip_slow and "slow" in options:
            return example[0]
        if example["program"]:
            output = _program_output(example["program"])
        else:
            output = _command_output(example["command"], run, int(options.get("status", 0)))
        return f"{example['opening']}{wrapped(excerpt(output, options.get('keep', '')))}\n```"

    with beside_the_examples():
        return EXAMPLE.sub(rewrite, text)


@contextmanager
def beside_the_examples() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(ROOT / "examples", "examples")
        yield Path(folder)


def in_own_process(*words: str) -> tuple[int, str, str]:
    done = subprocess.run([sys.executable, "-m", "dashlab", *words], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def words_of(command: str) -> list[str]:
    """Those after `dashlab`."""
    program, *words = shlex.split(command.replace("\\\n", " "), comments=True)
    if program != "dashlab":
        raise ValueError(f"An example must run dashlab, and this does not: {command}")
    return words


def _command_output(command: str, run: RunCommand, expected_status: int) -> str:
    status, output, errors = run(*words_of(command))
    if status != expected_status:
        raise RuntimeError(f"{command}\nexited with status {status}, not {expected_status}:\n{errors}")
    return f"{output}\n{errors}" if status else output


def _program_output(program: str) -> str:
    """It runs from a file, since results quote its lines."""
    (file := Path("example.py").absolute()).write_text(program)
    with redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(file))
    return output.getvalue()


def excerpt(output: str, keep: str) -> str:
    """`keep` numbers the paragraphs to show from 1, or from the end with a minus sign. Each cut is marked."""
    paragraphs = [paragraph.splitlines() for paragraph in re.split(r"\n{2,}", output.strip("\n"))]
    most_lines: dict[int, int | None] = {}
    for part in filter(None, keep.split(",")):
        number, _, count = part.partition(":")
        if abs(int(number)) > len(paragraphs):
            raise ValueError(f"keep={keep} names a paragraph that this output lacks:\n{output}")
        position = int(number) - 1 if int(number) > 0 else len(paragraphs) + int(number)
        most_lines[position] = int(count) if count else None
    shown: list[str] = []
    for position, lines in enumerate(paragraphs):
        kept = lines[: most_lines.get(position, 0 if keep else None)]
        if kept and shown and shown[-1] != LEFT_OUT:
            shown.append("")
        shown += kept
        if kept != lines and shown[-1:] != [LEFT_OUT]:
            shown.append(LEFT_OUT)
    return "\n".join(shown)


def wrapped(output: str) -> str:
    """A code block does not wrap its lines as a terminal does. The rows of tables are left whole."""
    lines = []
    for line in output.splitlines():
        if "  " in line.strip():
            lines.append(line)
            continue
        indent = " " * (len(line) - len(line.lstrip(" -")))
        lines += textwrap.wrap(line, WIDTH, subsequent_indent=indent, break_on_hyphens=False) or [""]
    return "\n".join(lines)
