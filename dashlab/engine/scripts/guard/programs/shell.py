"""Rewrites a line for the shell so that it changes only the script's view. What is not plain is skipped whole."""

import glob
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from dashlab.engine.scripts.guard.programs import sequence
from dashlab.engine.scripts.guard.programs.policy import safe_command, skip
from dashlab.engine.scripts.guard.state import current

_TOKEN = re.compile(
    r"""[ \t]*(?:
        (?P<joint>&&|\|\||[;\n])
      | (?P<pipe>\|)
      | (?P<merge>\d?>&\d)
      | (?P<redirection>\d?>>?|<)
      | (?P<word>(?:'[^']*'|"[^"`\\]*"|\\.|[^\s'"`\\;&|<>(){}\#])+)
    )""",
    re.VERBOSE,
)
_Token = tuple[str, str]  # its kind and its text
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_KEYWORDS = {"pushd", "if", "for", "while", "until", "case", "export", "source", ".", "!"}


def safe_line(line: str, folder: str, environment: Mapping[str, str]) -> str:
    tokens = _split(_expanded(line.strip(), environment))
    if tokens is None:
        return shlex.join(skip("a shell command"))
    if any(kind == "joint" for kind, _ in tokens):
        parts = []
        for pipeline, joint in _divided(tokens, "joint"):
            parts += [" ".join(text for _, text in pipeline), joint.replace("\n", ";")]
        return shlex.join([sys.executable, "-P", sequence.__file__, *parts[:-1]])
    return " | ".join(_safe_part(command, folder, environment) for command, _ in _divided(tokens, "pipe"))


def _divided(tokens: list[_Token], divider: str) -> Iterator[tuple[list[_Token], str]]:
    """The runs of tokens between those of one kind, each with the text that ends it."""
    run: list[_Token] = []
    for kind, text in [*tokens, (divider, "")]:
        if kind == divider:
            yield run, text
            run = []
        else:
            run.append((kind, text))


def _expanded(line: str, environment: Mapping[str, str]) -> str:
    """Fills in the variables that hold one plain word, outside single quotes."""

    def value(found: re.Match[str]) -> str:
        text = environment.get(found[1] or found[2], "")
        return text if re.fullmatch(r"[\w/.:,=+-]+", text) else found[0]

    pieces = re.split(r"('[^']*')", line)
    return "".join(piece if piece.startswith("'") else _VARIABLE.sub(value, piece) for piece in pieces)


def _split(line: str) -> list[_Token] | None:
    """Its tokens, or None unless the line is only simple commands with plain words."""
    tokens: list[_Token] = []
    position = 0
    while position < len(line):
        if not (found := _TOKEN.match(line, position)):
            return None
        kind, previous = str(found.lastgroup), tokens[-1][0] if tokens else "joint"
        if "$" in re.sub(r"^'[^']*'$", "", found[kind]) or (previous == "redirection" and kind != "word"):
            return None
        if previous in ("joint", "pipe") and (found[kind] in _KEYWORDS or "=" in found[kind]):
            return None
        tokens.append((kind, found[kind]))
        position = found.end()
    return tokens


def _safe_part(tokens: list[_Token], folder: str, environment: Mapping[str, str]) -> str:
    words: list[str] = []
    redirections: list[str] = []
    previous = ("", "")
    for kind, text in tokens:
        if previous[0] == "redirection":
            redirections.append(previous[1] + shlex.quote(_target(previous[1], Path(folder, _words(text, folder)[0]))))
        elif kind == "merge":
            redirections.append(text)
        elif kind == "word":
            words += _words(text, folder)
        previous = (kind, text)
    return " ".join([shlex.join(safe_command(words, folder, environment)) if words else "", *redirections])


def _words(text: str, folder: str) -> list[str]:
    (word,) = shlex.split(text)
    if text.startswith("~"):
        word = os.path.expanduser(word)
    if re.search(r"[*?[]", re.sub(r"""'[^']*'|"[^"]*"|\\.""", "", text)):
        return sorted(glob.glob(word, root_dir=folder)) or [word]
    return [word]


def _target(redirection: str, path: Path) -> str:
    changes = current().changes
    try:
        if redirection == "<":
            return changes.for_native_reading(path)
        return changes.for_writing(path, "size" if redirection.endswith(">>") else "nothing")
    except OSError:
        return f"{current().folder}/missing/{path.name}"  # so that the shell fails as it would have
