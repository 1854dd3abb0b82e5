"""Jobs that run behind a finished page. They start once the controls have been still, and the page is drawn again.

A script that waited for them would hold up every fragment of its page, so the browser asks instead.
"""

import time
from typing import Any

import streamlit as st

from dashlab.records.errors import DashlabError
from dashlab.records.tasks import Task
from dashlab.ui.session.waiting import UNCHECKED, slot

STILL_SECONDS = 0.8
_WANTED, _ENDED = "wanted_behind", "ended_behind"


def forget_jobs_behind() -> None:
    """At the start of each script run, which then says what it still wants."""
    st.session_state.update({_WANTED: {}, UNCHECKED: None})


def run_behind(name: str, task: Task[Any], gives_way: bool = False) -> None:
    """Has the slot of that name run the task. What it ran before is cancelled at once."""
    if (job := slot(name).job) is None or job.spec != task:
        slot(name).drop()
    st.session_state.setdefault(_ENDED, {}).pop(name, None)
    st.session_state[_WANTED][name] = task, gives_way


def has_jobs_behind() -> bool:
    return bool(st.session_state.get(_WANTED))


def has_ended(name: str, task: Task[Any]) -> bool:
    """Whether the slot can now give the task's result, or the reason that there is none, with no waiting."""
    job = slot(name).job
    if job and job.spec == task:
        return job.finished.is_set()
    return bool(st.session_state.get(_ENDED, {}).get(name) == task)


def start_jobs_behind() -> None:
    """At the end of each script run."""
    if wanted := st.session_state[_WANTED]:
        _ask(wanted, time.monotonic() + STILL_SECONDS / 2)  # so not in this run, but at the browser's first asking


@st.fragment(run_every=STILL_SECONDS)
def _ask(wanted: dict[str, tuple[Task[Any], bool]], not_before: float) -> None:
    if time.monotonic() < not_before:
        return
    ended = {name: task for name, (task, gives_way) in wanted.items() if _has_finished(name, task, gives_way)}
    if ended:
        st.session_state[_ENDED] |= ended
        st.rerun()


def _has_finished(name: str, task: Task[Any], gives_way: bool) -> bool:
    try:
        return slot(name).want(task, gives_way).finished.is_set()
    except DashlabError:  # it was refused, and the page will say why
        return True
