"""Gives a CUDA history the labels that the profiler saw in the same run."""

from collections import defaultdict, deque
from dataclasses import replace

import numpy as np

from dashlab.records.run import Run
from dashlab.records.trace import NO_STEP, Category, Interned, Ints, T, Trace


def with_labels(run: Run, labelled: Trace, addresses: Ints, tensor_sizes: Ints) -> Run:
    """The history decides sizes, order and placement. What the profiler missed keeps what its stack reveals."""
    trace = run.trace
    partner = _find_partners(run, labelled, addresses)
    rows = np.flatnonzero(partner >= 0)
    partner = partner[rows]

    def merge_numbers(own: Ints, other: Ints) -> Ints:
        merged = own.copy()
        merged[rows] = other[partner]
        return merged

    def merge(own: Interned[T], other: Interned[T]) -> Interned[T]:
        values = Interned.of([*own.values, *other.values])
        return values.take(merge_numbers(own.codes, other.codes + len(own.values)))

    tensor = merge(trace.tensor, labelled.tensor)
    described = merge_numbers(np.zeros_like(trace.size), tensor_sizes) == trace.size
    category = merge_numbers(trace.category, labelled.category)
    # What an operator makes, nothing reads and nobody frees is a library's workspace, such as cuBLAS's.
    category[(category == Category.ACTIVATIONS) & ~described & (trace.death > trace.events)] = Category.SCRATCH
    trace = replace(
        trace,
        step=np.maximum.accumulate(merge_numbers(np.full(len(trace), NO_STEP), labelled.step)),
        category=category,
        phase=merge(trace.phase, labelled.phase),
        operator=merge(trace.operator, labelled.operator),
        module=merge(trace.module, labelled.module),
        stack=merge(trace.stack, labelled.stack),
        tensor=Interned(np.where(described, tensor.codes, 0), tensor.values),
        shapes=labelled.shapes,
    )
    return replace(run, trace=trace, source=replace(run.source, labels_inferred=False))


def _find_partners(run: Run, labelled: Trace, addresses: Ints) -> Ints:
    """Addresses are reused, so the k-th allocation at one is matched with the k-th that the profiler saw there."""
    waiting: defaultdict[tuple[int, bool], deque[int]] = defaultdict(deque)
    for row, key in enumerate(zip(addresses.tolist(), (labelled.birth == 0).tolist(), strict=True)):
        waiting[key].append(row)
    partner = np.full(len(run.trace), -1)
    keys = zip(run.placement.address.tolist(), (run.trace.birth == 0).tolist(), strict=True)
    for row, key in enumerate(keys):
        queue = waiting.get(key)
        # The profiler reports block sizes; a tensor found before the recording, its requested size.
        if queue and run.trace.size[row] <= labelled.size[queue[0]] <= run.placement.block_size[row]:
            partner[row] = queue.popleft()
    return partner
