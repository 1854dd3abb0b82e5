"""Turns the rows of logs into the sizes of a shape stream."""

from dataclasses import replace

import numpy as np

from dashlab.records import limits
from dashlab.records.lengths import LengthLog
from dashlab.records.shapes import DEFAULT_STEPS, ShapeStream, is_log
from dashlab.records.trace import Ints


def truncated(log: LengthLog, longest: float | None) -> LengthLog:
    """`longest` is in the log's own unit."""
    if not longest or not (cut := int((log.sizes > log.in_parts(longest)).any(axis=1).sum())):
        return log
    limit = f"{log.in_units(log.in_parts(longest)):,} {log.unit}".strip()
    note = f"{cut:,} of {len(log):,} requests were longer than {limit}, and are cut to that."
    return replace(log, sizes=np.minimum(log.sizes, log.in_parts(longest)), notes=[*log.notes, note])


def at_rate(log: LengthLog, per_second: int | None) -> LengthLog:
    """With the number of a model's frames or samples in each second of its durations."""
    return replace(log, per_second=per_second) if per_second else log


def sample_rows(sizes: Ints, steps: int) -> Ints:
    """Evenly spaced, in order, and with the largest request, which sets the peak, in place of its nearest."""
    if steps >= len(sizes):
        return np.arange(len(sizes))
    rows = (2 * np.arange(steps) + 1) * len(sizes) // (2 * steps)
    largest = int(sizes.prod(axis=1, dtype=float).argmax())
    rows[np.abs(rows - largest).argmin()] = largest
    return rows


def with_logs(stream: ShapeStream, logs: list[tuple[list[str], LengthLog]]) -> ShapeStream:
    """Each log comes with the dimension that each of its columns feeds. A row is a step."""
    others = [stream.sizes_of(name) for name, text in stream.dimensions.items() if not is_log(text)]
    listed = [len(sizes) for sizes in others if isinstance(sizes, list) and len(sizes) > 1]
    wanted = max(listed) if listed else max(1, stream.steps or DEFAULT_STEPS)
    steps = min(wanted, limits.STEPS.value, *(len(log) for _, log in logs))
    logged: dict[str, list[int]] = {}
    notes = []
    for names, log in logs:
        sizes = log.model_sizes(log.sizes[sample_rows(log.sizes, steps)])
        logged |= dict(zip(names, sizes.T.tolist(), strict=True))
        notes += log.warnings + log.rate_notes
        if steps < len(log):
            notes.append(
                f"The run samples {steps:,} of the {len(log):,} rows of {log.name}: evenly spaced, and with the "
                "largest. Take more steps for more."
            )
    return replace(stream, logged=logged, notes=notes)
