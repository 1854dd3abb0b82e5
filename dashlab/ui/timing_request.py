"""Timings take long and disturb other work, so they start only when asked for."""

from collections.abc import Callable
from typing import TypeVar

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from dashlab.jobs.cache import ResultCache, key_for
from dashlab.records.specs import Task
from dashlab.ui.waiting import slot, wait_for

T = TypeVar("T")


def timed_on_request(
    name: str,
    spec: Task,
    kind: type[T],
    button: DeltaGenerator,
    label: str,
    help_text: str,
    meanwhile: Callable[[], None],
) -> T | None:
    """The result, if it is cached or was asked for. Until there is one, `meanwhile` draws what is known without it."""
    key, cached = f"asked:{name}", ResultCache().find(key_for(spec))

    def ask() -> None:
        st.session_state[key] = spec

    if cached:
        ask()
    else:
        meanwhile()
    if st.session_state.get(key) != spec:
        slot(name).drop()
        button.button(label, key=f"time:{name}", type="primary", icon=":material/timer:", on_click=ask, help=help_text)
        return None
    if result := wait_for(name, spec, lambda job: job.read(kind)):
        again = "Measure again, instead of using the cached result."
        button.button("Time again", f"retime:{name}", again, slot(name).run_again, icon=":material/refresh:")
    elif cached:  # measuring again failed, or was cancelled
        meanwhile()
    return result
