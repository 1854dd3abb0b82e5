"""How do live, wasted and reserved memory move as shapes change?"""

import streamlit as st

from dashlab.analysis.explored import Explored
from dashlab.analysis.findings import driver_sentence, headline, resident_sentence
from dashlab.charts.timeline import ratios, resident_memory, stacked_memory
from dashlab.ui.current import current_run
from dashlab.ui.header import page_header, show_chart, side_by_side
from dashlab.ui.tables import misses_table
from dashlab.ui.text import escape, explain
from dashlab.ui.time_controls import time_controls

RESIDENT_ADVICE = """\
- **Memory that `malloc_trim` gives back** is no leak: glibc keeps freed memory for reuse.
- **Growth with each new shape** comes from oneDNN's kernel caches. Switch off *Kernel caches* under *Model and mode*
  to test that. In your own job, set both `ONEDNN_PRIMITIVE_CACHE_CAPACITY=0` and `LRU_CACHE_CAPACITY=1`, or use fewer
  distinct shapes.
- **Growth of live tensors** means that your code keeps them.
"""


@st.fragment
def over_time(explored: Explored) -> None:
    sample = time_controls(explored, help_text=explain("requested", "rounding", "stranded", "releasable", "event"))

    def charts(run: Explored, key: str, top_bytes: int) -> None:
        samples = sample(run)
        show_chart(
            stacked_memory(run, samples, 350, top_bytes), f"stacked:{key}", "The parts of reserved memory over time"
        )
        st.markdown("**Overhead and fragmentation**", help=explain("overhead", "fragmentation"))
        show_chart(
            ratios(run, samples), f"ratios:{key}", "Overhead, fragmentation and the largest free block over time"
        )

    side_by_side(explored, charts)


def driver_calls(run: Explored, key: str, top_bytes: int) -> None:
    st.markdown(escape(driver_sentence(run)), help=explain("driver calls", "segment"))
    if run.misses:
        misses_table(run, run.misses)


def process_memory(run: Explored, key: str, top_bytes: int) -> None:
    if run.run.resident and run.run.resident.after_step_bytes:
        st.markdown(escape(resident_sentence(run.run)))
        st.badge("Measured in the recording process", color="green")
        show_chart(resident_memory(run), f"resident:{key}", "Resident memory and live tensors after each step")
    else:
        st.caption("Resident memory is measured in runs on the CPU only.")


explored = current_run()
page_header(explored, headline(explored))

labels = ["Over time", "Driver calls", "Process memory"]
timeline, driver, process = st.tabs(labels, key="view", on_change="rerun", bind="query-params")
if timeline.open:
    with timeline:
        over_time(explored)
if driver.open:
    with driver:
        side_by_side(explored, driver_calls, with_metrics=False)
if process.open:
    with process:
        side_by_side(explored, process_memory, with_metrics=False)
        st.markdown(RESIDENT_ADVICE)
