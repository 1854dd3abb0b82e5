"""What am I looking at, and what are the three things worth knowing about it?"""

import streamlit as st

from dashlab.analysis.explored import Explored
from dashlab.analysis.findings import findings, headline
from dashlab.analysis.series import overview
from dashlab.charts.block_map import block_map
from dashlab.charts.timeline import stacked_memory
from dashlab.ui.current import current_run, run_label
from dashlab.ui.header import page_header, show_chart, side_by_side
from dashlab.ui.text import escape, explain


def picture(run: Explored, key: str, top_bytes: int) -> None:
    if run.trace.events:
        figure = stacked_memory(run, overview(run), height=300, top_bytes=top_bytes)
        show_chart(figure, f"overview:{key}", "Requested, stranded and releasable memory over the run")
    else:
        show_chart(block_map(run, run.state(0), height=300), f"overview:{key}", "Segments and their blocks")


explored = current_run()
page_header(explored, headline(explored))
side_by_side(explored, picture)

for column, finding in zip(st.columns(3, border=True), findings(explored), strict=True):
    column.markdown(f"**{finding.title}**  \n{escape(finding.text)}")
    column.page_link(
        f"pages/{finding.route}.py",
        label="Show me",
        icon=":material/arrow_forward:",
        query_params={"view": finding.view},
    )

st.caption(
    f"This is {escape(run_label(explored))}. In the sidebar, drag a range, switch the order from rising to falling, or "
    "try `expandable_segments:True` under Allocator. Pin the run first to compare.",
    help=explain("requested", "rounding", "stranded", "releasable"),
)
