"""Chooses the stretch of a run that a timeline shows, and how finely."""

from collections.abc import Callable

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.series import FEW_STEPS, Samples, by_event, by_step, kept_positions
from dashlab.ui.links.kept import kept

_EVERY_EVENT, _EACH_STEP = "every event", "each step's peak"


def time_controls(analysed: AnalysedRun, help_text: str) -> Callable[[AnalysedRun], Samples]:
    """Returns how to sample a run. A pinned run of another length is shown whole."""
    in_steps = len(analysed.trace.shapes) > 1
    count = analysed.trace.stream_steps if in_steps else analysed.trace.events
    with st.container(horizontal=True, vertical_alignment="center"):
        detail = st.segmented_control(
            "Show",
            [_EACH_STEP, _EVERY_EVENT],
            default=_EACH_STEP if analysed.trace.stream_steps > FEW_STEPS else _EVERY_EVENT,
            required=True,
            disabled=not in_steps,
            label_visibility="collapsed",
            size="small",
            **kept(f"detail:{analysed.trace.stream_steps > FEW_STEPS}"),
        )
        st.markdown("Steps" if in_steps else "Events", width="content", help=help_text)
        whole = (1, max(2, count))
        first, last = st.slider(
            "Window",
            *whole,
            whole,
            **kept(f"window:{count}"),
            label_visibility="collapsed",
            disabled=count < 2,
        )

    def sample(run: AnalysedRun) -> Samples:
        steps = run.trace.stream_steps
        zoomed = (first, last) != whole and count == (steps if in_steps else run.trace.events)
        if in_steps and steps > 1 and detail == _EACH_STEP:
            return by_step(run, first - 1, last - 1) if zoomed else by_step(run)
        if not zoomed:
            return by_event(run)
        if not in_steps:
            return by_event(run, first, last)
        positions = kept_positions(run.trace, range(first - 1, last))
        bounds = run.trace.step_bounds[[positions.start, positions.stop]]
        start, end = (min(run.trace.events, int(bound)) for bound in bounds)
        return by_event(run, start, max(start, end - 1))

    return sample
