"""Patches the functions that start programs."""

import errno
import inspect
import os
import posix
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dashlab.engine.scripts.guard.patches import GuardPatches
from dashlab.engine.scripts.guard.programs.policy import safe_command, skip
from dashlab.engine.scripts.guard.programs.shell import safe_line
from dashlab.engine.scripts.guard.state import current

_STARTUP = str(Path(__file__).with_name("startup"))
_SHELLS = ("sh", "bash", "dash", "zsh")


def inherited_variables(environment: Mapping[Any, Any]) -> dict[str, str]:
    """What a child process needs in order to join the guard."""
    guard = current()
    paths = [path for path in environment.get("PYTHONPATH", "").split(os.pathsep) if path not in ("", _STARTUP)]
    return {
        "DASHLAB_GUARD": str(guard.folder),
        "PYTHONPATH": os.pathsep.join([_STARTUP, *paths]),
        "TMPDIR": guard.places.temporary.rstrip("/"),
    }


def patch_programs(patches: GuardPatches) -> None:
    patches.wrap(subprocess.Popen, "__init__", _start)
    patches.set(subprocess, "_USE_POSIX_SPAWN", False)  # or its commands would be judged twice
    patches.wrap(os, "system", _system)
    for name in ("execv", "execve", "posix_spawn", "posix_spawnp"):
        patches.wrap(os, name, _execute)
    patches.wrap_on_import("multiprocessing.util", "spawnv_passfds", _spawn)
    patches.on_import("multiprocessing.forkserver", lambda module: _use_own_fork_server(patches, module._forkserver))


def _spawn(original: Any, path: Any, words: list[Any], descriptors: Any) -> Any:
    variables = inherited_variables(os.environ)
    os.environ.update(variables)  # the script may have set PYTHONPATH since
    if "resource_tracker" in str(words[-1]):  # which runs none of the script's code, and outlives the guard
        del os.environ["DASHLAB_GUARD"]
    try:
        return original(path, words, descriptors)
    finally:
        os.environ.update(variables)


def _use_own_fork_server(patches: GuardPatches, server: Any) -> None:
    """One that started outside the guard must not serve inside it, nor the other way round."""
    for name in ("_forkserver_pid", "_forkserver_address", "_forkserver_alive_fd"):
        patches.set(server, name, None)
    patches.callback(_release_fork_server, server)


def _release_fork_server(server: Any) -> None:
    if server._forkserver_alive_fd is not None:
        os.close(server._forkserver_alive_fd)  # it ends once its workers have


def _start(original: Any, /, *arguments: Any, **keywords: Any) -> None:
    call = inspect.signature(original).bind(*arguments, **keywords)
    given = call.arguments
    command = given["args"]
    words = [os.fsdecode(word) for word in ([command] if isinstance(command, str | bytes | os.PathLike) else command)]
    environment = os.environ if given.get("env") is None else given["env"]
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    folder = current().view.find(given.get("cwd") or ".").path
    if given.get("shell"):
        given["args"] = [safe_line(words[0], folder, environment), *words[1:]]
    else:
        given["args"] = _safe_words(words, given.pop("executable", None), folder, environment)
    given["cwd"] = current().changes.for_working_in(folder)
    given["env"] = environment | inherited_variables(environment)
    original(*call.args, **call.kwargs)
    given["self"].args = command


def _safe_words(words: list[str], executable: Any, folder: str, environment: Mapping[str, str]) -> list[str]:
    program = os.fsdecode(executable or words[0])
    found = shutil.which(Path(folder, program) if "/" in program else program, path=environment.get("PATH"))
    if found is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), program)
    if "/" in program and (spot := current().view.find(found)).real != spot.path:
        return skip(Path(program).name)  # the script has written or moved it
    if Path(program).name in _SHELLS and words[1:2] == ["-c"] and len(words) > 2:
        return [program, "-c", safe_line(words[2], folder, environment), *words[3:]]
    return safe_command([program, *words[1:]], folder, environment)


def _system(original: Any, command: Any) -> int:
    status = subprocess.call(os.fsdecode(command), shell=True)
    return status << 8 if status >= 0 else -status


def _execute(original: Any, path: Any, arguments: Any, *rest: Any, **keywords: Any) -> Any:
    environment = dict(rest[0] if rest and rest[0] is not None else os.environ)
    words = _safe_words([*map(os.fsdecode, arguments)], path, os.getcwd(), environment)
    call = posix.execve if original is posix.execv else original
    return call(shutil.which(words[0]) or words[0], words, environment | inherited_variables(environment), **keywords)
