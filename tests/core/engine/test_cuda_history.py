"""What `dashlab.record` makes of torch's answers about its GPUs. They are scripted here; test_cuda.py has real ones."""

from collections import Counter
from contextlib import suppress

import pytest
import torch

import dashlab
from dashlab.analysis.opening.files import open_file
from dashlab.records.sizes import MIB

CAPACITY = 100 * MIB
FRAMES = [{"filename": "train.py", "line": 1, "name": "step"}]


class ScriptedGpu:
    """Keeps one cached segment, and has the same stack for every event, so that only its counts tell a retry."""

    def __init__(self, index):
        self.index, self.events, self.counts, self.cached = index, [], Counter(), 0

    def add(self, action, size, **fields):
        self.events.append({"action": action, "addr": 2**40, "size": size, "stream": 0, "frames": FRAMES, **fields})

    def take(self, mib, forced=False):
        if self.cached:
            self.add("segment_free", self.cached)
        self.cached = mib * MIB
        for action in ("segment_alloc", "alloc", "free_requested", "free_completed"):
            self.add(action, self.cached)
        self.counts.update({"allocation.all.allocated": 1, "num_alloc_retries": int(forced)})

    def fail(self):
        self.add("oom", 2 * CAPACITY, device_free=CAPACITY - self.cached)
        self.counts.update(["num_ooms", "num_alloc_retries"])
        raise torch.OutOfMemoryError

    def segments(self):
        block = {"address": 2**40, "size": self.cached, "requested_size": 0, "state": "inactive", "frames": []}
        segment = {"device": self.index, "address": 2**40, "total_size": self.cached, "stream": 0}
        return [segment | {"segment_type": "large", "blocks": [block]}] if self.cached else []


@pytest.fixture
def gpus(monkeypatch, tmp_path):
    gpus = [ScriptedGpu(0), ScriptedGpu(1)]
    answers = {
        "is_available": lambda: True,
        "get_allocator_backend": lambda: "native",
        "device_count": lambda: len(gpus),
        "get_device_name": lambda index: "a scripted card",
        "get_per_process_memory_fraction": lambda index: 1.0,
        "memory_stats": lambda index: gpus[index].counts,
        "memory_reserved": lambda index: gpus[index].cached,
        "mem_get_info": lambda index: (CAPACITY - gpus[index].cached, CAPACITY + 10 * MIB),
        "memory._record_memory_history": lambda *_, **__: None,
        "memory._snapshot": lambda: {
            "segments": [segment for gpu in gpus for segment in gpu.segments()],
            "device_traces": [gpu.events for gpu in gpus],
        },
    }
    for name, answer in answers.items():
        monkeypatch.setattr(f"torch.cuda.{name}", answer)
    monkeypatch.chdir(tmp_path)
    return gpus


def saved_in(folder):
    return {path.name: open_file(path, path.name) for path in folder.iterdir()}


@pytest.mark.parametrize("forced", [False, True])
def test_retries_and_the_capacity_come_from_torch(gpus, tmp_path, forced):
    gpus[0].counts["num_alloc_retries"] = 7  # from before the recording
    with dashlab.record("run"):
        gpus[0].take(20)
        gpus[0].take(40)
        gpus[0].take(80, forced)
    placement = saved_in(tmp_path)["run"].placement
    assert (len(placement.retries), placement.choice.capacity_bytes) == (forced, CAPACITY)


@pytest.mark.parametrize(("caught", "files"), [(False, {"run": 1, "run.cuda0": 0}), (True, {"run": 0, "run.cuda1": 1})])
def test_a_failure_on_a_less_busy_gpu_is_kept_and_leads_unless_it_was_caught(gpus, tmp_path, caught, files):
    with suppress(torch.OutOfMemoryError), dashlab.record("run"):
        gpus[0].take(80)
        try:
            gpus[1].fail()
        except torch.OutOfMemoryError:
            gpus[1].take(20)
            if not caught:
                raise
    runs = saved_in(tmp_path)
    assert {name: run.source.device_index for name, run in runs.items()} == files
    [failed] = [run for run in runs.values() if len(run.placement.failed)]
    assert (failed.source.device_index, len(failed.trace.caught)) == (1, caught)
