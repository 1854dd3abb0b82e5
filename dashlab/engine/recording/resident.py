"""The process's resident memory, which can grow with the number of distinct shapes while tensors do not."""

import ctypes
import os
import platform
from functools import cache

import psutil

# oneDNN and the layer above it each keep compiled kernels for every shape that they have seen.
KERNEL_CACHES_OFF = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0", "LRU_CACHE_CAPACITY": "1"}
_process = cache(psutil.Process)  # by its id, since workers are forked


def resident_bytes() -> int:
    return _process(os.getpid()).memory_info().rss


def trim_heap() -> bool:
    """Asks glibc to return the freed memory that it has kept. False with any other C library."""
    if platform.libc_ver()[0] != "glibc":
        return False
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    return True
