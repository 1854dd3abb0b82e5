"""Gives a CUDA history the labels that the profiler saw in the same run."""

from collections import defaultdict, deque
from dataclasses import replace

import numpy as np

from dashlab.records.run import Run
from dashlab.records.trace import NO_STEP, Category, Interned, Ints, T, Trace


def with_labels(run: Run, labelled: Trace, addresses: Ints, tensor_sizes: Ints, wrapped: bool = False) -> Run:
    """The history decides sizes, order and placement. What the profiler missed keeps what its stack reveals.

    A history that has `wrapped` holds only the end of what the profiler saw.
    """
    trace = run.trace
    partner = _find_partners(run, labelled, addresses, wrapped)
    rows = np.flatnonzero(partner >= 0)
    partner = partner[rows]

    def merge_numbers(own: Ints, other: Ints) -> Ints:
        merged = own.copy()
        merged[rows] = other[partner]
        return merged

    def merge(own: Interned[T], other: Interned[T]) -> Interned[T]:
        values = Interned.of([*own.values, *other.values])
        return values.take(merge_numbers(own.codes, other.codes + len(own.values)))

    def own_births(births: Ints) -> Ints:
        return trace.birth[rows[np.isin(labelled.birth[partner], births) & (trace.birth[rows] > 0)]]

    step = merge_numbers(np.full(len(trace), NO_STEP), labelled.step)
    step[trace.birth == 0] = NO_STEP
    lost_steps = int(step[step >= 0].min()) if wrapped and (step >= 0).any() else 0
    warnings = [f"Step 1 here is step {lost_steps + 1:,} of the loop."] if lost_steps else []
    tensor = merge(trace.tensor, labelled.tensor)
    described = merge_numbers(np.zeros_like(trace.size), tensor_sizes) == trace.size
    category = merge_numbers(trace.category, labelled.category)
    # What an operator makes, nothing reads and nobody frees is a library's workspace, such as cuBLAS's.
    category[(category == Category.ACTIVATIONS) & ~described & (trace.death > trace.events)] = Category.SCRATCH
    trace = replace(
        trace,
        step=np.maximum.accumulate(np.maximum(step - lost_steps, NO_STEP)),
        category=category,
        phase=merge(trace.phase, labelled.phase),
        operator=merge(trace.operator, labelled.operator),
        module=merge(trace.module, labelled.module),
        stack=merge(trace.stack, labelled.stack),
        tensor=Interned(np.where(described, tensor.codes, 0), tensor.values),
        shapes=labelled.shapes[lost_steps:],
        garbage=None if labelled.garbage is None else own_births(labelled.garbage),
        garbage_after_loop=own_births(labelled.garbage_after_loop),
    )
    return replace(
        run, trace=trace, source=replace(run.source, labels_inferred=False), warnings=run.warnings + warnings
    )


def _find_partners(run: Run, labelled: Trace, addresses: Ints, from_end: bool) -> Ints:
    """Addresses are reused, so the k-th allocation at one is matched with the k-th that the profiler saw there."""

    def keyed_rows(trace: Trace, address: Ints) -> list[tuple[int, tuple[int, bool]]]:
        # What was live when a wrapped history begins may have been allocated while the profiler ran.
        existed = (trace.birth == 0) & (not from_end)
        rows = list(enumerate(zip(address.tolist(), existed.tolist(), strict=True)))
        return rows[::-1] if from_end else rows

    waiting: defaultdict[tuple[int, bool], deque[int]] = defaultdict(deque)
    for row, key in keyed_rows(labelled, addresses):
        waiting[key].append(row)
    partner = np.full(len(run.trace), -1)
    for row, key in keyed_rows(run.trace, run.placement.address):
        queue = waiting.get(key)
        # The profiler reports block sizes; a tensor found before the recording, its requested size.
        if queue and run.trace.size[row] <= labelled.size[queue[0]] <= run.placement.block_size[row]:
            partner[row] = queue.popleft()
    return partner
