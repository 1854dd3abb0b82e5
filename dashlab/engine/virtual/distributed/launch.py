"""Makes this process look like the first that torchrun starts, and runs other launchers' first process in it too."""

import os
import sys
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

import torch

from dashlab.engine.virtual import current
from dashlab.engine.virtual.distributed.callers import is_called_by_user
from dashlab.engine.virtual.distributed.not_covered import refuse
from dashlab.engine.virtual.patches import Patches

_PORT = 29500  # nothing listens on it
_ONE_RANK = (
    "The script was written for torchrun, and ran as its only process. For more GPUs, give their number (--gpus N)."
)
_ONLY_ONE_USED = (
    "Only one of the {} GPUs was used, as the script never started torch.distributed. The figures are for that one."
)
_OTHER_PROCESS = (
    "Another process was started, and what it puts on a GPU is not covered. Ranks that torch.multiprocessing.spawn "
    "starts are covered."
)
_LAUNCHER = "A launcher such as torchrun is not needed. Give the script itself, with the number of GPUs (--gpus N)."


class Launch:
    def __init__(self, patches: Patches, count: int) -> None:
        self._patches, self._count = patches, count
        self._variables = _torchruns_variables(count)

    def start(self) -> None:
        patches = self._patches
        # With one GPU they are left unset, as libraries would take them as a request for DDP.
        if self._count > 1:
            self._set_variables(self._variables)
            patches.callback(self._note_unused_gpus)
        else:
            patches.wrap(type(os.environ), "__getitem__", self._read_variable)
        for owner in (torch.multiprocessing, sys.modules["torch.multiprocessing.spawn"]):
            patches.set(owner, "start_processes", _run_first_process)
        patches.wrap(BaseProcess, "start", _start_process)
        patches.on_import("torch.distributed.launcher.api", self._launch_here)
        for package in ("lightning.fabric", "lightning_fabric"):
            patches.on_import(f"{package}.plugins.environments.lightning", self._try_no_port)

    def set_missing_variables(self) -> None:
        """For a script that needs torchrun's variables, although it was given one GPU."""
        if "WORLD_SIZE" not in os.environ:
            current.gpu().assume(_ONE_RANK)
        self._set_variables({name: value for name, value in self._variables.items() if name not in os.environ})

    def _set_variables(self, variables: dict[str, str]) -> None:
        for name, value in variables.items():
            self._patches.set_variable(name, value)

    def _read_variable(self, read: Callable[..., str], environment: Any, name: str) -> str:
        """`os.environ["RANK"]` insists on torchrun, where `get` and `in` only ask."""
        if name in self._variables and is_called_by_user() and name not in environment:
            self.set_missing_variables()
        return read(environment, name)

    def _note_unused_gpus(self) -> None:
        if not current.gpu().ranks:
            current.gpu().assume(_ONLY_ONE_USED.format(self._count), with_line=False)

    def _launch_here(self, api: ModuleType) -> None:
        """For `elastic_launch`, which accelerate's `notebook_launcher` and torchrun itself call."""

        def launch_agent(config: Any, entrypoint: Any, args: list[Any], *_: Any, **__: Any) -> dict[int, Any]:
            if not callable(entrypoint):
                refuse(_LAUNCHER)
            self._set_variables(_torchruns_variables(config.nproc_per_node))
            return {0: entrypoint(*args)}

        self._patches.set(api, "launch_agent", launch_agent)

    def _try_no_port(self, environment: ModuleType) -> None:
        self._patches.set(environment, "find_free_network_port", lambda: _PORT)


def _torchruns_variables(count: int) -> dict[str, str]:
    return {
        **dict.fromkeys(["RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK"], "0"),
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], str(count)),
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(_PORT),
        "TORCHELASTIC_RUN_ID": "none",  # by which Lightning knows to start no processes
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
    }


class _FinishedProcesses:
    """What `spawn` returns when it is told not to wait."""

    processes = ()

    def pids(self) -> list[int]:
        return []

    def join(self, *_: Any, **__: Any) -> bool:
        return True


def _run_first_process(
    fn: Callable[..., Any], args: tuple[Any, ...] = (), nprocs: int = 1, join: bool = True, *_: Any, **__: Any
) -> _FinishedProcesses | None:
    if nprocs > 1:
        current.gpu().assume(f"Of the {nprocs} processes to be spawned, only the first was run.")
    fn(0, *args)
    return None if join else _FinishedProcesses()


def _start_process(start: Callable[[BaseProcess], None], process: BaseProcess) -> None:
    if is_called_by_user():
        current.gpu().assume(_OTHER_PROCESS)
    start(process)
