"""The button that writes a report of the run shown."""

import time
from functools import partial

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.features.report.content.page import report_html
from dashlab.features.report.content.replays import run_replays
from dashlab.records.errors import DashlabError
from dashlab.records.tasks import Result, Task
from dashlab.ui.session.current import shown_source
from dashlab.ui.session.visitors import visitor
from dashlab.ui.session.waiting import runner

_HELP = (
    "Findings, charts and advice in one HTML file that opens anywhere, to attach to a bug report. It quotes file "
    "names and lines of your code."
)
_REPLAY_SECONDS = 120  # the browser gives up on a download after 180, and the charts take some of them


def report_button(analysed: AnalysedRun, file_name: str) -> None:
    # Now, because the report is written on a click, in a thread with no session.
    source, visitor_name = shown_source(), visitor().name

    def write() -> bytes:
        finish = partial(finish_by, deadline=time.monotonic() + _REPLAY_SECONDS, visitor_name=visitor_name)
        return report_html(analysed, run_replays(analysed, source, finish))

    st.download_button("As a report", write, file_name, "text/html", help=_HELP, on_click="ignore")


def finish_by(spec: Task[Result], deadline: float, visitor_name: str = "") -> Result:
    job = runner().submit(spec, visitor=visitor_name)
    in_time = job.finished.wait(max(0, deadline - time.monotonic()))
    runner().release(job)
    if not in_time:
        raise DashlabError("The replays took longer than a download can wait. The command dashlab report waits longer.")
    return job.result()
