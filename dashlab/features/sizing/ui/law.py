"""A model's law, in words and as a curve for each dimension."""

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.caveats.assumptions import grouped_assumptions
from dashlab.analysis.terms.curves import Curve
from dashlab.analysis.terms.sentences import (
    curve_title,
    limit_sentence,
    path_sentences,
    stretch_sentences,
    sum_sentence,
    superlinear_sentences,
    term_text,
)
from dashlab.analysis.terms.sums import PeakSum, sum_for_run
from dashlab.features.sizing.analysis.reading import (
    ABOUT_STRETCHES,
    growth_sentences,
    law_phrase,
    peak_sentence,
    read_law,
)
from dashlab.features.sizing.charts import law_curve
from dashlab.jobs.law import law_job
from dashlab.records.cards import CARDS, parse_capacity
from dashlab.records.errors import InputError
from dashlab.records.sizes import format_size
from dashlab.records.specs import DEFAULT_TARGET, Record, Replay
from dashlab.ui.changes import changed_options, changes_badge
from dashlab.ui.charts import show_chart
from dashlab.ui.links.kept import kept
from dashlab.ui.session.current import shown_law, shown_source
from dashlab.ui.session.laws import LAW_SLOT, wait_for_law, working_out
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.sidebar.allocator import card_label
from dashlab.ui.sidebar.source import chosen_spec
from dashlab.ui.text import escape, for_page, headline_markdown, stored_for_page

LAW_TAB = "How memory grows"
_CURVES_IN_A_ROW = 2


def brief_law(analysed: AnalysedRun) -> None:
    """For the overview. Every model has the link, and the sentence comes once its law has been found."""
    if not isinstance(shown_source(), Record):
        return
    known = shown_law()
    if known and not known.outlines:
        return
    peak = None
    if known and known.outlines:
        with working_out(known.outlines):
            peak = sum_for_run(known.outlines, analysed.trace)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="law"):
        if peak:
            st.markdown(escape(" ".join([sum_sentence(peak), *superlinear_sentences(peak)[:1]])), width="stretch")
        st.page_link("pages/models.py", label=LAW_TAB, icon=":material/arrow_forward:", query_params={"view": LAW_TAB})


def law_view(run: Record) -> None:
    if not (info := wait_for("ranges", run.description)):
        return
    job = law_job(run, info)
    if not (known := wait_for_law(LAW_SLOT, job)):
        return
    if not known.outlines:
        st.info(f"This model has no formulas. {escape(known.why_none)}")
        return
    law = known.outlines.law
    with working_out(known.outlines):
        reading = read_law(known.outlines, run, job.spans)
    st.markdown(headline_markdown(peak_sentence(reading)), anchors=False)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.badge(
            escape(", ".join(law.model.mode_traits + law.model.assumed)), color="gray", help="As set in the sidebar."
        )
        st.badge(law_phrase(law, run.target), color="orange", help="The CUDA context is left out.")
        changes_badge(changed_options(run))
        st.space("stretch")
        try:
            capacity_bytes = _limit_control(run)
        except InputError as error:
            st.error(for_page(error))
            return
    st.markdown(escape(" ".join(growth_sentences(reading))))
    for start in range(0, len(reading.curves), _CURVES_IN_A_ROW):
        columns = st.columns(min(len(reading.curves), _CURVES_IN_A_ROW), gap="medium")
        for column, curve in zip(columns, reading.curves[start:], strict=False):
            with column:
                _show_curve(curve, reading.shape[curve.dimension], capacity_bytes)
    st.caption(f"{ABOUT_STRETCHES} *Will it fit?*, on the page Plan, finds the largest size that runs.")
    if reading.peak:
        _show_terms(reading.peak)
    if assumptions := grouped_assumptions(law.assumptions):
        st.markdown("**Assumed**\n" + "".join(f"\n- {stored_for_page(sentence)}" for sentence in assumptions))
    for warning in law.model.warnings:
        st.warning(for_page(warning))


def _limit_control(run: Record) -> int:
    spec, card = chosen_spec(), run.target or DEFAULT_TARGET
    in_sidebar = spec.choice.capacity_bytes if isinstance(spec, Replay) and isinstance(spec.of, Record) else None
    text = st.selectbox(
        "Limit",
        list(CARDS),
        index=None,
        format_func=card_label,
        placeholder=f"Limit: {format_size(in_sidebar) if in_sidebar else card_label(card)}",
        accept_new_options=True,
        label_visibility="collapsed",
        width=230,
        **kept("law:capacity"),
    )
    return parse_capacity(text or "") or in_sidebar or CARDS[card].capacity_bytes


def _show_curve(curve: Curve, own_size: int, capacity_bytes: int) -> None:
    st.markdown(f"**{escape(curve_title(curve))}**  \n{escape(limit_sentence(curve, capacity_bytes))}")
    if curve.sizes:
        alt = "The peak of the tensors by category, against one dimension"
        show_chart(law_curve(curve, own_size, capacity_bytes), f"law:{curve.dimension}", alt)
        st.markdown("".join(f"\n- {escape(sentence)}" for sentence in stretch_sentences(curve)))
    if paths := path_sentences(curve):
        st.caption(escape(" ".join(paths)))


def _show_terms(peak: PeakSum) -> None:
    items = []
    for term in peak.terms:
        if term.lines and term.factor_bytes > 0:
            items.append(f"- **{format_size(term.bytes)}**: {escape(term_text(term, peak.shape))}")
            items += [f"    - {format_size(line.bytes)} {escape(line.name)}" for line in term.lines]
    if items:
        st.markdown("\n".join(["**The lines that make each term, at your shape**", "", *items]))
