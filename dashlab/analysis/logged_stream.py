"""Turns the rows of logs into the sizes of a shape stream."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.lengths import LengthLog
from dashlab.records.shapes import DEFAULT_STEPS, PackedInts, ShapeStream, WholeLog, is_log
from dashlab.records.trace import Ints, ints

Logs = list[tuple[list[str], LengthLog]]  # each with the dimension that each of its columns feeds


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


def sample_requests(sizes: Ints, steps: int) -> Ints:
    """As `sample_rows`, but with the longest in each column and in their sum, even if those are more than `steps`."""
    if steps >= len(sizes):
        return np.arange(len(sizes))
    largest = np.unique([sizes.sum(axis=1).argmax(), *sizes.argmax(axis=0)])
    rows = (2 * np.arange(steps) + 1) * len(sizes) // (2 * steps)
    for row in largest[:steps]:
        rows = np.delete(rows, np.abs(rows - row).argmin())
    return np.union1d(rows, largest)


def with_logs(stream: ShapeStream, logs: Logs) -> ShapeStream:
    """A row is a step. A log with more rows than the stream has steps is sampled."""
    wanted = max(_other_lists(stream), default=max(1, stream.steps or DEFAULT_STEPS))
    steps = min(wanted, limits.STEPS.value, *(len(log) for _, log in logs))
    logged: dict[str, list[int]] = {}
    notes, rows = [], []
    for names, log in logs:
        chosen = sample_rows(log.sizes, steps)
        if "new_tokens" in names and len(requests := sample_requests(log.sizes, steps)) == len(chosen):
            chosen = requests
        logged |= dict(zip(names, log.model_sizes(log.sizes[chosen]).T.tolist(), strict=True))
        rows.append(log.row_numbers[chosen])
        notes += log.warnings + log.rate_notes
        if steps < len(log):
            notes.append(
                f"The run samples {steps:,} of the {len(log):,} rows of {log.name}: evenly spaced, and with the "
                "largest. Take more steps for more."
            )
    return replace(stream, logged=logged, notes=notes, logged_rows=_shared(rows).tolist(), whole_log=None)


def with_whole_logs(stream: ShapeStream, logs: Logs, is_default: bool = False) -> ShapeStream:
    """Every row is a step. If that is only the default, logs and lists that cannot go in step are sampled."""
    sample = with_logs(replace(stream, steps=None), logs)
    if len(counts := {*_other_lists(stream), *(len(log) for _, log in logs)}) > 1:
        if is_default:
            return sample
        listed = " and ".join(f"{count:,}" for count in sorted(counts))
        raise InputError(f"To run every row, the logs and lists must be equally long. They have {listed} sizes.")
    if counts == {sample.count_steps()}:
        return sample
    sizes: dict[str, PackedInts] = {}
    for names, log in logs:
        sizes |= dict(zip(names, map(PackedInts.of, log.model_sizes(log.sizes).T), strict=True))
    rows = _shared([log.row_numbers for _, log in logs])
    notes = [note for _, log in logs for note in log.warnings + log.rate_notes]
    sampling = [note for note in sample.notes if note not in notes]
    whole = WholeLog(sizes, PackedInts.of(rows) if len(rows) else None, is_default, sampling)
    return replace(sample, notes=notes, whole_log=whole)


def sampled(stream: ShapeStream, reason: str = "") -> ShapeStream:
    """The usual sample in place of a whole log. `reason` is a sentence on why, which ends the note that says so."""
    if not stream.whole_log:
        return stream
    notes = [f"{note} {reason}".strip() for note in stream.whole_log.sampling_notes]
    return replace(stream, steps=None, notes=stream.notes + notes, whole_log=None)


def quick_sample(stream: ShapeStream, answers: str, is_quick: Callable[[Ints], bool]) -> ShapeStream:
    """As many rows of a whole log as are quick, by their sizes in the dimension `answers`, and always the largest."""
    whole = stream.whole_log
    assert whole
    logged = np.stack([column.unpacked() for column in whole.sizes.values()], axis=1)
    new_tokens = replace(stream, order="given").columns().sizes[answers]
    if len(logged) <= limits.STEPS.value and is_quick(new_tokens):
        return stream
    counts = range(1, min(len(logged), limits.STEPS.value))
    count = bisect_left(counts, True, key=lambda count: not is_quick(new_tokens[sample_requests(logged, count)]))
    rows = sample_requests(logged, max(1, count))
    note = (
        f"The run samples {len(rows):,} of the log's {len(logged):,} rows: the largest requests, and others evenly "
        "spaced. All of them could reserve more. Take more steps for more."
    )
    return replace(
        stream,
        steps=len(rows),
        logged=dict(zip(whole.sizes, logged[rows].T.tolist(), strict=True)),
        logged_rows=whole.rows.unpacked()[rows].tolist() if whole.rows else [],
        notes=[*stream.notes, note],
        whole_log=None,
    )


def _other_lists(stream: ShapeStream) -> list[int]:
    """The lengths of the lists that were typed in."""
    others = [stream.sizes_of(name) for name, text in stream.dimensions.items() if not is_log(text)]
    return [len(sizes) for sizes in others if isinstance(sizes, list) and len(sizes) > 1]


def _shared(rows: list[Ints]) -> Ints:
    """A step has no one row if it takes different ones of several logs."""
    return rows[0] if all(np.array_equal(each, rows[0]) for each in rows) else ints()
