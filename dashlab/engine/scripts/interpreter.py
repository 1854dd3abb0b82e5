"""Runs a script as `python` would. It takes over the process, so only a worker may call it."""

import ast
import atexit
import builtins
import gc
import io
import os
import runpy
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NoReturn
from unittest.mock import patch

from dashlab.records.errors import InputError
from dashlab.records.specs import RunScript


def enter_surroundings(spec: RunScript) -> None:
    """Sets the working folder and the environment, which the guard and the virtual GPU read when they start."""
    try:
        os.chdir(spec.working_folder)
    except OSError as error:
        raise InputError(f"Cannot work in {spec.working_folder}: {error.strerror}.") from error
    os.environ.update(spec.environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which stops the script, even in a background job


def run_as_main(spec: RunScript) -> BaseException | None:
    """What the script raised, if it failed. Its variables stay alive, as they are when its last line has run."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    process = os.getpid()
    error = None
    try:
        with patch.object(os, "_exit", partial(_exit_by_raising, os._exit, process)):
            _execute(spec, main)
        _wait_for_threads()
    except BaseException as raised:
        is_success = isinstance(raised, SystemExit) and raised.code in (None, 0)
        error = None if is_success else raised
    if os.getpid() != process:  # the script forked, and the child must not write the job's result
        flush_open_files()
        code = error.code if isinstance(error, SystemExit) else None
        os._exit(code if isinstance(code, int) else int(error is not None))
    return error


def _execute(spec: RunScript, main: ModuleType) -> None:
    if spec.is_module:
        _execute_module(spec.script, Path.cwd(), spec.arguments)
        return
    path = Path(spec.script)
    source = path.read_bytes()
    if root := _root_of_its_package(path.resolve(), source):
        _execute_module(".".join(path.resolve().relative_to(root).with_suffix("").parts), root, spec.arguments)
        return
    named = path.relative_to(spec.working_folder) if path.is_relative_to(spec.working_folder) else path
    sys.argv = [str(named), *spec.arguments]
    sys.path.insert(0, str(path.resolve().parent))
    vars(main).update(__file__=spec.script, __cached__=None, __loader__=SourceFileLoader("__main__", spec.script))
    exec(compile(source, spec.script, "exec", dont_inherit=True), vars(main))


def _execute_module(name: str, root: Path, arguments: list[str]) -> None:
    sys.argv = ["-m", *arguments]
    sys.path.insert(0, str(root))
    # What `python` itself calls. runpy's public functions put the earlier `__main__` back when the code returns.
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]


def _root_of_its_package(path: Path, source: bytes) -> Path | None:
    """For a file whose relative imports would fail unless it ran as a module. The dashboard can name only files."""
    if b"__package__" in source or not (path.parent / "__init__.py").exists():
        return None
    tree = compile(source, str(path), "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    if not any(isinstance(node, ast.ImportFrom) and node.level for node in ast.iter_child_nodes(tree)):
        return None
    return next((folder for folder in path.parents if not (folder / "__init__.py").exists()), None)


def _exit_by_raising(exit_at_once: Callable[[int], NoReturn], process: int, status: int) -> NoReturn:
    """Scripts end by `os._exit` so as not to wait for their threads, which would end the worker without a result."""
    if os.getpid() == process and threading.current_thread() is threading.main_thread():
        raise SystemExit(status)
    exit_at_once(status)


def _wait_for_threads() -> None:
    """Idle workers of a pool are told to end first, as when Python exits."""
    for end_pools in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
        end_pools()
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()


def tidy_up() -> None:
    """Does for the script what Python's exit would, since a worker ends without one."""
    atexit._run_exitfuncs()
    flush_open_files()


def flush_open_files() -> None:
    buffered = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for file in [sys.stdout, sys.stderr, *(found for found in gc.get_objects() if type(found) in buffered)]:
        with suppress(OSError, ValueError, AttributeError):  # closed, or replaced by the script
            file.flush()
