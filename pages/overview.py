"""What am I looking at, and what are the three things worth knowing about it?"""

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import findings, headline
from dashlab.analysis.holders import by_line, holders_title, main_holders
from dashlab.analysis.series import overview
from dashlab.charts.block_map import block_map
from dashlab.charts.timeline import stacked_memory
from dashlab.features.diagnosis.ui.advice import brief_advice, current_report
from dashlab.features.report.ui import report_button
from dashlab.records.sizes import format_size
from dashlab.records.specs import Record
from dashlab.ui.charts import show_chart
from dashlab.ui.run.header import page_header, side_by_side
from dashlab.ui.session.current import current_run, run_label, shown_source
from dashlab.ui.text import escape, explain


def picture(run: AnalysedRun, key: str, top_bytes: int) -> None:
    if run.has_history:
        figure = stacked_memory(run, overview(run), height=300, top_bytes=top_bytes)
        show_chart(figure, f"overview:{key}", "Requested, stranded and releasable memory over the run")
    else:
        show_chart(
            block_map(run, run.state(run.peak_moment), height=300), f"overview:{key}", "Segments and their blocks"
        )


analysed = current_run()
page_header(analysed, headline(analysed), report_button)
advice_place = st.container(border=True, key="advice", gap="xsmall")
side_by_side(analysed, picture)

for column, finding in zip(st.columns(3, border=True), findings(analysed), strict=True):
    column.markdown(f"**{finding.title}**  \n{escape(finding.text)}")
    column.page_link(
        f"pages/{finding.route}.py",
        label="Show me",
        icon=":material/arrow_forward:",
        query_params={"view": finding.view},
    )

if holders := by_line(main_holders(analysed)):
    listed = "".join(f"\n- **{format_size(holder.bytes)}** {escape(holder.name)}" for holder in holders)
    st.container(key="holders").markdown(f"**{holders_title(analysed)}**\n{listed}")

live = isinstance(shown_source(), Record)
to_try = "drag a range or switch the order" if live else "replay it under other settings"
st.caption(
    f"This is {escape(run_label(analysed))}. Pin it, then {to_try} in the sidebar, to compare.",
    help=explain("requested", "rounding", "stranded", "releasable"),
)

# Last, though it stands near the top, so that the rest of the page need not wait for it.
with advice_place:
    if report := current_report(analysed.placement.choice):
        brief_advice(report)
