"""What a way of batching wastes. The fields are keys of the command line's JSON."""

from dataclasses import dataclass

import numpy as np

from dashlab.features.padding.analysis.batching import Batches, Floats, elements
from dashlab.features.padding.analysis.buckets import Cost
from dashlab.records.lengths import LengthLog


@dataclass(frozen=True)
class WorstBatch:
    rows: int
    size: list[float]
    padding_fraction: float

    def __str__(self) -> str:
        return " × ".join(f"{number:,}" for number in (self.rows, *self.size))


@dataclass(frozen=True)
class Waste:
    padding_fraction: float  # padding ÷ padded size
    wasted_elements: float  # whole, unless they are durations
    padded_elements: float
    wasted_flops_fraction: float | None
    wasted_flops: int | None
    batches: int
    distinct_shapes: int
    top_three_share: float  # of the requests
    worst_batch: WorstBatch


def batch_costs(batches: Batches, cost: Cost | None) -> Floats:
    return batches.rows * (cost(batches.padded_elements) if cost else batches.padded_elements)


def worst_index(batches: Batches, cost: Cost | None) -> int:
    """The most work. Of equals the longest, since attention makes that the larger."""
    costs = batch_costs(batches, cost)
    tied = np.flatnonzero(costs == costs.max())
    return int(tied[batches.padded_elements[tied].argmax()])


def worst_batch(batches: Batches, cost: Cost | None, log: LengthLog) -> WorstBatch:
    worst = worst_index(batches, cost)
    filled = elements(batches.members(worst)).mean() / batches.padded_elements[worst]
    size = list(map(log.in_units, batches.padded[worst].tolist()))
    return WorstBatch(int(batches.rows[worst]), size, float(1 - filled))


def measure_waste(batches: Batches, cost: Cost | None, real: tuple[float, float], log: LengthLog) -> Waste:
    """`real` is the elements and the FLOPs of the requests without their padding."""
    real_elements, real_flops = real
    padded = float(batch_costs(batches, None).sum())
    flops = float(batch_costs(batches, cost).sum()) if cost else None
    wasted_flops = None
    if flops is not None:
        # Sums in another order differ in their last digits.
        wasted_flops = max(0.0, flops - real_flops) if padded > real_elements else 0.0
    requests = _requests_by_shape(batches)
    return Waste(
        padding_fraction=1 - real_elements / padded,
        wasted_elements=log.in_units(round(padded - real_elements)),
        padded_elements=log.in_units(round(padded)),
        wasted_flops_fraction=wasted_flops / flops if flops and wasted_flops is not None else None,
        wasted_flops=None if wasted_flops is None else round(wasted_flops),
        batches=len(batches),
        distinct_shapes=len(requests),
        top_three_share=float(np.sort(requests)[-3:].sum() / requests.sum()),
        worst_batch=worst_batch(batches, cost, log),
    )


def _requests_by_shape(batches: Batches) -> Floats:
    return np.bincount(batches.shape_numbers(), weights=batches.rows).astype(float)
