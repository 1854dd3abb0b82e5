"""The peaks of a folder's ranks, and how the one that failed or stands out differs from the others."""

from functools import partial

import streamlit as st

from dashlab.analysis.diff.sentences import diff_title
from dashlab.charts.changes import rank_bars
from dashlab.documents.diffs import ranks_html
from dashlab.records.diffs.ranks import RankReport
from dashlab.ui.charts import show_chart
from dashlab.ui.run.diff_view import changes_view
from dashlab.ui.text import escape, headline_markdown, stored_for_page


def ranks_view(report: RankReport) -> None:
    with st.container(key="ranks", gap="xsmall"):
        st.markdown(headline_markdown(report.verdict), anchors=False)
        if report.diff:
            st.caption(escape(report.diff.after.provenance))
        for warning in report.warnings:
            st.warning(stored_for_page(warning))
        show_chart(rank_bars(report, height=200), "rank_peaks", "The requested and reserved peak of each rank")
        if (diff := report.diff) and report.reason != "alike":
            st.markdown(f"**{escape(diff_title(diff))}.** {escape(diff.verdict)}")
            changes_view(diff, "ranks")
        html = partial(ranks_html, report, "All ranks")
        st.download_button(
            "Save the ranks as a report", html, "ranks.html", "text/html", on_click="ignore", size="small"
        )
        st.caption("Below, and on the other pages, is the rank that is chosen in the sidebar.")
