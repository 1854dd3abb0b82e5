"""What am I looking at, and what are the three things worth knowing about it?"""

import streamlit as st

from dashlab.analysis.caveats.assumptions import grouped_assumptions
from dashlab.analysis.failure import unmet_need
from dashlab.analysis.findings import findings, headline
from dashlab.analysis.holders import NEED_TITLE, by_line, categories_listing, holders_title, main_holders
from dashlab.analysis.series import overview
from dashlab.charts.timeline import stacked_memory
from dashlab.features.diagnosis.ui.advice import brief_advice, current_report
from dashlab.features.report.ui import report_button
from dashlab.features.sizing.ui.law import brief_law
from dashlab.features.start.ui.view import way_in
from dashlab.records.outcomes import Holder
from dashlab.records.sizes import format_size
from dashlab.records.specs import Record, RunScript
from dashlab.ui.run.comparison import compare_over_time
from dashlab.ui.run.diff_view import pinned_diff, pinned_view
from dashlab.ui.run.header import page_header
from dashlab.ui.run.ranks_view import ranks_view
from dashlab.ui.session.current import current_run, shown_source
from dashlab.ui.sidebar.ranks import chosen_ranks
from dashlab.ui.text import escape, explain, stored_for_page

WHAT_TO_TRY = {Record: "drag a range or switch the order", RunScript: "change its arguments or the card"}


def listed(title: str, holders: list[Holder]) -> str:
    return f"{title}\n" + "".join(f"\n- **{format_size(each.bytes)}** {escape(each.name)}" for each in holders)


way_in()
if ranks := chosen_ranks():
    ranks_view(ranks)
analysed = current_run()
page_header(analysed, answer := headline(analysed), report_button, lists_assumptions=False)
with st.container(gap="xsmall"):
    alt = "Requested, stranded and releasable memory over the run"
    compare_over_time(analysed, stacked_memory, overview, 290, "overview", alt)
    if diff := pinned_diff(analysed):
        pinned_view(diff)
advice_place = st.container(border=True, key="advice", gap="xsmall")
brief_law(analysed)

for column, finding in zip(st.columns(3, border=True), findings(analysed), strict=True):
    column.markdown(f"**{finding.title}**  \n{escape(finding.text)}")
    column.page_link(
        f"pages/{finding.route}.py",
        label="Show me",
        icon=":material/arrow_forward:",
        query_params={"view": finding.view},
    )

need = unmet_need(analysed)
holders = need or main_holders(analysed)
if lines := by_line(holders):
    with st.container(key="holders", gap="xsmall"):
        st.markdown(f"**{NEED_TITLE if need else holders_title(analysed)}:** {escape(categories_listing(holders))}.")
        groups = {"By source line": lines}
        if holders.library_lines and holders.library_lines != holders.lines:
            groups["By library line"] = holders.library_lines
        for column, (title, group) in zip(st.columns(len(groups)), groups.items(), strict=True):
            column.markdown(listed(title, group))
if assumptions := grouped_assumptions(analysed.run.assumptions):
    st.markdown("**Assumed**\n" + "".join(f"\n- {stored_for_page(sentence)}" for sentence in assumptions))

to_try = WHAT_TO_TRY.get(type(shown_source()), "replay it under other settings")
st.caption(
    f"This is {escape(analysed.run.source.title)}. Pin it, then {to_try} in the sidebar, to compare.",
    help=explain("requested", "rounding", "stranded", "releasable"),
)

# Last, though it stands near the top, so that the rest of the page need not wait for it.
with advice_place:
    if report := current_report(analysed.run.own_choice):
        brief_advice(report, answer)
