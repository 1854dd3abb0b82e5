"""Chooses any step of a long stream, and has its blocks rebuilt if the run does not keep them."""

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import kept_sentence
from dashlab.records.specs import RebuildStep
from dashlab.ui.run import moment_view
from dashlab.ui.session.current import read_run, serial_of, shown_source
from dashlab.ui.session.waiting import wait_and_read

_SHOWN = "step_shown"


def with_chosen_step(analysed: AnalysedRun) -> AnalysedRun:
    """The run whose blocks to show. Once a step is chosen, the block map moves to its peak."""
    if not analysed.run.whole:
        moment_view.reset_for(analysed)
        return analysed
    with st.container(horizontal=True, vertical_alignment="center"):
        number = st.number_input(
            "Go to step",
            1,
            analysed.trace.stream_steps,
            None,
            placeholder="Go to any step",
            key=f"step:{serial_of(analysed)}",
            label_visibility="collapsed",
            width=190,
        )
        st.caption(kept_sentence(analysed.run), width="stretch")
    shown = analysed
    with st.container():
        if number and analysed.trace.position_of(number - 1) is None:
            task = RebuildStep(shown_source(), analysed.placement.choice, number - 1)
            shown = wait_and_read("step", task, read_run) or analysed
    moment_view.reset_for(shown)
    position = shown.trace.position_of(number - 1) if number else None
    if position is not None and st.session_state.get(_SHOWN) != (shown.serial, number):
        moment_view.show(int(shown.step_peaks[position]))
    st.session_state[_SHOWN] = shown.serial, number
    return shown
