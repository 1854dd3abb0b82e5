"""Every allocation of a run, as a DataFrame."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.owners import holding, source_line
from dashlab.records.trace import Bools, Category, Interned, Ints, ints


def allocations_frame(analysed: AnalysedRun) -> pd.DataFrame:
    trace, placement = analysed.trace, analysed.placement
    failed = placement.block_size == 0
    at_peak = np.zeros(len(trace), dtype=bool)
    at_peak[holding(trace, analysed.state(analysed.peak_moment))] = True
    step_numbers = ints([0, *map(trace.step_number, range(len(trace.shapes)))])
    skipped_events = np.append(0, np.cumsum(trace.gap_events - 1))

    def event_numbers(moments: Ints) -> Ints:
        return moments + skipped_events[np.searchsorted(trace.gaps, moments, side="right")]

    return pd.DataFrame(
        {
            "requested_bytes": trace.size,
            "block_bytes": placement.block_size,
            "category": _names(trace.category, (category.label for category in Category)),
            "line": _names(trace.stack.codes, map(source_line, trace.stack.values)),
            "module": _names(trace.module.codes, trace.module.values),
            "operator": _names(trace.operator.codes, trace.operator.values),
            "tensor": _names(trace.tensor.codes, (str(tensor or "") for tensor in trace.tensor.values)),
            "phase": _names(trace.phase.codes, trace.phase.values),
            "step": _numbers(step_numbers[trace.step + 1], missing=trace.step < 0),
            "allocated_at": event_numbers(trace.birth),
            "freed_at": _numbers(event_numbers(trace.death), missing=failed | (trace.death > trace.events)),
            "at_peak": at_peak,
            "failed": failed,
            "address": _numbers(placement.address - placement.address.min(initial=0), missing=failed),
            "stream": trace.stream,
        }
    )


def _names(codes: Ints, names: Iterable[str]) -> "pd.Categorical[str]":
    distinct = Interned.of(names)
    return pd.Categorical.from_codes(distinct.codes[codes], pd.Index(distinct.values)).remove_unused_categories()


def _numbers(values: Ints, missing: Bools) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(values, missing, copy=True)
