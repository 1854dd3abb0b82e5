"""Errors whose message is written for the user, and shown without a traceback."""

from typing import NamedTuple


class Flag(NamedTuple):
    """A part of a message that only the terminal shows, in brackets. A page has a control instead."""

    text: str

    def __str__(self) -> str:
        return f" ({self.text})"


class DashlabError(Exception):
    def __init__(self, *parts: str | Flag) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts = parts


class InputError(DashlabError, ValueError):
    """A flag, file or model that cannot be used as given."""


class InconsistentError(InputError):
    """A recording that contradicts itself."""


class TooLargeError(InputError):
    """A real run would not fit this machine, but it can be predicted."""


class NeedsValuesError(InputError):
    """A model cannot be predicted, but it can be run for real."""


class WorkerError(DashlabError):
    """A worker process crashed or passed a limit."""


class CancelledError(DashlabError):
    pass


class GateError(DashlabError):
    """A run passed a limit that the user set on it."""
