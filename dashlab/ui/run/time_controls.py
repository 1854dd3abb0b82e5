"""Chooses the stretch of a run that a timeline shows, and how finely."""

from collections.abc import Callable

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.series import FEW_STEPS, Samples, by_event, by_step
from dashlab.ui.links.kept import kept

_EVERY_EVENT, _EACH_STEP = "every event", "each step's peak"


def time_controls(analysed: AnalysedRun, help_text: str) -> Callable[[AnalysedRun], Samples]:
    """Returns how to sample a run. A pinned run of another length is shown whole."""
    in_steps = len(analysed.trace.shapes) > 1
    count = len(analysed.trace.shapes) if in_steps else analysed.trace.events
    with st.container(horizontal=True, vertical_alignment="center"):
        detail = st.segmented_control(
            "Show",
            [_EACH_STEP, _EVERY_EVENT],
            default=_EACH_STEP if len(analysed.trace.shapes) > FEW_STEPS else _EVERY_EVENT,
            required=True,
            disabled=not in_steps,
            label_visibility="collapsed",
            size="small",
            **kept(f"detail:{len(analysed.trace.shapes) > FEW_STEPS}"),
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
        steps = len(run.trace.shapes)
        zoomed = (first, last) != whole and count == (steps if in_steps else run.trace.events)
        if in_steps and steps > 1 and detail == _EACH_STEP:
            return by_step(run, first - 1, last - 1) if zoomed else by_step(run)
        if not zoomed:
            return by_event(run)
        if not in_steps:
            return by_event(run, first, last)
        start, end = (min(run.trace.events, int(bound)) for bound in run.trace.step_bounds[[first - 1, last]])
        return by_event(run, start, max(start, end - 1))

    return sample
