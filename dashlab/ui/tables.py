"""Tables with a safe CSV download, and those of steps, driver calls, pinned segments and matching stacks."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.misses import Miss
from dashlab.analysis.owners import Pin
from dashlab.analysis.search import Match
from dashlab.records.sizes import MIB
from dashlab.tables.csv_file import csv_bytes
from dashlab.tables.memory import UNITS, driver_calls, size_in, step_peaks, stranded_segments

# Streamlit's own download writes a cell such as =1+1 as it is, and a spreadsheet would run it. Its option
# client.disableDataExport would also take the copy button from every line of code to paste.
_HIDE_OWN_DOWNLOAD = """<style>
[data-testid="stDataFrame"] [data-testid="stElementToolbarButton"]:has([aria-label^="Download as CSV"]) {
    display: none;
}
</style>"""
_LEAST_SHOWN, _MOST_STYLED_ROWS = 0.05, 5000
_UNIT_IN_A_FORMAT = re.compile(r"%[,.\d]*[dfeg] ?(.+)")


def show_table(frame: pd.DataFrame, name: str, hide_index: bool = True, **dataframe_options: Any) -> Any:
    """`st.dataframe`, with a download of `name`.csv. Two tables on one page need different names.

    A unit in a column's format, as in `%.1f MiB`, goes into the CSV's header.
    """
    units = {
        column: unit[1].replace("%%", "%")
        for column, config in (dataframe_options.get("column_config") or {}).items()
        if isinstance(config, dict)
        and (unit := _UNIT_IN_A_FORMAT.fullmatch((config.get("type_config") or {}).get("format") or ""))
    }
    with st.container(gap=None):
        st.html(_HIDE_OWN_DOWNLOAD)
        data, options = _without_false_zeros(frame, units, dataframe_options)
        shown = st.dataframe(data, hide_index=hide_index, **options)
        csv_button(frame, name, units)
    return shown


def _without_false_zeros(
    frame: pd.DataFrame, units: dict[str, str], options: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """A column with sizes too small for its unit gives each in a unit of its own. They stay numbers, so it sorts."""
    small = [
        name
        for name, unit in units.items()
        if name in frame and unit in UNITS and (frame[name].abs() < _LEAST_SHOWN).any()
    ]
    if not small or len(frame) > _MOST_STYLED_ROWS:
        return frame, options
    styled = frame.style.format(precision=0, na_rep="")
    config = dict(options["column_config"])
    for name in small:
        styled.format(partial(size_in, unit=units[name]), subset=[name], na_rep="")
        config[name] = config[name] | {"type_config": config[name]["type_config"] | {"format": None}}
    return styled, options | {"column_config": config}


def csv_button(frame: pd.DataFrame, name: str, units: Mapping[str, str]) -> None:
    st.container(horizontal_alignment="right").download_button(
        "CSV",
        lambda: csv_bytes(frame, units),
        f"{name.replace(' ', '-')}.csv",
        "text/csv",
        key=f"csv:{name}",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
        size="small",
    )


def size_columns(helps: Mapping[str, str | None], decimals: int = 2, unit: str = "MiB") -> dict[str, Any]:
    pattern = f"%,.{decimals}f {unit}"
    return {name: st.column_config.NumberColumn(format=pattern, help=text) for name, text in helps.items()}


def misses_table(analysed: AnalysedRun, misses: list[Miss], name: str) -> None:
    sizes = {
        "Asked for": None,
        "Taken": "From the driver",
        "Free in all": "In the whole cache, just before the request",
        "Largest piece": "The largest free block in the request's own pool and stream",
        "In other pools": "Requests of up to 1 MiB and larger ones never share a segment; nor do private pools",
        "On other streams": "A block can be reused only on the stream that it was allocated on",
    }
    show_table(driver_calls(analysed, misses).frame, name, column_config=size_columns(sizes), placeholder="")


def steps_table(analysed: AnalysedRun, name: str) -> None:
    frame, units = step_peaks(analysed)
    if len(frame) < (steps := analysed.trace.stream_steps):
        st.caption(f"Of {steps:,} steps, those that need the most and those whose blocks are kept.")
    sizes = size_columns(dict.fromkeys(units) | {"Reserved": "The most at any moment of the step"}, decimals=1)
    show_table(frame, name, column_config=sizes, placeholder="")


def pins_table(analysed: AnalysedRun, pins: list[Pin], **selection: Any) -> None:
    sizes = size_columns({"Segment": None, "Stranded": None, "Live": "The blocks that keep the segment reserved"})
    show_table(stranded_segments(analysed, pins).frame, "stranded segments", column_config=sizes, **selection)


def matches_table(analysed: AnalysedRun, matches: list[Match], **selection: Any) -> None:
    live = "Live at the peak" if analysed.has_history else "Live"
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
    show_table(table, "matching lines", column_config=sizes, **selection)
