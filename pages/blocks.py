"""What is in memory at this moment, where, and who put it there?"""

from functools import partial
from typing import Any

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.answers.tree import TreeKind, holder_tree
from dashlab.analysis.captions import moment_sentence
from dashlab.analysis.findings import peak_sentence, peak_title, stranded_sentence
from dashlab.analysis.owners import GROUPINGS, find_pins, holding, shares
from dashlab.analysis.search import search
from dashlab.charts.block_map import block_map
from dashlab.charts.icicle import icicle
from dashlab.charts.shares import share_bars
from dashlab.features.report.ui import report_button
from dashlab.ui.charts import show_chart, show_wide_chart
from dashlab.ui.links.kept import kept
from dashlab.ui.run import moment_view
from dashlab.ui.run.any_step import with_chosen_step
from dashlab.ui.run.comparison import compared_runs, peak_scale
from dashlab.ui.run.header import page_header, side_by_side
from dashlab.ui.run.whole_run import run_view
from dashlab.ui.session.current import current_run, pinned_run
from dashlab.ui.tables import matches_table, pins_table
from dashlab.ui.text import escape, explain

VIEW = "view"
MAP_TAB = "At one moment"
TREES: dict[str, TreeKind] = {"module tree": "module", "call stack": "stack"}


def map_view(analysed: AnalysedRun) -> None:
    scale = peak_scale(compared_runs(analysed)) if pinned_run(analysed) else None

    def peak_map(run: AnalysedRun, key: str) -> None:
        figure = block_map(run, run.state(run.peak_moment), height=moment_view.MAP_HEIGHT, scale=scale)
        show_chart(figure, f"peak_map:{key}", "Blocks at the peak")
        sentence = moment_sentence(run, run.peak_moment)
        st.markdown(f"At the peak: {sentence}" if run.has_history else sentence)

    with st.container():
        if scale:
            side_by_side(analysed, peak_map, with_metrics=False)
    moment_view.moment_view(analysed, scale)


def tree_view(analysed: AnalysedRun, key: str, by: TreeKind, with_libraries: bool) -> None:
    if by == "module" and not any(analysed.trace.module.values):
        st.info(
            "This run has no names of modules. PyTorch's snapshots do not record them. Choose the call stack instead."
        )
        return
    rows = holding(analysed.trace, analysed.state(analysed.peak_moment))
    figure = icicle(holder_tree(analysed.trace, rows, by, with_libraries))
    show_chart(figure, f"tree:{key}", f"Requested bytes at the peak, as a tree by {by}")


@st.fragment
def peak_view(analysed: AnalysedRun) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        options = [*GROUPINGS, *TREES]
        by: Any = st.segmented_control(
            "Group by", options, default="source line", required=True, size="small", **kept("group_by")
        )
        with_libraries = TREES.get(by) == "stack" and st.toggle("Libraries' frames", **kept("library_frames"))
    if by in TREES:
        side_by_side(analysed, partial(tree_view, by=TREES[by], with_libraries=with_libraries), with_metrics=False)
        st.caption("Each column divides the one before it. Click a box to open it, and the bar above to go back.")
        return

    groups = {
        run.serial: shares(run.trace, holding(run.trace, run.state(run.peak_moment)), by or "category")
        for run in compared_runs(analysed)
    }

    def bars(run: AnalysedRun, key: str) -> None:
        figure = share_bars(groups[run.serial], among=list(groups.values()))
        show_wide_chart(figure, f"shares:{key}", "Requested bytes at the peak, by owner")

    side_by_side(analysed, bars, with_metrics=False)


def opens_in_map(key: str, places: list[tuple[int, int]]) -> dict[str, Any]:
    """Makes a table's rows lead to a moment and a block."""

    def on_select() -> None:
        for index in st.session_state[key].selection.rows:
            moment_view.show(*places[index])
            st.session_state[VIEW] = MAP_TAB

    return {"key": key, "on_select": on_select, "selection_mode": "single-row"}


def search_view(analysed: AnalysedRun) -> None:
    words = "Words from a file, function, line, operator, module or phase"
    query = st.text_input("Search", placeholder=words, label_visibility="collapsed", **kept("query"))
    if matches := search(analysed.trace, query, analysed.peak_moment):
        st.caption("Allocations that match, by the user's line. Tick a line to see its largest block on the map.")
        places = [(int(analysed.trace.birth[match.largest_row]), match.largest_row) for match in matches]
        matches_table(analysed, matches, **opens_in_map("matches", places))
    else:
        st.caption("No allocation matches.")


def pins_view(analysed: AnalysedRun) -> None:
    st.markdown(escape(stranded_sentence(analysed)), help=explain("stranded", "segment"))
    moments = {
        "the worst moment": analysed.worst_moment,
        "the peak": analysed.peak_moment,
        "the end": analysed.trace.events,
    }
    at = analysed.has_history and st.segmented_control(
        "At", list(moments), default="the worst moment", required=True, size="small", **kept("pins_at")
    )
    state = analysed.state(moments[at or "the peak"])
    pins = find_pins(analysed.run, state)

    if pins:
        st.caption("The segments that strand the most. Tick one to see it on the map.")
        pins_table(analysed, pins, **opens_in_map("pins", [(state.moment, pin.row) for pin in pins]))
    else:
        st.caption("At this moment no live block strands any memory.")


@st.fragment
def views(analysed: AnalysedRun) -> None:
    labels = [MAP_TAB, "Whole run", peak_title(analysed), "Stranded segments", "Search stacks"]
    at_a_moment, whole_run, peak, stranded, stacks = st.tabs(labels, key=VIEW, on_change="rerun", bind="query-params")
    if at_a_moment.open:
        with at_a_moment:
            map_view(analysed)
    if whole_run.open:
        with whole_run:
            run_view(analysed)
    if peak.open:
        with peak:
            peak_view(analysed)
    if stranded.open:
        with stranded:
            pins_view(analysed)
    if stacks.open:
        with stacks:
            search_view(analysed)


analysed = current_run()
page_header(analysed, peak_sentence(analysed), report_button)
views(with_chosen_step(analysed))
