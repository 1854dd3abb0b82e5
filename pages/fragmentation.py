"""How do live, wasted and reserved memory move as shapes change?"""

from functools import partial

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import driver_sentence, headline, kept_sentence
from dashlab.analysis.resident import resident_sentence
from dashlab.charts.timeline import ratios, resident_memory, stacked_memory
from dashlab.features.report.ui import report_button
from dashlab.ui.charts import show_chart
from dashlab.ui.run.comparison import Timeline, compare_over_time, compared_runs
from dashlab.ui.run.header import page_header, side_by_side
from dashlab.ui.run.time_controls import time_controls
from dashlab.ui.session.current import current_run
from dashlab.ui.tables import misses_table, steps_table
from dashlab.ui.text import escape, explain

RESIDENT_ADVICE = """\
- **Memory that `malloc_trim` gives back** is no leak: glibc keeps freed memory for reuse.
- **Growth with each new shape** comes from oneDNN's kernel caches. Use fewer distinct shapes, or set both
  `ONEDNN_PRIMITIVE_CACHE_CAPACITY=0` and `LRU_CACHE_CAPACITY=1`. For a model run here, *Kernel caches* in the sidebar
  tests that.
- **Growth of live tensors** means that your code keeps them.
"""


def over_time(analysed: AnalysedRun, chart: Timeline, terms: list[str]) -> None:
    sample = time_controls(analysed, help_text=explain(*terms, "event"))
    compare_over_time(analysed, chart, sample, 380, "timeline", f"{', '.join(terms)} over the run")
    if kept := kept_sentence(analysed.run):
        st.caption(f"{kept} Only those steps show events, fragmentation and free blocks.")


def steps(run: AnalysedRun, key: str) -> None:
    if run.trace.shapes:
        steps_table(run, "pinned steps" if key == "pinned" else "steps")
    else:
        st.caption("This run has no steps.")


def driver_calls(run: AnalysedRun, key: str) -> None:
    st.markdown(escape(driver_sentence(run)), help=explain("driver calls", "segment"))
    if run.misses:
        name = "pinned driver calls" if key == "pinned" else "driver calls"
        misses_table(run, run.misses, name)


def process_memory(run: AnalysedRun, key: str, among: list[AnalysedRun]) -> None:
    if run.run.resident and run.run.resident.after_step_bytes:
        st.markdown(escape(resident_sentence(run.run)))
        st.badge("Measured in the recording process", color="green")
        figure = resident_memory(run, among=among)
        show_chart(figure, f"resident:{key}", "Resident memory and live tensors after each step")
    else:
        st.caption("Resident memory is measured in runs on the CPU only.")


@st.fragment
def views(analysed: AnalysedRun) -> None:
    labels = ["Memory over time", "Steps", "Overhead and fragmentation", "Driver calls", "Process memory"]
    memory, by_step, shares, driver, process = st.tabs(labels, key="view", on_change="rerun", bind="query-params")
    if memory.open:
        with memory:
            over_time(analysed, stacked_memory, ["requested", "rounding", "stranded", "releasable"])
    if by_step.open:
        with by_step:
            side_by_side(analysed, steps, with_metrics=False)
    if shares.open:
        with shares:
            over_time(analysed, ratios, ["overhead", "fragmentation"])
    if driver.open:
        with driver:
            side_by_side(analysed, driver_calls, with_metrics=False)
    if process.open:
        with process:
            side_by_side(analysed, partial(process_memory, among=compared_runs(analysed)), with_metrics=False)
            st.markdown(RESIDENT_ADVICE)


analysed = current_run()
page_header(analysed, headline(analysed), report_button)
views(analysed)
