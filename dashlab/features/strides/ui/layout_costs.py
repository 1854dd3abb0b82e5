"""What the chosen link's layout costs: the walk, which is computed, and operators' times, which are measured."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from dashlab.features.strides.analysis.access import sized_for_timing
from dashlab.features.strides.analysis.cost_sentences import cost_sentence, traffic_sentence
from dashlab.features.strides.analysis.sentences import describe_layout
from dashlab.features.strides.charts.layout_costs import times_chart, walk_chart
from dashlab.features.strides.records.chains import TimeLayout
from dashlab.features.strides.ui.playground import chosen_link
from dashlab.ui.charts import show_chart, show_wide_chart
from dashlab.ui.links.kept import kept
from dashlab.ui.session.device import device_control
from dashlab.ui.session.waiting import slot, wait_for
from dashlab.ui.text import escape, headline_markdown, stored_for_page

_ENLARGE_HELP = (
    "On a small tensor only the cost of the call is measured. The larger one has its dimensions in the same order, "
    "with the same share of gaps or overlap."
)
_WALK_HELP = (
    "A GPU reads memory in 32-byte sectors, for a warp of 32 threads at a time; a CPU reads 64-byte cache lines. This "
    "is what a plain loop would touch. torch's own kernels often reorder their loops to follow the strides, which is "
    "why a bad walk need not be slow."
)


def layout_cost_view(headline: DeltaGenerator) -> None:
    if (chosen := chosen_link()) is None:
        headline.markdown("#### This chain cannot be run.", anchors=False)
        return
    _, report, number = chosen
    given = report.links[min(number, len(report.links) - 1)].layout
    if not given.elements:
        headline.markdown("#### The tensor is empty, so there is nothing to walk or to time.", anchors=False)
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        small = sized_for_timing(given, True) != sized_for_timing(given, False)
        enlarge = st.toggle("Enlarge it", True, help=_ENLARGE_HELP, disabled=not small, **kept("enlarge"))
        layout = sized_for_timing(given, enlarge)
        change = (
            "As it is"
            if layout.shape == given.shape
            else "Enlarged to"
            if layout.elements > given.elements
            else "Cut down to"
        )
        st.markdown(f"{change}: {describe_layout(layout)}")
        device = device_control()
        st.button("Measure again", icon=":material/refresh:", on_click=slot("layout_times").run_again, size="small")
    sentence, badges, measured = headline.empty(), headline.container(horizontal=True, gap="xsmall"), st.container()
    sentence.markdown("#### Timing this layout against a contiguous one.", anchors=False)
    badges.badge("Walk computed", color="blue", help=_WALK_HELP)
    st.markdown(traffic_sentence(layout), help=_WALK_HELP)
    show_chart(walk_chart(layout), "walk", "The byte that each step of a loop reads")
    with measured:
        times = wait_for("layout_times", TimeLayout(layout, device))
        if times is None:
            sentence.markdown("#### This layout has not been timed.", anchors=False)
            return
        sentence.markdown(headline_markdown(cost_sentence(times)), anchors=False)
        spread = (
            "The two layouts were timed in turn. Each bar is a median, and its whiskers hold the middle half "
            f"of the times. contiguous() takes {times.conversion}."
        )
        badges.badge(f"Times measured on {escape(times.conversion.device)}", color="green", help=spread)
        show_wide_chart(
            times_chart(times), "layout_times", "Each operator's time on this layout and on a contiguous one"
        )
        for warning in times.warnings:
            st.caption(stored_for_page(warning))
