"""What to change: the ranked advice, the figures of a failure, and whether anything leaks."""

import pandas as pd
import streamlit as st

from dashlab.analysis.advice import price
from dashlab.analysis.explored import Explored
from dashlab.records.outcomes import Advice, Report
from dashlab.records.sizes import format_size
from dashlab.records.specs import Advise
from dashlab.ui.current import shown_source
from dashlab.ui.text import escape
from dashlab.ui.waiting import wait_for


def current_report(explored: Explored) -> Report | None:
    return wait_for("advice", Advise(shown_source(), explored.placement.choice), lambda job: job.read(Report))


def brief_advice(report: Report) -> None:
    if report.failure_text:
        st.markdown(escape(report.failure_text))
    if report.growth.kind == "leak":
        st.markdown(f":orange-badge[Growing] {escape(report.growth.text)}")
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        best = report.advice[0] if report.advice else None
        cost = f" It takes {price(best)}." if best else ""
        st.markdown(
            f"**What to change.** {escape(report.verdict)}{cost}",
            help=best.caveat or None if best else None,
            width="stretch",
        )
        st.page_link(
            "pages/what_if.py", label="All options", icon=":material/arrow_forward:", query_params={"view": "Advice"}
        )
    if best:
        _paste(best)


def full_advice(report: Report) -> None:
    if report.failure_text:
        st.markdown(f"**The failure.** {escape(report.failure_text)}")
    for rank, advice in enumerate(report.advice, 1):
        with st.container(border=True, gap="xsmall"):
            gain = "no failure" if report.baseline.ooms else f"{format_size(advice.saved_bytes)} less"
            result = f"{format_size(advice.peak_reserved_bytes)} reserved: {gain}, with {price(advice)}."
            st.markdown(f"**{rank}\\. {escape(advice.change)}.** {result}", help=advice.caveat or None)
            _paste(advice)
    st.caption(
        f"Each of {report.changes_tried} changes was replayed alone; the best of each kind is listed if it helps."
    )
    st.markdown(f"**Leak or cache?** {escape(report.growth.text)}")
    if report.growth.lines:
        table = pd.DataFrame(
            {
                "Source line": line.line,
                "Growth per step": format_size(line.bytes_per_step),
                "Live before the last step": f"{format_size(line.live_bytes)} in {line.live_blocks:,} blocks",
            }
            for line in report.growth.lines
        )
        st.dataframe(table, hide_index=True)


def _paste(advice: Advice) -> None:
    st.code(advice.paste, language="python" if advice.alloc_conf is None else "bash")
