"""What recording costs, against torch.profiler with stacks and shapes, and against a plain run."""

import gc
import runpy
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import torch

from benchmarks.report import Ratio
from dashlab.engine.running.model_run import preload_optimizers, record_model
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from dashlab.workloads import BUILT_IN, SUGGESTED_SHAPES, model_path

ROUNDS = 5
TINY_WORKLOADS = ("branching", "reductions", "matmul_relu")  # nobody waits for these, so they have no target


def run_plainly(spec: Record) -> None:
    file = runpy.run_path(str(model_path(spec.model)))
    model = file["build"]().train(spec.train)
    optimizer = torch.optim.AdamW(model.parameters()) if spec.train else None
    for shape in spec.stream.shapes():
        inputs = file["inputs"](**shape)
        with torch.set_grad_enabled(spec.train):
            output = model(*inputs) if isinstance(inputs, tuple) else model(inputs)
        if optimizer:
            file.get("loss", torch.mean)(output).backward()
            optimizer.step()
            optimizer.zero_grad()
        del inputs, output


def run_profiled(spec: Record) -> None:
    """The walk does the least that finds the allocations."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(
        activities=activities, profile_memory=True, with_stack=True, record_shapes=True
    ) as profile:
        run_plainly(spec)
    results: Any = profile.profiler
    pending, sizes = results.kineto_results.experimental_event_tree(), []
    while pending:
        node = pending.pop()
        if node.name == "[memory]":
            sizes.append(node.extra_fields.alloc_size)
        pending += node.children


def seconds(action: Callable[[Record], object], spec: Record) -> float:
    start = time.perf_counter()
    action(spec)
    return time.perf_counter() - start


def measure() -> Iterator[Ratio]:
    preload_optimizers()
    gc.freeze()  # as in a worker
    specs = {
        f"{model} {'training' if train else 'inference'}": Record(
            model, ShapeStream(SUGGESTED_SHAPES[model], steps=10 if train else 30), train=train
        )
        for model in BUILT_IN
        for train in (False, True)
    }
    tiny = ShapeStream({"batch": "1", "prompt": "4..16", "new_tokens": "16"}, steps=10)
    for name, spec in (specs | {"decoder of tiny operators": Record("decoder", tiny)}).items():
        record_model(spec)  # fills the kernel caches for all three alike
        rounds = [
            [seconds(action, spec) for action in (record_model, run_profiled, run_plainly)] for _ in range(ROUNDS)
        ]
        ours, profiled, plain = map(median, zip(*rounds, strict=True))
        is_tiny = spec.model in TINY_WORKLOADS or spec.stream is tiny
        yield Ratio(f"Recording {name} ÷ profiler", ours, profiled, None if is_tiny else 1.5)
        yield Ratio(f"Recording {name} ÷ plain", ours, plain)


if __name__ == "__main__":
    default_stream = ShapeStream(SUGGESTED_SHAPES["transformer"], order="rising", seed=int(sys.argv[1]))
    gc.freeze()  # as in a worker
    print(seconds(record_model, Record("transformer", default_stream)))
