"""The verdict, where the memory goes, what to change, and every change that was predicted."""

from functools import partial

import streamlit as st

from dashlab.analysis.caveats.assumptions import grouped_assumptions
from dashlab.features.plan.analysis import sentences
from dashlab.features.plan.charts import need_bars
from dashlab.features.plan.content import plan_html
from dashlab.features.plan.records import Edit, JobPlan, PlanOption
from dashlab.features.plan.ui.applying import Planned, apply, planned
from dashlab.features.plan.ui.table import options_table
from dashlab.records.models.info import ModelInfo
from dashlab.records.specs import Record
from dashlab.ui.charts import show_chart
from dashlab.ui.session.parts import wait_for_part
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.text import escape, for_page, headline_markdown, stored_for_page


def plan_view(model: Record) -> None:
    shown = planned(model)
    if not (info := wait_for("ranges", shown.job.run.description)):
        return
    top = st.container(key="plan_top", gap="xsmall")
    with st.container(key="plan_progress"):
        plan, is_finished = wait_for_part("plan", shown.job)
    if plan is None:
        return
    applied = next((option for option in plan.options if option.edit == shown.applied), None)
    with top:
        _verdict(plan, applied)
        if applied or plan.recommended or plan.fits or is_finished:
            _advice(plan, applied, shown, info)
    options_table(plan, shown.applied, lambda edit: apply(shown, edit, info))
    _notes(plan, applied, is_finished)
    if is_finished:
        html = partial(plan_html, plan)
        st.download_button("Save the plan as a report", html, "plan.html", "text/html", on_click="ignore", size="small")


def _verdict(plan: JobPlan, applied: PlanOption | None) -> None:
    headline = sentences.applied_sentence(plan, applied) if applied else plan.verdict
    st.markdown(headline_markdown(headline), anchors=False)
    with st.container(horizontal=True, gap="xsmall"):
        st.badge(escape(", ".join(plan.traits)), color="gray", help="This is the job before any of the changes below.")
        left_out = "The CUDA context, cuDNN's workspaces and some kernels' scratch space are left out."
        st.badge(sentences.prediction_phrase(plan), color="orange", help=left_out)
        st.badge("Placement replayed", color="blue")
    bars = {"before" if applied else "as it is": plan.categories}
    if option := applied or plan.recommended:
        bars["applied" if applied else "recommended"] = option.categories
    show_chart(need_bars(bars, plan.capacity_bytes, plan.target), "plan_bar", "What the job needs, by category")


def _advice(plan: JobPlan, applied: PlanOption | None, shown: Planned, info: ModelInfo) -> None:
    option = applied or plan.recommended
    with st.container(border=True, key="advice", horizontal=True, vertical_alignment="center"):
        if option:
            title = "Applied" if applied else "Recommended"
            text = f"**{title}: {escape(option.change)}.** {escape(sentences.outcome_sentence(plan, option))}"
        else:
            text = escape(sentences.recommendation_sentence(plan))
        st.markdown(text, width="stretch")
        edit = option.edit if option else Edit()
        if option:
            _lines_to_paste(option)
        if option and not applied:
            st.button("Apply it", type="primary", on_click=apply, args=[shown, edit, info])
        elif st.button(
            "See its blocks", type="primary" if applied else "secondary", on_click=apply, args=[shown, edit, info]
        ):
            st.switch_page("pages/blocks.py")


def _lines_to_paste(option: PlanOption) -> None:
    ways = {"With a Trainer": option.trainer_lines, "In a plain loop": option.loop_lines}
    with st.popover("Lines to paste"):
        for title, lines in ways.items():
            if lines:
                st.markdown(f"**{title}**")
                st.code("\n".join(lines), language="python")


def _notes(plan: JobPlan, applied: PlanOption | None, is_finished: bool) -> None:
    if cards := sentences.cards_sentence(plan):
        st.markdown(escape(cards), help=", ".join(plan.cards or ()) or None)
    option = applied or plan.recommended
    for warning in plan.warnings:
        st.warning(stored_for_page(warning))
    if assumptions := grouped_assumptions([*plan.assumptions, *(option.warnings if option else ())]):
        st.markdown("**Assumed**\n" + "".join(f"\n- {stored_for_page(sentence)}" for sentence in assumptions))
    if is_finished and plan.not_tried:
        reasons = "".join(f"\n- {escape(each.change)}. {for_page(each.reason)}" for each in plan.not_tried)
        st.markdown(f"**Not tried**\n{reasons}")
