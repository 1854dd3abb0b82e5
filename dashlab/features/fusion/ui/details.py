"""One kernel in full, the tables of a plan, and the code of a graph."""

from itertools import groupby
from typing import Any

import pandas as pd
import streamlit as st

from dashlab.features.fusion.analysis.guards import substitute
from dashlab.features.fusion.analysis.readings import ABSORBED, LIBRARY_CALLS, loops_text, operator_names, read_refusal
from dashlab.features.fusion.analysis.sentences import serves
from dashlab.features.fusion.records.graphs import FusionReport
from dashlab.features.fusion.records.plans import Operator, Plan
from dashlab.records.plurals import count_of
from dashlab.records.sizes import KIB, format_size
from dashlab.ui.tables import show_table, size_columns
from dashlab.ui.text import escape

_ESTIMATE = (
    "Computed: Inductor's own estimate of the memory traffic at this shape, which ignores the processor's caches."
)
_LINES_SHOWN = 12


def _source(operator: Operator) -> str:
    return f"{operator.file.rpartition('/')[2]}:{operator.line}" if operator.line else "no source line"


def _language(code: str) -> str:
    return "python" if "@triton" in code else "cpp"


def kernel_details(plan: Plan, index: int) -> None:
    kernel = plan.kernels[index]
    kind = "Generated kernel" if kernel.kind == "generated" else "Library call"
    heading = f"**{kind} {index + 1}**"
    if kernel.module:
        heading += f" in {escape(kernel.module)}"
    st.markdown(heading)
    with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
        traffic = f"Reads {format_size(kernel.read_bytes)}, writes {format_size(kernel.written_bytes)}"
        st.markdown(traffic, help=_ESTIMATE, width="content")
        if st.button("Its code", icon=":material/code:", size="small"):
            _code_dialog(plan, index)
    operators = [plan.operators[number] for number in kernel.operators]
    lines = []
    for (source, code), on_line in groupby(operators, lambda operator: (_source(operator), operator.code)):
        names = escape(", ".join(operator.name for operator in on_line))
        line = f"- **{names}** at {escape(source)}"
        if code:
            line += f"  \n  :small[:gray[{escape(code)}]]"
        lines.append(line)
    st.markdown("\n".join(lines[-_LINES_SHOWN:]))
    if kernel.kind == "library":
        st.markdown(f"It calls {escape(kernel.function)}.")
        st.caption(LIBRARY_CALLS)
    else:
        st.caption(escape(f"Made of {loops_text(kernel)}."))
    for refusal in plan.refusals:
        if index in (refusal.first, refusal.second):
            other = refusal.first + refusal.second - index
            reason = f"Inductor says “{escape(refusal.reason)}”." if refusal.reason else "Inductor logged no reason."
            text = f"**Not fused with {other + 1}.** {reason}"
            if reading := read_refusal(plan, refusal):
                text += f" *Our reading:* {escape(reading)}"
            st.markdown(text)


@st.dialog("Generated code", width="large")
def _code_dialog(plan: Plan, index: int) -> None:
    kernel = plan.kernels[index]
    st.caption("The host code calls:")
    st.code(kernel.call or kernel.function, wrap_lines=True)
    if code := plan.kernel_code.get(kernel.function):
        sharing = [str(i + 1) for i, other in enumerate(plan.kernels) if other.function == kernel.function]
        if len(sharing) > 1:
            st.caption(f"Kernels {', '.join(sharing)} are all in this function. Sharing a function is not fusion.")
        st.code(code, _language(code), line_numbers=True)


def _table(rows: list[dict[str, object]], name: str, **options: Any) -> None:
    table = pd.DataFrame(rows).replace("", None).dropna(axis="columns", how="all")
    show_table(table, name, placeholder="", **options)


def removed_table(plans: list[Plan], titles: list[str]) -> None:
    rows: list[dict[str, object]] = []
    for plan, title in zip(plans, titles, strict=True):
        inside: dict[int, list[str]] = {}
        for number, kernel in enumerate(plan.kernels, 1):
            for index in kernel.operators:
                inside.setdefault(index, []).append(str(number))
        fused = [(o, f"inside kernel {', '.join(inside[i])}") for i, o in enumerate(plan.operators) if not o.stored]
        rows += [
            {
                "Operator": operator.name,
                "Result": operator.result,
                "Size": operator.result_bytes / KIB,
                "Where it went": where,
                "Part": title,
                "Module": operator.module,
                "Source line": f"{_source(operator)}  {operator.code}",
            }
            for operator, where in fused + [(operator, "rewritten away") for operator in plan.absorbed]
        ]
    if not rows:
        st.markdown("Fusion removed no intermediate: every operator's result is written to memory.")
        return
    caption = (
        "Eager code writes each of these to memory. Here they stay inside a kernel, and one that several kernels "
        "need is computed again in each."
    )
    if any(plan.absorbed for plan in plans):
        caption += f" {ABSORBED}"
    st.caption(caption)
    _table(rows, "removed intermediates", column_config=size_columns({"Size": "Computed from its shape"}, 1, "KiB"))


def refusals_table(plans: list[Plan], titles: list[str]) -> None:
    def name(plan: Plan, index: int) -> str:
        return f"{index + 1}: {' + '.join(operator_names(plan, plan.kernels[index])[-3:])}"

    rows: list[dict[str, object]] = [
        {
            "Part": title,
            "First": name(plan, refusal.first),
            "Second": name(plan, refusal.second),
            "Inductor's reason": refusal.reason or "none logged",
            "Our reading": read_refusal(plan, refusal),
        }
        for plan, title in zip(plans, titles, strict=True)
        for refusal in plan.refusals
    ]
    st.caption(f"Only neighbours that stayed apart are listed. {LIBRARY_CALLS}")
    if rows:
        wide = {"Our reading": st.column_config.TextColumn(width="large")}
        _table(rows, "refusals", row_height=60, column_config=wide)
    else:
        st.markdown("No two neighbouring generated kernels were refused.")


def host_and_kernels(report: FusionReport) -> None:
    places = [(number, plan) for number, graph in enumerate(report.graphs) for plan in graph.plans]
    names = [f"Graph {number + 1}, {plan.part}" for number, plan in places]
    # The first graph with symbols is the one that has the most to show.
    first = next((i for i, (number, _) in enumerate(places) if report.graphs[number].symbols), 0)
    name = st.selectbox("Graph", names, first, width=320, label_visibility="collapsed") if names[1:] else names[0]
    number, plan = places[names.index(name)]
    graph, steps = report.graphs[number], sum(number in step.graphs for step in report.steps)
    host, kernels = st.columns(2)
    with host:
        st.markdown("**On the host, at every step**")
        st.caption("Guards check the shape. Python then sizes buffers and calls kernels.")
        named = {symbol: formula for symbol, formula in graph.symbols.items() if formula.isidentifier()}
        renamed = "".join(f"# torch's {symbol} is shown as {name}\n" for symbol, name in named.items())
        guards = f"# Checked first: {serves(graph)}\n{renamed}"
        st.code(guards + substitute(plan.host_code, named), height=420)
    with kernels:
        functions = count_of(len(plan.kernel_code), "generated function")
        st.markdown(f"**{functions}, made once and used at {count_of(steps, 'step')}**")
        if not plan.kernel_code:
            st.caption("This graph needs no generated code.")
            return
        passed = "Sizes are arguments (`ks0`, `ks1`), so one code serves many shapes."
        code_of = plan.kernel_code
        st.caption(
            passed if any("ks0" in code for code in code_of.values()) else "The sizes are constants in the code."
        )
        function = st.selectbox("Function", list(code_of), label_visibility="collapsed")
        st.code(code_of[function], _language(code_of[function]), height=364)
