"""Kernel choice by size: what a rule of thumb and torch pick, and on request which algorithm really wins."""

from typing import Any

import pandas as pd
import streamlit as st

from dashlab.features.convolutions import analysis as choice
from dashlab.features.convolutions import records
from dashlab.features.convolutions.charts import choice_map, time_lines, workspace_lines
from dashlab.features.convolutions.records import ConvolutionReport, Grid, PlanConvolutions, TimeConvolutions
from dashlab.records.errors import InputError
from dashlab.records.sizes import GIB, MIB, format_size
from dashlab.ui.charts import show_chart, show_wide_chart
from dashlab.ui.links.kept import kept
from dashlab.ui.session.device import device_control
from dashlab.ui.session.timing_request import is_cached, timing_button
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.tables import show_table, size_columns
from dashlab.ui.text import escape, for_page, headline_markdown

_SLOT = "convolutions"
_SIZES, _FILTERS = (32, 48, 64, 96, 128, 224, 256, 384, 512, 768, 1024), (1, 3, 5, 7, 11, 15, 31)
_WORKSPACES = (64 * MIB, 256 * MIB, GIB, 4 * GIB, None)


def convolution_view() -> None:
    sentence, bar = st.empty(), st.container(horizontal=True, vertical_alignment="center", gap="xsmall")
    try:
        with bar:
            badges = st.empty()
            grid = _settings()
    except InputError as error:
        st.error(for_page(error))
        return
    spec = TimeConvolutions(grid)
    with bar:
        slow = "Runs each one for real and checks it against conv2d, which takes a minute or two. The result is cached."
        asked = timing_button(_SLOT, spec, "Time the convolutions", slow)
    status, body = st.container(key="convolution_status"), st.empty()

    def show(report: ConvolutionReport, timed: bool) -> None:
        sentence.markdown(headline_markdown(choice.convolution_sentence(report)), anchors=False)
        with badges.container(horizontal=True, gap="xsmall"):
            _badges(report, grid)
        with body.container():
            show_wide_chart(
                choice_map(report.races, timed), f"choices:{timed}", "The convolution for each size and filter"
            )
            _details(report, timed)

    with status:
        if not is_cached(spec):  # or it would flash by on every rerun
            planned = wait_for("convolution_plan", PlanConvolutions(grid))
            if planned:
                show(planned, timed=False)
        if asked and (measured := wait_for(_SLOT, spec)):
            show(measured, timed=True)


def _state(name: str) -> dict[str, Any]:
    return kept(f"convolutions:{name}")


def _settings() -> Grid:
    usual = Grid()
    with st.popover("Settings", icon=":material/tune:"):
        sizes = st.pills("Image sizes", _SIZES, selection_mode="multi", default=usual.sizes, **_state("sizes"))
        filters = st.pills("Filter sizes", _FILTERS, selection_mode="multi", default=usual.filters, **_state("filters"))
        with st.container(horizontal=True):
            batch = st.number_input("Batch", 1, records.MOST_BATCH, usual.batch, **_state("batch"))
            channels = st.number_input("Channels", 1, records.MOST_CHANNELS, usual.channels, **_state("channels"))
        limit = st.selectbox(
            "Skip what needs more workspace than",
            range(len(_WORKSPACES)),
            _WORKSPACES.index(usual.max_workspace_bytes),
            format_func=lambda index: format_size(size) if (size := _WORKSPACES[index]) else "is free",
            **_state("workspace"),
        )
        once = "Winograd and FFT transform the filters. Inference can do that once, and training cannot."
        keep = st.toggle("Keep the transformed filters", help=once, **_state("keep"))
        device = device_control()
    return Grid(
        sizes=sorted(sizes),
        filters=sorted(filters),
        batch=batch,
        channels=channels,
        device=device,
        keep_filters=keep,
        max_workspace_bytes=_WORKSPACES[limit],
    )


def _badges(report: ConvolutionReport, grid: Grid) -> None:
    if times := [entry.time for result in report.races for entry in result.entries if entry.time]:
        st.badge(f"Times and workspace {report.provenance}", color="green", help=escape(times[0].device))
    else:
        st.badge("Computed, not timed", color="blue", help="The back end is torch's own answer for each size.")
    st.badge(f"Batch {grid.batch}, {grid.channels} channels, float32", color="gray")


def _details(report: ConvolutionReport, timed: bool) -> None:
    caption = f"**The rule of thumb:** {choice.RULE} {choice.BACKENDS}"
    if timed:
        caption = (
            "Each cell gives the fastest of the four (\\* if another is as fast), the rule's pick with how many times "
            f"as long it takes, and torch's own back end. {choice.CAVEAT} {caption}"
        )
    st.caption(caption)
    filters = sorted({result.filter for result in report.races})
    shown = st.segmented_control(
        "Filter",
        filters,
        default=filters[0],
        required=True,
        format_func="{0}×{0}".format,
        **_state(f"shown:{filters}:{timed}"),
    )
    results = [result for result in report.races if result.filter == shown]
    *left, right = st.columns(1 + timed)
    for column in left:
        with column:
            show_chart(time_lines(results), "convolution_times", "Each algorithm's time against the image's size")
    with right:
        show_chart(
            workspace_lines(results, timed),
            f"workspaces:{timed}",
            "Each algorithm's workspace against the image's size",
        )
    if skips := choice.skips(report):
        st.markdown(f"**{'Skipped' if timed else 'To be skipped'}**" + "".join(f"\n- {escape(text)}" for text in skips))
    if timed:
        with st.expander("Every measurement"):
            _table(report)


def _table(report: ConvolutionReport) -> None:
    table = pd.DataFrame(
        {
            "Image": result.size,
            "Filter": result.filter,
            "Multiply-adds": result.operations,
            "Algorithm": choice.TITLES[entry.algorithm],
            "Time (quartiles)": str(entry.time),
            "Workspace": (entry.workspace_bytes or 0) / MIB,
            "Error": entry.error,
        }
        for result in report.races
        for entry in result.entries
        if entry.time
    )
    columns = size_columns({"Workspace": "The most held at once, beyond the input, the weights and the output"}) | {
        "Multiply-adds": st.column_config.NumberColumn(format="%,d"),
        "Error": st.column_config.NumberColumn(format="%.1e", help="The largest difference ÷ conv2d's largest value"),
    }
    show_table(table, "convolution algorithms", column_config=columns)
