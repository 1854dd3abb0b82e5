"""The whole run as address against time, with zoom and selection."""

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.charts.address_time import View, address_time, whole_run
from dashlab.ui.run.block_details import block_details
from dashlab.ui.session.current import is_new, serial_of

_VIEWS, _SELECTED = "zoomed_views", "selected_lifetime"
_POINTERS = ["Drag to zoom", "Click to select"]
session = st.session_state


@st.fragment
def run_view(analysed: AnalysedRun) -> None:
    if is_new(analysed, "whole run"):
        session.update({_VIEWS: [], _SELECTED: None})
    views: list[View] = session[_VIEWS]
    controls = st.container(horizontal=True, vertical_alignment="center", gap="xsmall")
    pointer = controls.segmented_control(
        "Pointer", _POINTERS, default=_POINTERS[0], required=True, label_visibility="collapsed", size="small"
    )
    figure = address_time(analysed, views[-1] if views else whole_run(analysed), zooming=pointer == _POINTERS[0])
    # A new key for each view, or the box that led to it would stay drawn.
    key = f"address_time:{serial_of(analysed)}:{views[-1:]}:{pointer}"

    def zoom_out() -> None:
        del views[-1:]

    def on_select() -> None:
        selection = session[key].selection
        if selection.box:
            (first, last), (bottom, top) = sorted(selection.box[0]["x"]), sorted(selection.box[0]["y"])
            if top > bottom:
                views.append(View(first, max(last, first + 1), bottom / figure.layout.meta, top / figure.layout.meta))
        elif selection.points and "customdata" in selection.points[0]:
            session[_SELECTED] = int(selection.points[0]["customdata"][0])

    with controls:
        st.button("Zoom out", icon=":material/zoom_out:", on_click=zoom_out, disabled=not views, size="small")
        st.button("Show the whole run", on_click=views.clear, disabled=not views, size="small")
        st.caption("Each rectangle is a block. Its width is the time for which it lives.")
    selected = session[_SELECTED]
    picture, *details = st.columns([1] if selected is None else [7, 3])
    picture.plotly_chart(
        figure,
        key=key,
        on_select=on_select,
        selection_mode=("points", "box"),
        config={"displayModeBar": False},
        alt="Every block of the run, by address and lifetime",
    )
    for column in details:
        with column:
            block_details(analysed, selected)
