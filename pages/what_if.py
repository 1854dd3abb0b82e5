"""Which allocator, setting or order would have done better, and by how much?"""

import streamlit as st

from dashlab.analysis.findings import headline
from dashlab.ui.advice_view import current_report, full_advice
from dashlab.ui.comparison_view import comparison_view
from dashlab.ui.current import current_run
from dashlab.ui.header import page_header, side_by_side
from dashlab.ui.text import escape

explored = current_run()
with st.container(key="advice_status"):
    report = current_report(explored)
page_header(explored, report.verdict if report else headline(explored))

comparison, advice, two_runs = st.tabs(
    ["Side by side", "Advice", "Confirm a fix"], key="view", on_change="rerun", bind="query-params"
)
if comparison.open:
    with comparison:
        comparison_view(explored)
if advice.open and report:
    with advice:
        full_advice(report)
if two_runs.open:
    with two_runs:
        st.markdown("Pin the run or snapshot from before a change, then open the one from after it in the sidebar.")
        side_by_side(explored, lambda run, key, top_bytes: st.markdown(escape(headline(run))))
