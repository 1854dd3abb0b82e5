"""The whole shape stream under torch.compile: which graph served each step, and why there had to be another."""

import pandas as pd
import streamlit as st

from dashlab.features.fusion.analysis import examples, sentences
from dashlab.features.fusion.analysis.readings import read_failure
from dashlab.features.fusion.charts.graphs import coverage_map, served_steps
from dashlab.features.fusion.records.graphs import FusionReport, Guard
from dashlab.features.fusion.ui.controls import Controls, capture, show_breaks, starting_point
from dashlab.features.fusion.ui.details import host_and_kernels
from dashlab.records.shapes import format_shape
from dashlab.records.specs import Record
from dashlab.ui.charts import show_chart
from dashlab.ui.tables import show_table
from dashlab.ui.text import escape

_COVERAGE = (
    "Computed from each graph's guards, up to a little past the stream's largest size, or a limit near it. A graph "
    "whose guards cannot be put in your dimensions shows only the steps that it served."
)
_RECOMPILES_LISTED = 30


def stream_view(run: Record) -> None:
    controls = Controls("stream", starting_point(run, "auto"), examples.STREAMS)
    mode = controls.mode(["static", "dynamic", "auto"])
    if (report := capture("stream", controls.options(with_limit=True).in_mode(mode))) is None:
        return
    controls.show_heading(sentences.stream_sentence(report), report)
    if len(report.steps) == 1:
        st.info("This stream has one step. To see recompiles, give a dimension a range in the sidebar.")
    steps, *shapes = st.columns(2 if report.coverage else 1)
    with steps:
        st.markdown("**Which graph served each step**")
        show_chart(served_steps(report), "fusion:steps", "The graph that served each step")
    if report.coverage:
        with shapes[0]:
            st.markdown("**Which shapes each graph covers**", help=_COVERAGE)
            show_chart(coverage_map(report, report.coverage), "fusion:coverage", "The shapes that each graph covers")
    _recompiles(report)
    show_breaks(report)
    if report.graphs:
        _graphs_table(report)
        host_and_kernels(report)


def _recompiles(report: FusionReport) -> None:
    def line(step: int, outcome: str, failed: list[Guard]) -> str:
        shape = report.steps[step].shape
        text = f"- **Step {step + 1}** ({escape(format_shape(shape))}) {outcome}."
        for guard in failed[:1]:
            text += f" Failed guard: **{escape(sentences.readable(guard.condition))}**"
            if guard.source:
                text += f" :gray[\\({escape(guard.source.replace(': ', ', ', 1))}\\)]"
            text += f". {escape(read_failure(guard, shape))} {escape(sentences.other_failures(failed))}"
        return text

    again = [(number, graph) for number, graph in enumerate(report.graphs, 1) if graph.failed_guards]
    lines = [
        line(graph.step, f"compiled graph {number} {escape(sentences.resumed_at(graph))}".strip(), graph.failed_guards)
        for number, graph in again[:_RECOMPILES_LISTED]
    ]
    if len(again) > len(lines):
        lines.append(f"- The table has the other {len(again) - len(lines):,}.")
    if hit := report.limit_hit:
        outcome = f":red[reached the limit of {hit.limit}]: from here on, new shapes run eagerly with no error"
        lines.append(line(hit.step, outcome, hit.failed_guards))
    if lines:
        st.markdown("\n".join(lines))


def _graphs_table(report: FusionReport) -> None:
    table = pd.DataFrame(
        {
            "Graph": index + 1,
            "Function": graph.function,
            "First step": graph.step + 1,
            "Steps": sum(index in step.graphs for step in report.steps),
            "Serves": sentences.serves(graph),
            "Plan": sentences.kernel_counts(graph.plans),
            "Where its limits come from": "; ".join(sentences.guard_origins(graph)),
            "Guards that failed, in torch's words": "; ".join(guard.torch_text for guard in graph.failed_guards),
        }
        for index, graph in enumerate(report.graphs)
    )
    show_table(table.loc[:, (table != "").any()], "graphs")
