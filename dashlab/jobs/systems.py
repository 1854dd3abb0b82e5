"""Which operating systems dashlab supports."""

import os

from dashlab.records.errors import InputError

SYSTEMS = (
    "dashlab supports Linux. It is written to work on macOS, and on Windows to read files and to record, but it has "
    "not been run on either."
)


def is_limited() -> bool:
    """Whether this system lacks what running a user's model needs, as Windows does."""
    return not hasattr(os, "fork")


def check_runs_own_models() -> None:
    """A user's model is first tried in a forked process."""
    if is_limited():
        raise InputError(
            "Running your own model needs Linux or macOS. On Windows, use dashlab under WSL. Snapshots, saved runs "
            "and logs can be read here."
        )
