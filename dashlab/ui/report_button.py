"""The button that writes a report of the run shown."""

import streamlit as st

from dashlab.analysis.explored import Explored
from dashlab.jobs.runner import Job
from dashlab.records.specs import Spec
from dashlab.reports.page import report_html
from dashlab.reports.replays import run_replays
from dashlab.ui.current import shown_source
from dashlab.ui.text import TERMS
from dashlab.ui.waiting import runner

_HELP = (
    "Findings, charts and advice in one HTML file that opens anywhere, to attach to a bug report. It quotes file "
    "names and lines of your code."
)


def report_button(explored: Explored, file_name: str) -> None:
    source = shown_source()  # now, because the report is written on a click, in a thread with no session

    def write() -> bytes:
        return report_html(explored, run_replays(explored, source, _finish), TERMS)

    st.download_button("As a report", write, file_name, "text/html", help=_HELP, on_click="ignore")


def _finish(spec: Spec) -> Job:
    job = runner().submit(spec)
    job.finished.wait()
    runner().release(job)
    return job
