"""A job's folder: the files through which it and its worker talk. All are data; nothing is ever unpickled."""

import contextlib
import os
import pkgutil
import stat
import tempfile
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from dashlab.formats.atomic import replacing
from dashlab.jobs.janitor import scratch_folder
from dashlab.records.errors import DashlabError, Flag, InputError, NeedsValuesError, TooLargeError
from dashlab.records.specs import FollowUp
from dashlab.records.tasks import Task

T = TypeVar("T")
Stamp = tuple[int, int, int]
Sources = dict[str, Stamp | None]  # the user's files that a result was made from; None for one that was missing
# A script's guard replaces os.stat, and every alias of it, with one that shows the script's own writes.
_real_stat = partial(os.stat)
_MOST_MESSAGE_BYTES = 2**24
_KEPT_OUTPUT_BYTES = 2**16
_LONGEST_ERROR = 4000  # characters
_WARY_OPENING = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)  # Windows has neither, nor a sandbox
_INPUT_ERRORS = {kind.__name__: kind for kind in (InputError, TooLargeError, NeedsValuesError)}


def stamp(path: str | Path) -> Stamp | None:
    try:
        status = _real_stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def unchanged(sources: Sources) -> bool:
    return all(stamp(path) == then for path, then in sources.items())


def encode_spec(spec: Task[Any]) -> dict[str, Any]:
    encoded = msgspec.to_builtins(spec) | {"kind": f"{type(spec).__module__}:{type(spec).__name__}"}
    return encoded | {"of": encode_spec(spec.of)} if isinstance(spec, FollowUp) else encoded


def decode_spec(encoded: dict[str, Any]) -> Task[Any]:
    kind = pkgutil.resolve_name(encoded["kind"])
    values = {
        field.name: decode_spec(encoded["of"])
        if field.name == "of"
        else msgspec.convert(encoded[field.name], field.type)
        for field in fields(kind)
    }
    spec: Task[Any] = kind(**values)
    return spec


class JobError(NamedTuple):
    """A `DashlabError` on its way to another process."""

    kind: str  # the name of its class
    parts: list[str | Flag]

    @classmethod
    def of(cls, error: DashlabError, without: str = "") -> "JobError":
        """`without` is a prefix of paths that means nothing to the user."""

        def cleaned(text: str) -> str:
            return text.replace(without, "").encode(errors="replace").decode()

        parts = [Flag(cleaned(part.text)) if isinstance(part, Flag) else cleaned(part) for part in error.parts]
        return cls(type(error).__name__, parts)

    def as_error(self, otherwise: type[DashlabError]) -> DashlabError:
        """A sandboxed worker could send any amount, so it is cut."""
        kind = _INPUT_ERRORS.get(self.kind, otherwise)
        if len(text := "".join(map(str, self.parts))) > _LONGEST_ERROR:
            return kind(text[:_LONGEST_ERROR])
        return kind(*self.parts)


@dataclass(frozen=True)
class Request:
    spec: dict[str, Any]
    input_path: str = ""  # the result of the job that this one builds on
    moved_under: str = ""  # a prefix that the user's paths gained on their way here, and that results leave out
    hub_folder: str = ""  # for a sandboxed script: where the server puts the Hugging Face files that it asks for
    attached: bool = False  # the worker keeps the input and output that it was started with, for a script to use


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @classmethod
    def new(cls) -> "JobFolder":
        return cls(Path(tempfile.mkdtemp(dir=scratch_folder())))

    @property
    def result(self) -> Path:
        return self.path / "result"

    @property
    def output(self) -> Path:
        return self.path / "output.log"

    def write(self, name: str, value: object) -> None:
        with replacing(self.path / f"{name}.json") as file:
            file.write(msgspec.json.encode(value))

    def read(self, name: str, kind: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self.tail(self.path / f"{name}.json", _MOST_MESSAGE_BYTES), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None

    def read_request(self) -> Request:
        """dashlab itself wrote it, and it may hold every row of a log, so it has no limit."""
        return msgspec.json.decode((self.path / "request.json").read_bytes(), type=Request)

    def tail(self, path: Path, size: int) -> bytes:
        """A sandboxed worker could leave a link to one of the host's files, or a pipe that never ends."""
        try:
            with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _WARY_OPENING)) as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode):
                    return b""
                file.seek(max(0, status.st_size - size))
                return file.read(min(size, status.st_size))
        except OSError:
            return b""

    def last_output(self) -> str:
        return self.tail(self.output, _KEPT_OUTPUT_BYTES).decode(errors="replace")

    def has_result(self) -> bool:
        return bool(self.tail(self.result, 1))

    def bytes_used(self) -> int:
        """A predicted checkpoint is a sparse file, so temporary files count by their blocks. A result gets copied."""
        total = 0
        for folder, _, names in os.walk(self.path):
            for name in names:
                with contextlib.suppress(OSError):
                    status = Path(folder, name).lstat()
                    by_blocks = folder != str(self.path) and hasattr(status, "st_blocks")
                    total += max(4096, 512 * status.st_blocks if by_blocks else status.st_size)
        return total
