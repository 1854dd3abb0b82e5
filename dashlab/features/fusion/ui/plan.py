"""The plan for one shape: its kernels, the one selected, and what fusion did and did not do."""

import streamlit as st

from dashlab.features.fusion.analysis import examples
from dashlab.features.fusion.analysis.difference import plans_of
from dashlab.features.fusion.analysis.folding import Row, fold, modules_at, repeated_layers
from dashlab.features.fusion.analysis.sentences import plan_sentence, plan_titles
from dashlab.features.fusion.charts.kernels import MOST_ROWS, kernel_graph
from dashlab.features.fusion.records.graphs import FusionReport
from dashlab.features.fusion.records.plans import Plan
from dashlab.features.fusion.ui.controls import Controls, capture, show_breaks, starting_point
from dashlab.features.fusion.ui.details import host_and_kernels, kernel_details, refusals_table, removed_table
from dashlab.records.specs import Record

_HEIGHT, _TALLEST_UNSCROLLED = 470, 640
_FOLDS = {"Fold repeated layers": None, "Fold nothing": 0} | {f"Fold modules at depth {d}": d for d in (1, 2, 3)}
_SELECTED, _OPENED = "fusion:selected", "fusion:opened"


def plan_view(run: Record) -> None:
    controls = Controls("plan", starting_point(run, "static"), examples.PLANS)
    shape = controls.shape("Shape", controls.start.run.stream.shapes()[0])
    mode = controls.mode(["static", "dynamic"])
    spec = controls.options().at(shape).in_mode(mode)
    if (report := capture("plan", spec)) is None:
        return
    controls.show_heading(plan_sentence(report), report)
    if report.graphs:
        if st.session_state.get("fusion:shown") != spec:
            st.session_state.update({"fusion:shown": spec, _SELECTED: None, _OPENED: set()})
        _graph_and_details(report)
    show_breaks(report)
    if report.graphs:
        _lists(report)


def _graph_and_details(report: FusionReport) -> None:
    session, plans = st.session_state, plans_of(report)
    picture, side = st.columns([13, 8])
    depth = _FOLDS[
        side.selectbox(
            "Folding",
            list(_FOLDS),
            key="fusion:folding",
            on_change=session[_OPENED].clear,
            label_visibility="collapsed",
            persist_state="session",
        )
    ]
    folded = repeated_layers(plans) if depth is None else modules_at(plans, depth) - {""}
    rows = fold(plans, folded - session[_OPENED])
    selected = session[_SELECTED] or _most_fused(plans, rows)

    def on_select() -> None:
        for point in session["fusion:plan"].selection.points:
            if "customdata" in point and point["customdata"][0] < len(rows):
                row = rows[point["customdata"][0]]
                session[_OPENED].update(row.folded[:1])
                session[_SELECTED] = row.plan, row.kernels[0]

    figure = kernel_graph(plans, rows, plan_titles(report.graphs), [selected] if selected else [])
    # A long plan scrolls in its own box, so that the selected kernel's details stay beside it.
    scrolls = figure.layout.height > _TALLEST_UNSCROLLED
    with picture.container(height=_HEIGHT if scrolls else "content", border=False):
        st.plotly_chart(
            figure,
            key="fusion:plan",
            on_select=on_select,
            selection_mode="points",
            config={"displayModeBar": False},
            alt="The model's operators, grouped into generated kernels and library calls",
        )
        if len(rows) > MOST_ROWS:
            st.caption(f"These are the first {MOST_ROWS} of {len(rows):,} rows. Fold modules to see the rest.")
    with side.container(height=_HEIGHT - 55, key="kernel_details", gap="xsmall"):
        if selected:
            kernel_details(plans[selected[0]], selected[1])
        hint = "Click a kernel to see it here, or a folded module to open it."
        if scrolls:
            hint += " The plan scrolls."
        st.caption(hint)


def _most_fused(plans: list[Plan], rows: list[Row]) -> tuple[int, int] | None:
    """Among the rows that are in sight."""
    places = [(row.plan, row.kernels[0]) for row in rows[:10] if not row.folded]
    return max(places, key=lambda place: len(plans[place[0]].kernels[place[1]].operators), default=None)


def _lists(report: FusionReport) -> None:
    plans, titles = plans_of(report), plan_titles(report.graphs)
    names = ["Removed intermediates", "Refusals", "Host code and kernels"]
    removed, refusals, code = st.tabs(names, key="fusion:lists", on_change="rerun")
    if removed.open:
        with removed:
            removed_table(plans, titles)
    if refusals.open:
        with refusals:
            refusals_table(plans, titles)
    if code.open:
        with code:
            host_and_kernels(report)
