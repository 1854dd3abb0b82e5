"""Times alternatives against each other."""

import platform
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import torch

from dashlab.records.plurals import count_of
from dashlab.records.timings import Timing

K = TypeVar("K")
_SHORTEST_SAMPLE_S = 1e-3
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 60


def time_interleaved(actions: Mapping[K, Callable[[], object]], device: str, budget_s: float = 1.0) -> dict[K, Timing]:
    """The actions take turns, so that whatever else the machine does affects them alike. Each is warmed up first."""
    calls = {}
    for key, action in actions.items():
        action()
        calls[key] = max(1, int(_SHORTEST_SAMPLE_S / seconds_for(action, device)))
    samples: dict[K, list[float]] = {key: [] for key in actions}
    deadline = time.perf_counter() + budget_s
    for finished in range(_MOST_ROUNDS):
        if finished >= _FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
        for key in list(actions)[:: -1 if finished % 2 else 1]:
            samples[key].append(seconds_for(actions[key], device, calls[key]))
    name = device_name(device)
    return {key: Timing.of(seconds, name) for key, seconds in samples.items()}


def seconds_for(action: Callable[[], object], device: str, calls: int = 1) -> float:
    """For one call, until the device has finished it."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        action()
    wait()
    return (time.perf_counter() - start) / calls


def device_name(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    threads = torch.get_num_threads()
    return f"{named[1] if named else platform.machine()} CPU, {count_of(threads, 'thread')}"
