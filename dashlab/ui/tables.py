"""Tables of driver calls and of pinned segments. Sizes are numbers, so that their columns sort."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import streamlit as st

from dashlab.analysis.captions import lifetime
from dashlab.analysis.explored import Explored
from dashlab.analysis.misses import Miss
from dashlab.analysis.owners import Pin, source_line
from dashlab.analysis.search import Match
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import MIB
from dashlab.records.trace import Category


def size_columns(helps: Mapping[str, str | None], decimals: int = 2, unit: str = "MiB") -> dict[str, Any]:
    pattern = f"%,.{decimals}f {unit}"
    return {name: st.column_config.NumberColumn(format=pattern, help=text) for name, text in helps.items()}


def misses_table(explored: Explored, misses: list[Miss]) -> None:
    trace = explored.trace

    def row(miss: Miss) -> dict[str, object]:
        step = trace.step_at(miss.moment)
        in_step = 0 <= step < len(trace.shapes)
        return {
            "Event": miss.moment,
            "Step": step + 1 if in_step else None,
            "Asked for": None if miss.row is None else trace.size[miss.row] / MIB,
            "Taken": miss.taken_bytes / MIB,
            "Why the cache could not serve it": miss.reason.value,
            "Free in all": miss.free_bytes / MIB,
            "Largest piece": miss.largest_piece_bytes / MIB,
            "In other pools": miss.other_pool_bytes / MIB,
            "On other streams": miss.other_stream_bytes / MIB,
            "Shape": format_shape(trace.shapes[step]) if in_step else None,
            "Source line": None if miss.row is None else source_line(trace.stack[miss.row]),
        }

    sizes = {
        "Asked for": None,
        "Taken": "From the driver",
        "Free in all": "In the whole cache, just before the request",
        "Largest piece": "The largest free block in the request's own pool and stream",
        "In other pools": "Requests of up to 1 MiB and larger ones never share a segment; nor do private pools",
        "On other streams": "A block belongs for good to the stream that it was allocated on",
    }
    table = pd.DataFrame(map(row, misses)).dropna(axis="columns", how="all")
    st.dataframe(table, hide_index=True, column_config=size_columns(sizes), placeholder="")


def pins_table(explored: Explored, pins: list[Pin], **selection: Any) -> None:
    trace = explored.trace
    table = pd.DataFrame(
        {
            "Segment": pin.segment_bytes / MIB,
            "Stranded": pin.stranded_bytes / MIB,
            "Live": pin.live_bytes / MIB,
            "Blocks": pin.blocks,
            "Longest-lived block": source_line(trace.stack[pin.row]) or "no source line recorded",
            "Category": Category(trace.category[pin.row]).label,
            "Lives": lifetime(trace, pin.row) if explored.has_history else None,
        }
        for pin in pins
    )
    sizes = size_columns({"Segment": None, "Stranded": None, "Live": "The blocks that keep the segment reserved"})
    st.dataframe(table.dropna(axis="columns", how="all"), hide_index=True, column_config=sizes, **selection)


def matches_table(explored: Explored, matches: list[Match], **selection: Any) -> None:
    live = "Live at the peak" if explored.has_history else "Live"
    table = pd.DataFrame(
        {
            "Source line": match.line,
            live: match.at_peak_bytes / MIB,
            "Largest": match.largest_bytes / MIB,
            "Allocations": match.allocations,
            "Total": match.total_bytes / MIB,
        }
        for match in matches
    )
    sizes = size_columns({live: None, "Largest": None, "Total": "Over the whole run"})
    st.dataframe(table, hide_index=True, column_config=sizes, **selection)
