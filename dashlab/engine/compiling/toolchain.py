"""What a real compile needs from this machine: a compiler, and a place for its kernels."""

import os
import shutil
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from dashlab.engine.compiling import inductor
from dashlab.formats.kernel_cache import open_kernel_cache

_INSTALL = {"darwin": "`xcode-select --install`"}.get(
    sys.platform, "`apt install g++`, `dnf install gcc-c++` or `conda install cxx-compiler`"
)


def missing_compiler(device: str) -> str:
    """What to install before Inductor can build kernels for the device, or nothing if it can."""
    compiler = inductor.cpp_compiler()
    if device == "cuda":
        if not find_spec("triton"):
            return "Compiling for a GPU needs Triton. Install it with `pip install triton`."
        if not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
            return f"Triton needs a C compiler, and none was found. Install one with {_INSTALL}, or name one in CC."
    elif not shutil.which(compiler):
        return (
            f"Compiling for the CPU needs a C++ compiler, and {compiler} was not found. "
            f"Install one with {_INSTALL}, or name one in CXX."
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Compiling needs Python's headers. Install them with `apt install python3-dev` or the like."
    return ""


def use_kernel_cache() -> None:
    """Keeps Inductor's work from one job to the next, where dashlab's cache can be written."""
    inductor.set_cache_folder(open_kernel_cache())
