"""The block map with its controls: scrub, play, step, jump, select and zoom."""

import numpy as np
import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.captions import event_sentence, moment_sentence
from dashlab.analysis.pieces import NO_ROW
from dashlab.analysis.state import State
from dashlab.charts.block_map import Target, block_map
from dashlab.ui.run.block_details import block_details
from dashlab.ui.session.current import is_new
from dashlab.ui.text import escape, explain

_FRAME_SECONDS = 0.4
_FRAMES_IN_A_RUN = 120
_MOMENT, _PLAYING, _SELECTED, _WINDOW, _MAP = "moment", "playing", "selected_block", "address_window", "block_map"
_LATEST_FRAMES = "latest_frames"
session = st.session_state


def reset_for(analysed: AnalysedRun) -> None:
    if is_new(analysed, "blocks"):
        failures = analysed.failure_moments
        show(int(failures[0]) if len(failures) else analysed.peak_moment)


def show(moment: int, row: int | None = None, window: tuple[int, int] | None = None) -> None:
    session.update({_MOMENT: moment, _SELECTED: row, _WINDOW: window, _PLAYING: False, _LATEST_FRAMES: []})


def moment_view(analysed: AnalysedRun) -> None:
    playing = session[_PLAYING]
    st.fragment(_draw, run_every=_FRAME_SECONDS if playing else None)(analysed, playing)


def _draw(analysed: AnalysedRun, timer_is_on: bool) -> None:
    events = analysed.trace.events
    if timer_is_on and session[_PLAYING]:
        session[_PLAYING] = session[_MOMENT] < events
        session[_MOMENT] = _next_frame(analysed, session[_MOMENT])
        session[_LATEST_FRAMES] = [*session[_LATEST_FRAMES][-4:], session[_MOMENT]]
    if session[_PLAYING] != timer_is_on:
        st.rerun()  # only a run of the whole page starts or stops a fragment's timer
    if analysed.has_history:
        _controls(analysed)
    state = analysed.state(session[_MOMENT])
    row = _selected_row(analysed, state)

    picture, details = st.columns([7, 3])
    with picture, st.container(gap="xxsmall"):
        terms = explain("segment", "requested", "rounding", "stranded", "releasable", "scratch", "activations")
        st.markdown(f"**{moment_sentence(analysed, state.moment)}**", help=terms)
        st.caption(escape(event_sentence(analysed, state.moment)))
        st.plotly_chart(
            block_map(analysed, state, session[_WINDOW], row, height=380),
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


def _controls(analysed: AnalysedRun) -> None:
    events = analysed.trace.events

    def go(moment: int) -> None:
        session.update({_MOMENT: min(events, max(0, moment)), _PLAYING: False, _LATEST_FRAMES: []})

    def dragged() -> None:
        # A busy browser sends back a frame that has passed, which looks like a drag.
        if session[_MOMENT] in session[_LATEST_FRAMES]:
            session[_MOMENT] = session[_LATEST_FRAMES][-1]
        else:
            go(session[_MOMENT])

    def play_or_pause() -> None:
        session[_PLAYING] = not session[_PLAYING]
        if session[_PLAYING] and session[_MOMENT] >= analysed.peak_moment:
            session[_MOMENT] = 0
        session[_LATEST_FRAMES] = [session[_MOMENT]] if session[_PLAYING] else []

    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        playing = session[_PLAYING]
        icon = ":material/pause:" if playing else ":material/play_arrow:"
        st.button("Pause" if playing else "Play", icon=icon, key="play", on_click=play_or_pause, size="small")
        st.button("−1", key="back", help="The event before", on_click=lambda: go(session[_MOMENT] - 1), size="small")
        st.button("+1", key="forward", help="The next event", on_click=lambda: go(session[_MOMENT] + 1), size="small")
        jumps = {
            "Peak": (analysed.peak_moment, "The moment with most bytes requested"),
            "Worst": (analysed.worst_moment, "The moment with most bytes stranded"),
        }
        if len(analysed.failure_moments):
            jumps["Failure"] = (int(analysed.failure_moments[0]), "The first request that ran out of memory")
        for label, (moment, meaning) in jumps.items():
            st.button(label, key=f"jump:{label}", help=meaning, on_click=go, args=[moment], size="small")
        st.space("xsmall")
        st.slider(
            "Event",
            0,
            events,
            key=_MOMENT,
            on_change=dragged,
            label_visibility="collapsed",
            persist_state="session",
        )


def _next_frame(analysed: AnalysedRun, moment: int) -> int:
    """From one step's peak to the next, where there are enough steps; else a fixed stride of events."""
    events, peaks = analysed.trace.events, analysed.step_peaks
    if len(peaks) < 10:
        return min(events, moment + max(1, events // _FRAMES_IN_A_RUN))
    later = peaks[:: max(1, len(peaks) // _FRAMES_IN_A_RUN)]
    later = later[later > moment]
    return int(later[0]) if len(later) else events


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
