"""Refuses Python's own writes that bypass the patches, such as those of an `open` that was put in a table earlier."""

import errno
import functools
import os
import sys
from typing import Any

from dashlab.engine.scripts.guard.files.calls import WRITING_FLAGS
from dashlab.engine.scripts.guard.state import current, in_force

_CHANGES = {"open", *(f"os.{name}" for name in ("remove", "rmdir", "rename", "mkdir", "truncate", "chmod", "utime"))}


@functools.cache
def refuse_missed_writes() -> None:
    """Python cannot remove the hook, so it is added once and does nothing while no guard is in force."""
    sys.addaudithook(_check)


def _check(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _CHANGES or not in_force or (event == "open" and not arguments[2] & WRITING_FLAGS):
        return
    if sys._getframe(1).f_globals.get("__name__", "").startswith(__name__.rpartition(".files.")[0]):
        return
    view = current().view
    for path in arguments[: 2 if event == "os.rename" else 1]:
        if not isinstance(path, int) and not view.is_unguarded(view.find(path, follow=event == "open")):
            reason = "dashlab cannot divert this change, so it refuses it"
            raise PermissionError(errno.EACCES, reason, os.fspath(path))
