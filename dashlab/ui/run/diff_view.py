"""What changed between two runs: the pinned one and the current one, or two ranks."""

from functools import partial

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.diff.changes import diff_of
from dashlab.analysis.diff.profile import peak_profile
from dashlab.analysis.diff.sentences import shown_changes
from dashlab.charts.changes import change_bars
from dashlab.documents.diffs import diff_html
from dashlab.records.diffs.changes import RunDiff
from dashlab.tables.changes import changes_table
from dashlab.ui.charts import show_wide_chart
from dashlab.ui.session.current import pinned_run
from dashlab.ui.tables import csv_button
from dashlab.ui.text import escape


def pinned_diff(analysed: AnalysedRun) -> RunDiff | None:
    """From the pinned run to this one."""
    if not (pinned := pinned_run(analysed)):
        return None
    return diff_of(peak_profile(pinned, "the pinned run"), peak_profile(analysed, "the current run"))


def pinned_view(diff: RunDiff) -> None:
    with st.container(border=True, key="what_changed", gap="xsmall"):
        st.markdown(f"**What changed since the pinned run.** {escape(diff.verdict)}")
        changes_view(diff, "pinned")
        st.download_button(
            "Save this comparison as a report",
            partial(diff_html, diff),
            "diff.html",
            "text/html",
            on_click="ignore",
            size="small",
        )


@st.fragment
def changes_view(diff: RunDiff, key: str) -> None:
    if groups := shown_changes(diff):
        kinds = list(groups)
        label = "Change at the peak, by"
        by = (
            st.segmented_control(label, kinds, default=kinds[0], required=True, size="small", key=f"{key}:by:{kinds}")
            or kinds[0]
        )
        show_wide_chart(
            change_bars(groups[by]), f"{key}:changes", f"The change in requested bytes at the peak, by {by}"
        )
        frame, units = changes_table(groups[by], by)
        csv_button(frame, f"{key} changes by {by}", units)
    if diff.warnings:
        st.caption(escape(" ".join(diff.warnings)))
