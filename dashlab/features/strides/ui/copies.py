"""The current model's copies, kept storages, lost formats and operators, at one shape or two."""

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from dashlab.features.strides.analysis import copy_sentences as words
from dashlab.features.strides.analysis.sentences import describe_layout, kind_of
from dashlab.features.strides.charts.layout_costs import findings_chart
from dashlab.features.strides.records.chains import Layout
from dashlab.features.strides.records.copies import FindCopies, LayoutFinding, OperatorCall, Survey
from dashlab.features.strides.ui.chain_controls import open_in_playground
from dashlab.records.errors import InputError
from dashlab.records.sizes import MIB
from dashlab.ui.charts import show_wide_chart
from dashlab.ui.links.kept import kept
from dashlab.ui.session.current import current_model
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.tables import show_table, size_columns
from dashlab.ui.text import escape, for_page, headline_markdown, stored_for_page

# By the field of a survey: the list's name, what its bytes are, and what to say when it is empty.
_LISTS = {
    "copies": ("Copies", "Copied", "No tensor is copied to change its layout."),
    "kept_alive": ("Kept alive by small views", "Idle", "No small view keeps a large storage alive."),
    "channels_last_lost": ("channels_last lost", "Result", "No operator turns channels_last into the default layout."),
}
_OPERATORS = "operators"


def copies_view(headline: DeltaGenerator) -> None:
    spec = _controls()
    report = wait_for("copies", spec) if spec else None
    if spec is None or report is None:
        return
    headline.markdown(headline_markdown(words.copies_sentence(report)), anchors=False)
    with headline.container(horizontal=True, gap="xsmall"):
        origin = "Bytes are those that torch copied in one step, added up over the layers."
        st.badge(f"Copies {report.provenance}", color="blue" if spec.run.predict else "green", help=origin)
        st.badge(escape(words.name_shape(report.at)), color="gray")
        st.badge("training" if spec.run.train else "inference", color="gray")
    surveys = list(filter(None, [report.at, report.against]))
    for number, survey in enumerate(surveys):
        if survey.error:
            st.error(escape(words.failure_text(survey)))
        if failed := survey.failed_view:
            label = "Open the failing view in the playground"
            st.button(label, key=f"failed_view:{number}", on_click=open_in_playground, args=[failed.chain])
    pairs = {
        name: words.pair_up(getattr(report.at, name), getattr(report.against, name) if report.against else [])
        for name in _LISTS
    }
    labels = {name: f"{_LISTS[name][0]} ({len(pairs[name])})" for name in _LISTS}
    labels[_OPERATORS] = f"Every operator ({report.at.operator_count:,})"
    shown = st.segmented_control(
        "List",
        labels,
        default="copies",
        format_func=labels.__getitem__,
        required=True,
        label_visibility="collapsed",
        **kept("findings"),
    )
    if shown == _OPERATORS:
        _operator_tables(surveys)
    elif pairs[shown]:
        names = [words.name_shape(report.at), *([words.difference(report)] if report.against else [])]
        show_wide_chart(findings_chart(pairs[shown], names), "findings_chart", f"{_LISTS[shown][0]}, the largest first")
        _findings_table(pairs[shown], _LISTS[shown][1], names)
    else:
        st.info(_LISTS[shown][2])
    for warning in report.warnings:
        st.caption(stored_for_page(warning))


def _controls() -> FindCopies | None:
    run = current_model()
    # Sizes belong to one model's dimensions.
    with st.container(horizontal=True, vertical_alignment="bottom"):
        hint = "Such as batch=2, seq=64. The others keep the sizes of the sidebar's largest shape."
        at = st.text_input(
            "At", placeholder="the largest shape", help=hint, width=210, **kept(f"copies_at:{run.model}")
        )
        against = st.text_input(
            "Against",
            placeholder="the first dimension at 1",
            help=hint,
            width=210,
            **kept(f"copies_against:{run.model}"),
        )
        compare = st.toggle("Compare", True, **kept("copies_compare"))
        convert = "Converts the weights and the image inputs, to find the operators that convert them back."
        channels_last = st.toggle("Run in channels_last", help=convert, **kept("copies_format"))
    try:
        return FindCopies(run, words.parse_shape(at), words.parse_shape(against) if compare else None, channels_last)
    except InputError as error:
        st.error(for_page(error))
        return None


def _operator_label(call: LayoutFinding | OperatorCall) -> str:
    name = words.operator_name(call)
    return f"{name} (backward)" if call.phase == "backward" else name


def _findings_table(pairs: list[words.Pair], quantity: str, names: list[str]) -> None:
    columns = [quantity, *(f"At {name}" for name in names[1:])]
    table = pd.DataFrame(
        dict(zip(columns, (size / MIB, other / MIB), strict=False))
        | {
            "Operator": _operator_label(found),
            "Source line": words.file_and_line(found),
            "Layout made by": words.name_place(found.made_by) if found.made_by else "an input or a weight",
            "Calls": found.count,
            "Code": found.code,
            "Why": found.reason,
            "Tensor": describe_layout(found.layout),
            "First in": found.module,
        }
        for found, size, other in pairs
    )

    def open_row() -> None:
        selection = st.session_state.findings_table.selection
        for row in [*selection.rows, *(cell[0] for cell in selection.cells)][:1]:
            open_in_playground(pairs[row].finding.chain)

    st.markdown(
        f"**{escape(words.name_place(pairs[0].finding))}:** {escape(pairs[0].finding.reason)} "
        ":gray[Click a row to open it in the playground.]"
    )
    show_table(
        table,
        "hidden copies",
        column_config=size_columns(dict.fromkeys(columns), decimals=3),
        key="findings_table",
        on_select=open_row,
        selection_mode=["single-row", "single-cell"],
    )


def _operator_tables(surveys: list[Survey]) -> None:
    def described(layout: Layout) -> str:
        text = describe_layout(layout)
        return text if layout.contiguous else f"{text} ({kind_of(layout)})"

    for number, survey in enumerate(surveys, 1):
        heading = f"**At {escape(words.name_shape(survey))}**"
        if len(survey.operators) < survey.operator_count:
            heading += f", the first {len(survey.operators):,}"
        st.markdown(heading)
        table = pd.DataFrame(
            {
                "Operator": _operator_label(call),
                "Source line": words.file_and_line(call),
                "Copied": call.copied_bytes / MIB or None,
                "Inputs": "; ".join(map(described, call.inputs)),
                "Outputs": "; ".join(map(described, call.outputs)),
                "Module": call.module,
            }
            for call in survey.operators
        )
        columns = size_columns({"Copied": None}, decimals=3) | {"Inputs": {"width": 330}, "Outputs": {"width": 330}}
        show_table(table, f"operators {number}", column_config=columns, placeholder="")
