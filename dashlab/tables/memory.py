"""The tables that both the pages and the report show. Sizes are numbers, so that their columns sort."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.captions import lifetime
from dashlab.analysis.misses import Miss, largest_pieces
from dashlab.analysis.owners import Pin, Share, source_line
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import GIB, KIB, MIB, format_size
from dashlab.records.trace import Category

MOST_STEP_ROWS = 25_000
UNITS = {"KiB": KIB, "MiB": MIB, "GiB": GIB}


class Table(NamedTuple):
    frame: pd.DataFrame
    units: dict[str, str]  # of the columns that have one


def table_of(rows: Iterable[dict[str, object]], sizes: list[str], unit: str = "MiB") -> Table:
    return Table(pd.DataFrame(rows).dropna(axis="columns", how="all"), dict.fromkeys(sizes, unit))


def size_in(value: Any, unit: str) -> str:
    """A cell of a column in that unit, in whichever unit suits it."""
    return format_size(value * UNITS[unit]) if value else "0"


def driver_calls(analysed: AnalysedRun, misses: list[Miss]) -> Table:
    trace = analysed.trace

    def row(miss: Miss, largest_piece_bytes: int) -> dict[str, object]:
        step = trace.step_at(miss.moment)
        in_step = 0 <= step < len(trace.shapes)
        return {
            "Event": trace.event_number(miss.moment),
            "Step": trace.step_number(step) if in_step else None,
            "Asked for": None if miss.row is None else trace.size[miss.row] / MIB,
            "Taken": miss.taken_bytes / MIB,
            "Why the cache could not serve it": miss.reason.value,
            "Free in all": miss.free_bytes / MIB,
            "Largest piece": largest_piece_bytes / MIB,
            "In other pools": miss.other_pool_bytes / MIB,
            "On other streams": miss.other_stream_bytes / MIB,
            "Shape": format_shape(trace.shapes[step]) if in_step else None,
            "Source line": None if miss.row is None else source_line(trace.stack[miss.row]),
        }

    sizes = ["Asked for", "Taken", "Free in all", "Largest piece", "In other pools", "On other streams"]
    return table_of(map(row, misses, largest_pieces(analysed.run, analysed.spans, misses)), sizes)


def step_peaks(analysed: AnalysedRun) -> Table:
    """Of more than `MOST_STEP_ROWS`, the steps that need the most and those that the run keeps."""
    run, peaks = analysed.run, analysed.summary.step_peaks
    listed: Iterable[int] = range(len(peaks))
    if run.whole and len(peaks) > MOST_STEP_ROWS:
        largest = np.argsort(-run.whole.column("needs_bytes"), kind="stable")[:MOST_STEP_ROWS]
        listed = np.union1d(largest, run.trace.kept_steps).tolist()
    log_rows = (run.whole or run.trace).log_rows
    rows: list[dict[str, object]] = [
        {
            "Step": number,
            "Row of the log": log_rows[number - 1] if len(log_rows) else None,
            "Shape": format_shape(step.shape) or None,
            "Peak requested": step.peak_requested_bytes / MIB,
            "With no request failing": step.needs_bytes / MIB if analysed.fails else None,
            "Reserved": step.reserved_bytes / MIB,
            "Phase of its peak": step.phase or None,
        }
        for number, step in ((index + 1, peaks[index]) for index in listed)
    ]
    return table_of(rows, ["Peak requested", "With no request failing", "Reserved"])


def stranded_segments(analysed: AnalysedRun, pins: list[Pin]) -> Table:
    trace = analysed.trace

    def row(pin: Pin) -> dict[str, object]:
        return {
            "Segment": pin.segment_bytes / MIB,
            "Stranded": pin.stranded_bytes / MIB,
            "Live": pin.live_bytes / MIB,
            "Blocks": pin.blocks,
            "Longest-lived block": source_line(trace.stack[pin.row]) or "no source line recorded",
            "Category": Category(trace.category[pin.row]).label,
            "Lives": lifetime(trace, pin.row) if analysed.has_history else None,
        }

    return table_of(map(row, pins), ["Segment", "Stranded", "Live"])


def holders_table(groups: list[Share], by: str) -> Table:
    def row(share: Share) -> dict[str, object]:
        mostly = max(share.bytes_by_category, key=share.bytes_by_category.__getitem__)
        return {
            by.capitalize(): share.name,
            "Requested": share.bytes / MIB,
            "Blocks": share.blocks,
            "Mostly": None if by == "category" else mostly.label,
        }

    return table_of(map(row, groups), ["Requested"])
