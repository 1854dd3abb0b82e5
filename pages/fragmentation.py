"""How do live, wasted and reserved memory move as shapes change?"""

from collections.abc import Callable

import plotly.graph_objects as go
import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import driver_sentence, headline
from dashlab.analysis.resident import resident_sentence
from dashlab.analysis.series import Samples
from dashlab.charts.block_map import block_map
from dashlab.charts.timeline import ratios, resident_memory, stacked_memory
from dashlab.features.report.ui import report_button
from dashlab.ui.charts import show_chart
from dashlab.ui.run.header import page_header, side_by_side
from dashlab.ui.run.time_controls import time_controls
from dashlab.ui.session.current import current_run
from dashlab.ui.tables import misses_table
from dashlab.ui.text import escape, explain

RESIDENT_ADVICE = """\
- **Memory that `malloc_trim` gives back** is no leak: glibc keeps freed memory for reuse.
- **Growth with each new shape** comes from oneDNN's kernel caches. Use fewer distinct shapes, or set both
  `ONEDNN_PRIMITIVE_CACHE_CAPACITY=0` and `LRU_CACHE_CAPACITY=1`. For a model run here, *Kernel caches* in the sidebar
  tests that.
- **Growth of live tensors** means that your code keeps them.
"""


def over_time(
    analysed: AnalysedRun, chart: Callable[[AnalysedRun, Samples, int, int], go.Figure], terms: list[str]
) -> None:
    sample = time_controls(analysed, help_text=explain(*terms, "event"))

    def draw(run: AnalysedRun, key: str, top_bytes: int) -> None:
        if run.has_history:
            show_chart(chart(run, sample(run), 380, top_bytes), f"timeline:{key}", f"{', '.join(terms)} over the run")
        else:
            show_chart(block_map(run, run.state(run.peak_moment)), f"timeline:{key}", "Segments and their blocks")

    side_by_side(analysed, draw)


def driver_calls(run: AnalysedRun, key: str, top_bytes: int) -> None:
    st.markdown(escape(driver_sentence(run)), help=explain("driver calls", "segment"))
    if run.misses:
        name = "pinned driver calls" if key == "pinned" else "driver calls"
        misses_table(run, run.misses, name)


def process_memory(run: AnalysedRun, key: str, top_bytes: int) -> None:
    if run.run.resident and run.run.resident.after_step_bytes:
        st.markdown(escape(resident_sentence(run.run)))
        st.badge("Measured in the recording process", color="green")
        show_chart(resident_memory(run), f"resident:{key}", "Resident memory and live tensors after each step")
    else:
        st.caption("Resident memory is measured in runs on the CPU only.")


@st.fragment
def views(analysed: AnalysedRun) -> None:
    labels = ["Memory over time", "Overhead and fragmentation", "Driver calls", "Process memory"]
    memory, shares, driver, process = st.tabs(labels, key="view", on_change="rerun", bind="query-params")
    if memory.open:
        with memory:
            over_time(analysed, stacked_memory, ["requested", "rounding", "stranded", "releasable"])
    if shares.open:
        with shares:
            over_time(analysed, ratios, ["overhead", "fragmentation"])
    if driver.open:
        with driver:
            side_by_side(analysed, driver_calls, with_metrics=False)
    if process.open:
        with process:
            side_by_side(analysed, process_memory, with_metrics=False)
            st.markdown(RESIDENT_ADVICE)


analysed = current_run()
page_header(analysed, headline(analysed), report_button)
views(analysed)
