"""The sidebar's choice of which column of the visitor's log each dimension takes."""

from typing import Any

import streamlit as st

from dashlab.analysis.logged_stream import at_rate, truncated
from dashlab.records.errors import InputError
from dashlab.records.lengths import LONGEST, USUAL_PER_SECOND, LengthLog, as_length
from dashlab.ui.session.errors import show_error
from dashlab.ui.session.lasting import lasting
from dashlab.ui.sidebar.log import OpenLog, current_log, log_path_input, log_uploader
from dashlab.ui.text import escape, for_page


def column_controls(model: str, names: list[str]) -> LengthLog | None:
    """With a column for each name. Until there is one, the dimensions keep the sizes that they started with."""
    if not (log := _log_choice()):
        st.caption("Until there is a log, the sizes are the model's usual ones.")
        return None
    columns = [column for name in names if (column := _column_choice(model, name, log))]
    if len(columns) < len(names):
        st.caption("Until a column is chosen, the sizes are the model's usual ones.")
        return None
    lengths = log.read(tuple(columns))
    if lengths.unit:
        usual = str(USUAL_PER_SECOND)
        rate = st.number_input("Frames a second", 1, LONGEST, None, placeholder=usual, **lasting(f"{log.key}:rate"))
        lengths = at_rate(lengths, rate)
    state = lasting(_cut_key(log, lengths.unit))
    return truncated(lengths, length_input(st, "Cut at", lengths.unit, placeholder="no limit", **state))


def length_input(place: Any, label: str, unit: str, start: int | None = None, **arguments: Any) -> Any:
    """A whole number, or a duration in `unit`, which may have a fraction and starts empty."""
    if not unit:
        return place.number_input(label, 1, LONGEST, start, **arguments)
    chosen = place.number_input(f"{label}, in {unit}", 0.001, float(LONGEST), None, 0.5, "%g", **arguments)
    return chosen and as_length(round(chosen, 3))


def columns_state(
    model: str, log: OpenLog, columns: dict[str, str], longest: float | None, per_second: int | None
) -> dict[str, object]:
    """The values with which the controls describe this choice."""
    chosen = {_column_key(model, name, log): column for name, column in columns.items()}
    unit = log.read(tuple(columns.values())).unit
    return {**chosen, _cut_key(log, unit): longest, f"{log.key}:rate": per_second}


def _cut_key(log: OpenLog, unit: str) -> str:
    return f"{log.key}:cut:{unit}"


def _log_choice() -> OpenLog | None:
    place = st.container()
    try:
        log = current_log()
    except InputError as error:
        show_error(for_page(error))
        log = None
    with place.expander(escape(log.file.name), icon=":material/description:") if log else place:
        log_uploader("sidebar", "Another log" if log else "Log of lengths")
        log_path_input("sidebar")
    return log


def _column_choice(model: str, name: str, log: OpenLog) -> str | None:
    numeric, usual = log.file.layout.numeric, log.file.layout.column_for(name)
    return st.selectbox(
        escape(f"Column for {name}"),
        numeric,
        numeric.index(usual) if usual else None,
        placeholder="Choose one",
        **lasting(_column_key(model, name, log)),
    )


def _column_key(model: str, name: str, log: OpenLog) -> str:
    return f"{log.key}:{model}:column:{name}"
