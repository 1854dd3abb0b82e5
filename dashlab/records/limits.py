"""The limits on input and on jobs. Each is raised by an environment variable."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass

import psutil

from dashlab.records.errors import InputError
from dashlab.records.sizes import GIB, MIB, format_size, parse_size

_ignoring_bad_values = ContextVar("ignoring_bad_values", default=False)


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    parse: Callable[[str], int] = int
    show: Callable[[int], str] = "{:,}".format

    @property
    def value(self) -> int:
        try:
            return self.stated_value()
        except InputError:
            if _ignoring_bad_values.get():
                return self.default
            raise

    def stated_value(self) -> int:
        text = os.environ.get(self.variable)
        with suppress(ValueError):
            if (value := self.parse(text) if text else self.default) >= 0:
                return value
        raise InputError(f"{self.variable} is {text!r}; the default is {self.show(self.default)}.")

    def refusal(self, what: str) -> str:
        return f"{what}: the limit is {self.show(self.value)}. Set {self.variable} to raise it."

    def check(self, amount: int, what: str) -> None:
        if amount > self.value:
            raise InputError(self.refusal(f"{what} ({self.show(amount)})"))


# A file, also once it is unpacked. Uploads have Streamlit's `server.maxUploadSize` too.
FILE_BYTES = Limit("DASHLAB_MAX_FILE_SIZE", 2 * GIB, parse_size, format_size)
# Events in a run.
EVENTS = Limit("DASHLAB_MAX_EVENTS", 20_000_000)
# Entries that `dashlab.record` keeps of each GPU. Each holds a stack in the host's memory.
CUDA_HISTORY = Limit("DASHLAB_MAX_CUDA_HISTORY", 500_000)
# Rows in a log of lengths.
LOG_ROWS = Limit("DASHLAB_MAX_LOG_ROWS", 10_000_000)
# Steps in a run, unless they come from a log or a list and are computed from formulas.
STEPS = Limit("DASHLAB_MAX_STEPS", 10_000)
# A job's time.
JOB_SECONDS = Limit("DASHLAB_MAX_JOB_SECONDS", 600, show="{:,} s".format)
# A job's resident memory, with its child processes.
JOB_MEMORY_BYTES = Limit("DASHLAB_MAX_JOB_MEMORY", psutil.virtual_memory().total // 2, parse_size, format_size)
# What a job prints.
JOB_OUTPUT_BYTES = Limit("DASHLAB_MAX_JOB_OUTPUT", 64 * MIB, parse_size, format_size)
# Cached results. The compiler's kernels have the same limit.
CACHE_BYTES = Limit("DASHLAB_MAX_CACHE_SIZE", 2 * GIB, parse_size, format_size)
# Jobs at once. The rest wait.
WORKERS = Limit("DASHLAB_MAX_WORKERS", 2)
# On a shared server, one visitor's uploads together.
VISITOR_UPLOAD_BYTES = Limit("DASHLAB_MAX_VISITOR_UPLOADS", 256 * MIB, parse_size, format_size)
# On a shared server, everyone's uploads together.
ROOM_UPLOAD_BYTES = Limit("DASHLAB_MAX_ROOM_UPLOADS", GIB, parse_size, format_size)
# On a shared server, the results in memory, by their files' sizes. Pinned runs and parsed logs are not counted.
LOADED_RESULT_BYTES = Limit("DASHLAB_MAX_LOADED_RESULTS", 256 * MIB, parse_size, format_size)


def in_force() -> dict[str, str]:
    """As environment variables, for a worker that inherits no others."""
    return {limit.variable: str(limit.value) for limit in globals().values() if isinstance(limit, Limit)}


def bad_values() -> list[str]:
    """What is wrong with the variables that a recording reads."""
    problems = []
    for limit in (EVENTS, CUDA_HISTORY, STEPS):
        try:
            limit.stated_value()
        except InputError as error:
            problems.append(str(error))
    return problems


@contextmanager
def bad_values_ignored() -> Iterator[None]:
    """For code that runs inside the user's own job, which a mistyped variable must not end."""
    token = _ignoring_bad_values.set(True)
    try:
        yield
    finally:
        _ignoring_bad_values.reset(token)
