"""Decides when the machine code is worth getting, and gets it: from disk, or else from a compiler in the background."""

import logging
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

Play = Callable[..., int]

# What the process has been asked to replay, in events, before it pays for each step. The readable allocators play about
# half a million in a second.
LOADS_FROM = 20_000  # loading takes some 60 ms
COMPILES_FROM = 300_000  # compiling takes some seconds of another core
WAITS_FROM = 1_000_000
_MOST_SECONDS = 180
_NOT_COMPILED = "dashlab: The allocators could not be compiled, so long replays will be slow: %s"


class _Compiler:
    def __init__(self) -> None:
        # Files, since nothing reads a pipe meanwhile. They stay open as long as the compiler runs.
        self._code, self._errors = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        # Debugging switches of the user's must not reach the code, and `build` optimises it once, as a whole.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        environment["NUMBA_OPT"] = "0"
        if not (root := str(Path(__file__).parents[3])).endswith("-packages"):  # a checkout need not be installed
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [root, environment.get("PYTHONPATH")]))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "dashlab.allocators.compiled.build"],
            stdin=subprocess.DEVNULL,
            stdout=self._code,
            stderr=self._errors,
            env=environment,
            cwd=root,  # numba reads settings from a file in the working folder
        )

    def object_code(self) -> bytes:
        with self._code, self._errors:
            failed = self.process.wait()
            self._code.seek(0)
            self._errors.seek(0)
            if failed:
                lines = self._errors.read().decode(errors="replace").strip().splitlines()
                raise OSError(lines[-1] if lines else f"the compiler ended with status {failed}")
            return self._code.read()


class Loader:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # a recording may be replayed by a signal's handler
        self._events = 0
        self._play: Play | None = None
        self._machine_code: object = None  # which must outlive `_play`
        self._compiler: _Compiler | None = None
        self._has_failed = False

    def ready_for(self, events: int) -> Play | None:
        """The compiled entry, or None if these events are better played by the readable allocators."""
        if self._play or self._has_failed:
            return self._play
        with self._lock:
            self._events += events
            if self._events < LOADS_FROM or self._play or self._has_failed:
                return self._play
            try:
                self._advance()
            except (OSError, ImportError) as error:
                self._has_failed = True
                logging.getLogger(__name__).warning(_NOT_COMPILED, error)
            compiler = self._compiler
        if compiler is None or self._events < WAITS_FROM:
            return self._play
        return self._wait_for(compiler)

    def _wait_for(self, compiler: _Compiler) -> Play | None:
        try:
            compiler.process.wait(_MOST_SECONDS)
        except subprocess.TimeoutExpired:
            compiler.process.kill()
            compiler.process.wait()
        return self.ready_for(0)

    def _advance(self) -> None:
        if not all(map(find_spec, ("numba", "llvmlite", "platformdirs"))):  # recording works without them
            self._has_failed = True
            return
        from dashlab.allocators.compiled import store

        code = None
        if self._compiler is None:
            code = store.find()
            # The guard would discard the code, and report it as a file that the script wrote.
            if code is None and self._events >= COMPILES_FROM and "DASHLAB_GUARD" not in os.environ:
                self._compiler = _Compiler()
        elif self._compiler.process.poll() is not None:
            compiler, self._compiler = self._compiler, None
            code = compiler.object_code()
        if code is not None:
            from dashlab.allocators.compiled.machine import MachineCode

            machine_code = MachineCode(code)
            self._machine_code, self._play = machine_code, machine_code.play


loader = Loader()
