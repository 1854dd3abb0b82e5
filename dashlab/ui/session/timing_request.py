"""Timings take long and disturb other work, so they start only when asked for."""

from typing import Any

import streamlit as st

from dashlab.jobs.cache import ResultCache, key_for
from dashlab.records.tasks import Task
from dashlab.ui.session.waiting import slot


def is_cached(spec: Task[Any]) -> bool:
    return ResultCache().find(key_for(spec)) is not None


def timing_button(name: str, spec: Task[Any], label: str, help_text: str) -> bool:
    """Whether there is a result to wait for: one that was asked for, or one that is cached."""
    key = f"asked:{name}"
    if st.session_state.get(key) != spec and is_cached(spec):
        st.session_state[key] = spec
    if st.session_state.get(key) == spec:
        again = "Measure again, instead of using the cached result."
        st.button(
            "Time again", key=f"retime:{name}", icon=":material/refresh:", on_click=slot(name).run_again, help=again
        )
        return True
    slot(name).drop()

    def ask() -> None:
        st.session_state[key] = spec

    st.button(label, key=f"time:{name}", type="primary", icon=":material/timer:", on_click=ask, help=help_text)
    return False
