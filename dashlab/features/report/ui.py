"""The button that writes a report of the run shown, and the dialog that shows its progress."""

from functools import partial

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.features.report.content.page import report_html
from dashlab.features.report.content.replays import run_replays
from dashlab.jobs.job import Job
from dashlab.records.specs import Open, Record, RunScript
from dashlab.records.tasks import Result, Task
from dashlab.ui.session.current import shown_source
from dashlab.ui.session.waiting import show_progress, slot
from dashlab.ui.text import escape

_ABOUT = (
    "Findings, charts and advice in one HTML file that opens anywhere, to attach to a bug report. It quotes file "
    "names and lines of your code."
)
_SLOTS = "report:Advise", "report:Compare"


def report_button(analysed: AnalysedRun, file_name: str) -> None:
    if st.button("As a report", help=_ABOUT):
        _forget_jobs()
        _report_dialog(analysed, shown_source(), file_name)


def _forget_jobs() -> None:
    for name in _SLOTS:
        slot(name).drop()


@st.dialog("Report", on_dismiss=_forget_jobs)
def _report_dialog(analysed: AnalysedRun, source: Record | RunScript | Open, file_name: str) -> None:
    st.markdown(_ABOUT)
    replays = run_replays(analysed, source, _finish)
    for warning in replays.warnings:
        st.warning(escape(warning))
    html = partial(report_html, analysed, replays)
    st.download_button("Download", html, file_name, "text/html", on_click="ignore", type="primary")


def _finish(spec: Task[Result]) -> Result:
    name = f"report:{type(spec).__name__}"
    job: Job[Result] = slot(name).want(spec)
    show_progress(name, job, st.empty())
    return job.result()
