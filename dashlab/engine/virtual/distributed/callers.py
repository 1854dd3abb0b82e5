"""Tells a call that the user wrote from one that a library makes."""

import sys
from types import FrameType

from dashlab.engine.models.imports import is_users_file


def is_called_by_user(through: tuple[str, ...] = ()) -> bool:
    """Whether the user's code is what called, directly or `through` those modules."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith(("dashlab.", *through)):
        frame = frame.f_back
    return frame is not None and is_users_file(frame.f_code.co_filename)
