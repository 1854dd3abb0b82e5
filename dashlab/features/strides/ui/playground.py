"""The playground: one link of a chain as a picture, every link in a table, and why a view fails."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from dashlab.features.strides.analysis import sentences
from dashlab.features.strides.charts.storage_map import stride_map
from dashlab.features.strides.formats.chain import parse_sizes
from dashlab.features.strides.records.chains import Chain, ChainReport, RunChain
from dashlab.features.strides.ui.chain_controls import chain_controls, set_chain
from dashlab.records.errors import InputError
from dashlab.records.sizes import format_size
from dashlab.ui.charts import show_wide_chart
from dashlab.ui.links.kept import kept
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.tables import csv_button
from dashlab.ui.text import escape, for_page, headline_markdown

_LINKED_HOVER = (
    "<style>.js-plotly-plot .linked { stroke: rgb(220,38,56) !important; stroke-width: 4px !important; "
    "stroke-opacity: 1 !important; }</style>"
    f"<script>{Path(__file__).with_name('linked_hover.js').read_text(encoding='utf-8')}</script>"
)
_PROVENANCE_HELP = {
    True: "torch ran this chain on a real tensor. Overlap and the share of the storage are computed from its strides.",
    False: "Too large to make here, so torch ran it on tensors that have shapes, strides and storages but no data.",
}


def link_hovers() -> None:
    """Once on any page that shows a stride map, under a key that starts with `stride_map`."""
    st.html(_LINKED_HOVER, unsafe_allow_javascript=True)


def chosen_link() -> tuple[Chain, ChainReport, int] | None:
    """Draws the controls, runs the chain, and lets the user pick a link. One past the last is the one that failed."""
    with st.container():
        chain = chain_controls()
    if chain is None:
        return None
    report = wait_for("chain", RunChain(chain, _window_start()))
    if report is None:
        return None
    labels = []
    for link in report.links:
        label = escape(link.text)
        if link.copied:
            label += f" :orange[{'computes' if link.computed else 'copies'} {format_size(link.copied_bytes)}]"
        labels.append(label)
    if report.failure:
        labels.append(f"{escape(report.failure.text)} :red[fails]")
    # Streamlit tells options apart by their labels, and a chain can have the same link twice.
    labels = [f":gray[{number}] {label}" if number else label for number, label in enumerate(labels)]
    if st.session_state.setdefault("chain_picked_for", chain) != chain:
        st.session_state.update(chain_picked_for=chain, chain_link=len(labels) - 1)
    number = st.pills(
        "Link",
        range(len(labels)),
        default=len(labels) - 1,
        format_func=labels.__getitem__,
        required=True,
        label_visibility="collapsed",
        **kept("chain_link"),
    )
    return chain, report, number or 0


def _window_start() -> tuple[int, ...]:
    """Its control is drawn after the chain has run, so a link's value is not yet in the state."""
    try:
        return parse_sizes(st.session_state.get("chain_window", st.query_params.get("chain_window")) or "0", "index")
    except InputError as error:
        st.toast(for_page(error))
        return (0,)


def playground(headline: DeltaGenerator) -> None:
    if (chosen := chosen_link()) is None:
        headline.markdown("#### This chain cannot be run.", anchors=False)
        return
    chain, report, number = chosen
    failed = number == len(report.links)
    link = report.links[number - failed]
    sentence = sentences.failure_sentence(report) if failed else sentences.link_sentence(report, number)
    headline.markdown(headline_markdown(sentence), anchors=False)
    with headline.container(horizontal=True, gap="xsmall"):
        real = link.window.held is not None
        origin = report.provenance[0].upper() + report.provenance[1:]
        st.badge(origin, color="green" if real else "blue", help=_PROVENANCE_HELP[real])
        st.badge(f"{format_size(report.copied_bytes)} copied in all", color="orange" if report.copied_bytes else "gray")
        st.badge(f"x is {chain.dtype}, {chain.memory_format}", color="gray")

    with st.container(key="chain_explanation", gap="xsmall"):
        facts = sentences.link_facts(link)
        shown = [f"{name} **{facts[name]}**" for name in ("Shape", "Strides", "Offset")] + [facts["Layout"]]
        formula = escape(sentences.address_formula(link.layout))
        summary = " &nbsp;·&nbsp; ".join([*shown, formula])
        st.markdown(f"Its input: {summary}" if failed else summary)
        if failed and report.failure and report.failure.unmergeable:
            reasons = " ".join(sentences.merge_reasons(link.layout, report.failure.unmergeable))
            st.markdown(f":red[{reasons}]", help=f"torch says: {escape(report.failure.message)}")
        _size_effects(report, number)
        if failed:
            _fixes(chain, report)
    show_wide_chart(
        stride_map(link, report.links[0].layout.elements), "stride_map", "The tensor's grid above its storage"
    )
    with st.container(key="chain_details"):
        for note in sentences.link_notes(link):
            st.markdown(escape(note))
        if link.window.counts != link.layout.shape and link.layout.elements:
            hint = "The first index to draw. Fewer numbers than dimensions apply to the last ones."
            example = ", ".join(str(size // 2) for size in link.layout.shape)
            st.text_input("Move the window to", placeholder=example, help=hint, width=240, **kept("chain_window"))
    _link_table(report)
    link_hovers()


def _size_effects(report: ChainReport, number: int) -> None:
    """A failure at another size is shown whichever link is chosen."""
    effects = [effect for effect in report.size_effects if effect.link == number or effect.outcome == "fails"]
    if not effects:
        return
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.markdown(escape(sentences.effects_sentence(report, effects)))
        for effect in effects[:3]:
            label = f"Try {sentences.format_sizes(effect.chain.size)}"
            st.button(label, key=f"try_size:{effect.dimension}", on_click=set_chain, args=[effect.chain], size="small")


def _fixes(chain: Chain, report: ChainReport) -> None:
    """A line each, so that they and the picture share the first screen."""
    for number, fix in enumerate(report.failure.fixes if report.failure else ()):
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False):
            fixed, code = replace(chain, expression=fix.expression), f"`{fix.expression}`"
            st.button("Apply", key=f"fix:{number}", help=code, on_click=set_chain, args=[fixed], size="small")
            st.markdown(f"**{escape(fix.change)}:** {sentences.fix_cost(fix)}.", width="stretch")


def _link_table(report: ChainReport) -> None:
    """In Markdown, which paints much sooner than a data frame."""
    rows = [{"Link": link.text} | sentences.link_facts(link) for link in report.links]
    cells = [list((row | {"Link": escape(row["Link"])}).values()) for row in rows]
    lines = [list(rows[0]), ["---"] * len(rows[0]), *cells]
    with st.container(gap=None):
        st.markdown("\n".join(f"| {' | '.join(line)} |" for line in lines))
        csv_button(pd.DataFrame(rows), "links", {})
