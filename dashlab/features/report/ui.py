"""The button that writes a report of the run shown, with its progress."""

import time
from functools import partial

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.features.report.content.page import report_html
from dashlab.features.report.content.replays import run_replays
from dashlab.jobs.job import Job
from dashlab.records.tasks import Result, Task
from dashlab.ui.session.current import shown_source
from dashlab.ui.session.waiting import show_progress, slot
from dashlab.ui.text import stored_for_page

_ABOUT = (
    "Findings, charts and advice in one HTML file that opens anywhere, to attach to a bug report. It quotes file "
    "names and lines of your code."
)
# Streamlit starts a download only on a click. The number makes each script a new one, which the browser runs.
_CLICK_DOWNLOAD = """<script>// {}
setTimeout(function click(tries = 50) {{
    const button = document.querySelector(".st-key-report_download button");
    if (button) button.click(); else if (tries) setTimeout(click, 100, tries - 1);
}}, 100);
</script>"""


@st.fragment
def report_button(analysed: AnalysedRun, file_name: str) -> None:
    if not st.button("As a report", help=_ABOUT):
        return
    replays = run_replays(analysed, shown_source(), _finish)
    for warning in replays.warnings:
        st.warning(stored_for_page(warning))
    html = partial(report_html, analysed, replays)
    st.download_button(
        "Download it again", html, file_name, "text/html", key="report_download", on_click="ignore", type="tertiary"
    )
    st.html(_CLICK_DOWNLOAD.format(time.time_ns()), unsafe_allow_javascript=True)


def _finish(spec: Task[Result]) -> Result:
    name = f"report:{type(spec).__name__}"
    slot(name).drop()  # which forgets an earlier Cancel
    job: Job[Result] = slot(name).want(spec)
    show_progress(name, job, st.empty())
    return job.result()
