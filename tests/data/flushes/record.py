"""Records small programs under each kind of memory history, with torch's own count of retries. See README.md."""

import contextlib
import gc
import itertools
import json
import lzma
from pathlib import Path

import torch
from torch import nn

MIB = 2**20
_PACKAGES = f"{Path(torch.__file__).parents[1]}/"
_new_sides = itertools.count(1)  # cuDNN benchmarks a shape only once in a process


def take(mib, device=0):
    return torch.empty(mib * MIB, dtype=torch.uint8, device=f"cuda:{device}")


def images():
    offset = next(_new_sides)
    return (torch.empty(8, 3, side + offset, side + offset, device="cuda") for side in (100, 140, 180, 220))


def called():
    for mib in (40, 80, 120, 160, 200):
        take(mib)
        torch.cuda.empty_cache()


def called_beside_large_weights():
    _weights = take(450)
    for mib in (20, 22, 24, 26):
        torch.cuda.empty_cache()
        take(mib)


def benchmark():
    layer = nn.Conv2d(3, 16, 3).cuda()
    with torch.no_grad():
        for batch in images():
            layer(batch).relu()


def benchmark_functional():
    weight = torch.empty(16, 3, 3, 3, device="cuda")
    for batch in images():
        nn.functional.conv2d(batch, weight).relu()


def benchmark_training():
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3)).cuda()
    for batch in images():
        model(batch).sum().backward()


def deleted_pool():
    for mib in (40, 80, 120):
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            take(mib)
        del pool
        take(mib + 20)


def forced():
    for mib in (200, 240, 280, 320, 360, 400):
        take(mib)


def forced_and_called():
    take(30)
    torch.cuda.empty_cache()
    forced()


def caught():
    _weights = take(100)
    for mib in (40, 60):
        with contextlib.suppress(torch.OutOfMemoryError):
            take(5000)
        take(mib)


def caught_then_failed():
    caught()
    _weights = take(400)
    with contextlib.suppress(torch.OutOfMemoryError):
        take(300)


def failed_on_the_quiet_device():
    _weights = take(400, device=1)
    with contextlib.suppress(torch.OutOfMemoryError):
        take(300, device=1)
    for _ in range(20):
        take(30)


def record(program, context):
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_accumulated_memory_stats()
    torch.cuda.memory._record_memory_history("all", context=context, stacks="python", clear_history=True)
    program()
    snapshot = torch.cuda.memory._snapshot()
    torch.cuda.memory._record_memory_history(None)
    for event in itertools.chain(*snapshot["device_traces"]):
        for frame in event.get("frames", ()):
            frame["filename"] = frame["filename"].removeprefix(_PACKAGES).replace(__file__, "record.py")
    return {"snapshot": snapshot, "retries": torch.cuda.memory_stats()["num_alloc_retries"]}


if __name__ == "__main__":
    torch.cuda.init()
    torch.backends.cudnn.benchmark = True
    programs = [called, called_beside_large_weights, benchmark, benchmark_functional, benchmark_training, deleted_pool]
    programs += [forced, forced_and_called, caught, caught_then_failed, failed_on_the_quiet_device]
    recordings = {
        f"{program.__name__} {context}": record(program, context)
        for program in programs
        for context in (None, "alloc", "all")
    }
    Path(__file__).with_name("recordings.json.xz").write_bytes(lzma.compress(json.dumps(recordings).encode()))
