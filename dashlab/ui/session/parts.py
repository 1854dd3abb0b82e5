"""Shows a result that comes in parts. The page is drawn whole for each, and the browser asks for the next."""

from typing import Any

import streamlit as st

from dashlab.jobs.job import Job
from dashlab.records.tasks import Result, Task
from dashlab.ui.session.waiting import PROGRESS_SECONDS, progress_row, slot, wait_for


def wait_for_part(name: str, spec: Task[Result]) -> tuple[Result | None, bool]:
    """As `wait_for`, but only until there is something to show. Also says whether that is all of it."""
    job: Job[Result] | None = slot(name).job
    if job and job.spec == spec and not job.finished.is_set() and (so_far := job.progress.so_far):
        _ask_for_more(name, job, so_far)
        return job.result_so_far(), False
    return wait_for(name, spec), True


@st.fragment(run_every=2 * PROGRESS_SECONDS)
def _ask_for_more(name: str, job: Job[Any], shown: str) -> None:
    if slot(name).job is not job or job.finished.is_set() or job.progress.so_far != shown:
        st.rerun()
    progress_row(name, job)
