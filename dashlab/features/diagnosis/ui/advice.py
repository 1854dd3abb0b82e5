"""What to change: the ranked advice, the figures of a failure, and whether anything leaks."""

import streamlit as st

from dashlab.analysis.holders import NEED_TITLE, by_line, categories_listing, listing
from dashlab.features.diagnosis.analysis.comparing import fresh_start_sentence
from dashlab.features.diagnosis.analysis.remedies import FIT_PURPOSE, PLAN_PURPOSE
from dashlab.features.diagnosis.analysis.verdict import gain, is_small_saving, price
from dashlab.features.diagnosis.content import growing_lines
from dashlab.features.diagnosis.records.advice import Advice, Advise, Report
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import format_size
from dashlab.records.specs import Record
from dashlab.ui.session.current import shown_source
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.tables import show_table, size_columns
from dashlab.ui.text import escape, not_said_in, stored_for_page


def current_report(choice: AllocatorChoice) -> Report | None:
    return wait_for("advice", Advise(shown_source(), choice))


def brief_advice(report: Report, headline: str) -> None:
    """For a page that has that headline, and lists the holders itself."""
    if report.growth.lines:
        st.markdown(f":orange-badge[Growing] {escape(report.growth.text)}")
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False):
        best = report.advice[0] if report.advice else None
        if best and not report.failure and is_small_saving(best, report.baseline.peak_reserved_bytes):
            best = None
        cost = f" The change takes {price(best)}." if best else ""
        notes = [best.caveat, fresh_start_sentence(report.baseline, report.fresh_start)] if best else []
        st.markdown(
            f"**What to change.** {escape(not_said_in(headline, report.verdict + cost))}",
            help="\n\n".join(filter(None, notes)) or None,
            width="stretch",
        )
        st.page_link(
            "pages/what_if.py", label="All options", icon=":material/arrow_forward:", query_params={"view": "Advice"}
        )
    if best:
        _paste(best)
    elif report.remedies:
        st.markdown("".join(f"\n- {escape(remedy)}" for remedy in report.remedies[:2]))
    if report.failure:
        st.markdown(f"**The failure.** {escape(report.failure_text)}")
    if report.failure and (isinstance(shown_source(), Record) or not best):
        _link_to_plan()


def full_advice(report: Report) -> None:
    _failure(report)
    for rank, advice in enumerate(report.advice, 1):
        with st.container(border=True, gap="xsmall"):
            result = f"{format_size(advice.peak_reserved_bytes)} reserved: {gain(advice)}, with {price(advice)}."
            st.markdown(f"**{rank}\\. {escape(advice.change)}.** {result}", help=advice.caveat or None)
            _paste(advice)
    if report.changes_tried:
        how = f"Each of {report.changes_tried} changes was replayed alone; the best of each kind is listed if it helps."
        baseline = fresh_start_sentence(report.baseline, report.fresh_start) if report.advice else ""
        st.caption(f"{how} {baseline}")
    if report.remedies:
        listed = "".join(f"\n- {escape(remedy)}" for remedy in report.remedies)
        st.markdown(f"**To ask for less** (not tested by replay)\n{listed}")
    if report.failure and isinstance(shown_source(), Record):
        _link_to_plan()
    elif report.plan_command:
        st.markdown(f"{PLAN_PURPOSE}:")
        st.code(report.plan_command, language="bash")
    if report.fit_command:
        st.markdown(f"{FIT_PURPOSE}:")
        st.code(report.fit_command, language="bash")
    st.markdown(f"**Leak or cache?** {stored_for_page(report.growth.text)}")
    if report.growth.lines:
        frame, units = growing_lines(report.growth)
        show_table(frame, "growing lines", column_config=size_columns(dict.fromkeys(units), decimals=3))


def _link_to_plan() -> None:
    label = "Plan what LoRA, quantized weights, checkpointing or smaller batches would save"
    st.page_link("pages/plan.py", label=label, icon=":material/arrow_forward:")


def _failure(report: Report) -> None:
    if report.failure:
        text = f"**The failure.** {escape(report.failure_text)}"
        if report.need:
            text += f"  \n**{NEED_TITLE}:** {escape(categories_listing(report.need))}."
        elif holders := by_line(report.holders)[:3]:
            text += f"  \n**Held then.** {escape(listing(holders))}."
        st.markdown(text)


def _paste(advice: Advice) -> None:
    st.code(advice.paste, language="python" if advice.alloc_conf is None else "bash")
