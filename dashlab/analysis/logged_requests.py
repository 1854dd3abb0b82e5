"""Samples a log of requests to generate for, whose rows can each make millions of events."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dashlab.analysis.logged_stream import sample_requests
from dashlab.records import limits
from dashlab.records.shapes import ShapeStream
from dashlab.records.trace import Ints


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
