"""Has Linux refuse any write that the patches missed, in this thread and in all that it starts. It cannot be undone."""

import ctypes
import os
import posix
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE, _REMOVE_AND_MAKE, _MOVE, _TRUNCATE = 1 << 1, 0b1_1111_1111 << 4, 1 << 13, 1 << 14


def confine_writes(folders: list[str]) -> bool:
    """Returns whether the kernel can do it."""
    if sys.platform != "linux":
        return False
    version = _system_call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:  # the first refuses every rename from one folder to another
        return False
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | _MOVE | (_TRUNCATE if version >= 3 else 0)
    ruleset = _system_call(_CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    if ruleset < 0:
        return False
    try:
        for folder in filter(os.path.isdir, folders):
            descriptor = posix.open(folder, os.O_PATH)
            _system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
            posix.close(descriptor)
        ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        return _system_call(_RESTRICT_SELF, ruleset, 0) == 0
    finally:
        posix.close(ruleset)


def _system_call(*arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    return int(ctypes.CDLL(None).syscall(*words))
