"""What a way of batching wastes. The fields are keys of the command line's JSON."""

from dataclasses import dataclass

import numpy as np

from dashlab.features.padding.analysis.batching import Batches, Floats, distinct, elements
from dashlab.features.padding.analysis.buckets import Cost


@dataclass(frozen=True)
class WorstBatch:
    rows: int
    size: list[int]
    padding_fraction: float

    def __str__(self) -> str:
        return " × ".join(f"{number:,}" for number in (self.rows, *self.size))


@dataclass(frozen=True)
class Waste:
    padding_fraction: float  # padding ÷ padded size
    wasted_elements: int
    padded_elements: int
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


def measure_waste(batches: Batches, cost: Cost | None, real_elements: float, real_flops: float) -> Waste:
    padded = float(batch_costs(batches, None).sum())
    flops = float(batch_costs(batches, cost).sum()) if cost else None
    wasted_flops = None
    if flops is not None:
        # Sums in another order differ in their last digits.
        wasted_flops = max(0.0, flops - real_flops) if padded > real_elements else 0.0
    worst = worst_index(batches, cost)
    filled = elements(batches.members(worst)).mean() / batches.padded_elements[worst]
    requests = _requests_by_shape(batches)
    return Waste(
        padding_fraction=1 - real_elements / padded,
        wasted_elements=round(padded - real_elements),
        padded_elements=round(padded),
        wasted_flops_fraction=wasted_flops / flops if flops and wasted_flops is not None else None,
        wasted_flops=None if wasted_flops is None else round(wasted_flops),
        batches=len(batches),
        distinct_shapes=len(requests),
        top_three_share=float(np.sort(requests)[-3:].sum() / requests.sum()),
        worst_batch=WorstBatch(int(batches.rows[worst]), batches.padded[worst].tolist(), float(1 - filled)),
    )


def _requests_by_shape(batches: Batches) -> Floats:
    """A batch that is short only because the log ends counts as a full one, since traffic does not end."""
    key, *columns = batches.padded.T
    if batches.full_rows is None:
        columns.append(batches.rows)
    for column in columns:
        key = distinct(key)[1] * (int(column.max()) + 1) + column
    return np.bincount(distinct(key)[1], weights=batches.rows).astype(float)
