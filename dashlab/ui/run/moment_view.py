"""The block map at the chosen moment, where a click selects or zooms."""

import numpy as np
import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.captions import event_sentence, moment_sentence
from dashlab.analysis.pieces import NO_ROW
from dashlab.analysis.state import State
from dashlab.charts.block_map import Target, block_map
from dashlab.charts.map_scale import MapScale
from dashlab.ui.run.block_details import block_details
from dashlab.ui.run.moment_controls import chosen_moment, frame_clock, go_to
from dashlab.ui.session.current import is_new
from dashlab.ui.text import escape, explain

MAP_HEIGHT = 380
_SELECTED, _WINDOW, _MAP = "selected_block", "address_window", "block_map"
session = st.session_state


def reset_for(analysed: AnalysedRun) -> None:
    if is_new(analysed, "blocks"):
        show(analysed.peak_moment if analysed.failed_moment is None else analysed.failed_moment)


def show(moment: int, row: int | None = None, window: tuple[int, int] | None = None) -> None:
    go_to(moment)
    session.update({_SELECTED: row, _WINDOW: window})


@st.fragment
def moment_view(analysed: AnalysedRun, scale: MapScale | None = None) -> None:
    """`scale` is that of two maps above. This one then has their width, and their scale unless it is zoomed."""
    state = analysed.state(chosen_moment(analysed))
    row = _selected_row(analysed, state)

    picture, details = st.columns(2, gap="medium") if scale else st.columns([7, 3])
    with picture, st.container(gap="xxsmall"):
        terms = explain("segment", "requested", "rounding", "stranded", "releasable", "scratch", "activations")
        st.markdown(f"**{moment_sentence(analysed, state.moment)}**", help=terms)
        st.caption(escape(event_sentence(analysed, state.moment)))
        st.plotly_chart(
            block_map(analysed, state, session[_WINDOW], row, MAP_HEIGHT, None if session[_WINDOW] else scale),
            key=_MAP,
            on_select=_on_click,
            selection_mode="points",
            config={"displayModeBar": False},
            alt="Segments and their blocks at the chosen moment, to scale",
        )
    with details:
        if row is not None:
            block_details(analysed, row)
        with st.container(horizontal=True, gap="xsmall"):
            if row is not None and len(own := state.row_segment[state.rows == row]):
                low = int(state.segments.address[own[0]])
                window = (low, low + int(state.segments.size[own[0]]))
                if window != session[_WINDOW]:
                    st.button("Zoom to its segment", on_click=session.update, args=[{_WINDOW: window}], size="small")
            if session[_WINDOW]:
                st.button(
                    "Show all segments", on_click=session.update, args=[{_WINDOW: None}], size="small", type="primary"
                )
        st.caption("Click a block to see who made it, or free space to zoom to its segment.")
        frame_clock()


def _selected_row(analysed: AnalysedRun, state: State) -> int | None:
    """What was clicked; until something is, the request that failed here or else the largest block in view."""
    if session[_SELECTED] is not None:
        return int(session[_SELECTED])
    if len(failed := analysed.placement.failed[analysed.failure_moments == state.moment]):
        return int(failed[0])
    low, high = session[_WINDOW] or (-np.inf, np.inf)
    rows = np.sort(state.rows[(state.block_address < high) & (state.block_address + state.block_size > low)])
    return int(rows[analysed.trace.size[rows].argmax()]) if len(rows) else None


def _on_click() -> None:
    for point in session[_MAP].selection.points:
        if "customdata" in point:
            target = Target.read(point["customdata"][0])
            session.update(
                {_WINDOW: (target.low, target.high), _SELECTED: None}
                if target.row == NO_ROW
                else {_SELECTED: target.row}
            )
