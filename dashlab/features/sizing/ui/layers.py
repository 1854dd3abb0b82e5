"""Each layer's output shape as a formula, worked out as the sliders move."""

import pandas as pd
import streamlit as st

from dashlab.features.sizing.analysis.jobs import shapes_job, trials_job
from dashlab.features.sizing.analysis.layers import broken_conditions, size_layers
from dashlab.features.sizing.analysis.sentences import (
    format_range,
    parameters_sentence,
    reasons_not_run,
    trial_outcome,
    trials_sentence,
)
from dashlab.features.sizing.charts import layer_bars
from dashlab.features.sizing.records import ShapeReport
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import MIB
from dashlab.records.specs import Record
from dashlab.records.trace import Shape
from dashlab.ui.charts import show_chart
from dashlab.ui.links.kept import kept
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.tables import show_table, size_columns
from dashlab.ui.text import escape, for_page, headline_markdown


def layers_view(run: Record) -> None:
    """Draws the formulas, and only then waits for the trials, whose place is above them."""
    if not (report := wait_for("layers", shapes_job(run))):
        return
    headline = st.empty()
    headline.markdown(headline_markdown(parameters_sentence(report)), anchors=False)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        method = "one forward pass over symbolic sizes" if report.has_formulas else "one forward pass"
        how = f"From {method}, at {escape(format_shape(report.traced_at))}." if report.traced_at else f"From {method}."
        st.badge(
            f"Shapes {report.provenance}", color="orange" if report.provenance == "predicted" else "green", help=how
        )
        badges = st.container(horizontal=True, gap="xsmall")
        st.page_link("pages/blocks.py", label="See its memory", icon=":material/arrow_forward:")
    outcomes = st.container()
    for warning in report.warnings:
        st.warning(for_page(warning))
    _at_a_shape(report, run.model)
    with outcomes:
        if not (trials := wait_for("trials", trials_job(run, report.ranges))):
            return
        for error in dict.fromkeys(trial.error for trial in trials if trial.error):
            st.error(for_page(error))
        for reason in reasons_not_run(trials):
            st.caption(escape(reason))
    headline.markdown(
        headline_markdown(" ".join([parameters_sentence(report), trials_sentence(trials)])), anchors=False
    )
    facts = ([trial.which, format_shape(trial.shape), trial_outcome(trial), trial.provenance] for trial in trials)
    tried = (f"- {escape(', '.join(filter(None, each)))}" for each in facts)
    fails = any(trial.error for trial in trials)
    badges.badge("The shapes that were tried", color="red" if fails else "gray", help="\n".join(tried))


@st.fragment
def _at_a_shape(report: ShapeReport, model: str) -> None:
    controls, picture = st.columns([4, 5], gap="medium")
    with controls, st.container(horizontal=True, gap="medium"):
        shape = _sliders(report, model)
    layers = size_layers(report, shape)
    with picture:
        show_chart(layer_bars(layers), "layers", "The bytes of each layer's output")
    if report.has_formulas:
        _where_formulas_hold(report, shape)
    table = pd.DataFrame(
        {
            "Layer": layer.name,
            "Type": layer.type,
            "Output shape": f"[{', '.join(layer.shape)}]",
            "At this shape": None if sizes is None else str(sizes),
            "Output": None if sizes is None else output_bytes / MIB,
            "Parameters": layer.parameters,
            "Calls": layer.calls,
        }
        for layer, sizes, output_bytes in layers
    )
    columns = size_columns({"Output": "Of its first output tensor, which may be a view"})
    columns["Parameters"] = st.column_config.NumberColumn(format="%,d", help="Without those of its children")
    show_table(table, "layers", column_config=columns, placeholder="")


def _where_formulas_hold(report: ShapeReport, shape: Shape) -> None:
    if broken := broken_conditions(report, shape):
        st.warning(
            f"The formulas hold where {escape(' and '.join(broken))}. At this shape the model may fail, or "
            "its layers may have other sizes. Set the shape in the sidebar to trace it there."
        )
    elif report.conditions:
        st.caption(f"The formulas hold where {escape(' and '.join(report.conditions))}.")


def _sliders(report: ShapeReport, model: str) -> Shape:
    shape = dict(report.traced_at)
    for name, size in report.traced_at.items():
        low, high = report.ranges[name]
        top = min(high or 2**31, max(32, 8 * size))
        label = f"{escape(name)}: {format_range((low, high))}"
        if low < top and report.has_formulas:
            key = f"layers:{model}:{name}:{size}"
            shape[name] = st.slider(label, min(low, size), max(top, size), size, width=180, **kept(key))
        else:
            st.markdown(f"**{escape(name)}** is {size:,}")
    return shape
