"""Which allocator, setting or order would have done better, and by how much?"""

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import headline
from dashlab.features.diagnosis.analysis.comparing import fix_verdict
from dashlab.features.diagnosis.ui.advice import current_report, full_advice
from dashlab.features.diagnosis.ui.comparison import chosen_capacity, comparison_controls, comparison_view
from dashlab.features.report.ui import report_button
from dashlab.records.errors import InputError
from dashlab.ui.run.diff_view import pinned_diff, pinned_view
from dashlab.ui.run.header import page_header, side_by_side
from dashlab.ui.session.current import current_run, pinned_run
from dashlab.ui.text import escape, for_page


def confirm_a_fix(analysed: AnalysedRun) -> None:
    if pinned := pinned_run(analysed):
        helped, text = fix_verdict(pinned, analysed)
        with st.container(key="fix_verdict"):
            {True: st.success, False: st.error, None: st.info}[helped](escape(text))
    elif st.session_state.get("pinned"):
        st.markdown("This run is pinned. Now open the one from after the change, or change a setting, in the sidebar.")
    else:
        st.markdown("Pin the run or snapshot from before a change, then open the one from after it in the sidebar.")
    side_by_side(analysed, lambda run, key: st.markdown(escape(headline(run))))
    if diff := pinned_diff(analysed):
        pinned_view(diff)


analysed = current_run()
status, heading = st.container(key="advice_status"), st.container(gap="xsmall")
comparison, advice, two_runs = st.tabs(
    ["Side by side", "Advice", "Confirm a fix"], key="view", on_change="rerun", bind="query-params"
)

# The controls come first, though they stand under the heading, because the heading is about the capacity chosen.
choice, find_capacity, refused = analysed.run.own_choice, None, False
if not two_runs.open:
    with comparison if comparison.open else advice:
        try:
            with st.container(horizontal=True, vertical_alignment="bottom"):
                choice = chosen_capacity(analysed)
                find_capacity = comparison.open and comparison_controls(analysed)
        except InputError as error:
            st.error(for_page(error))
            refused = True
with status:
    report = current_report(choice)
with heading:
    page_header(analysed, report.verdict if report else headline(analysed), report_button)

if comparison.open and not refused:
    with comparison:
        comparison_view(analysed, choice, bool(find_capacity))
if advice.open and report and not refused:
    with advice:
        full_advice(report)
if two_runs.open:
    with two_runs:
        confirm_a_fix(analysed)
