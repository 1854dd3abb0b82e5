"""The whole shape stream under torch.compile: which graph served each step, and why there had to be another."""

import pandas as pd
import streamlit as st

from dashlab.analysis.fusion import examples
from dashlab.analysis.fusion.readings import read_failure
from dashlab.analysis.fusion.sentences import kernel_counts, readable, serves, stream_sentence
from dashlab.charts.graphs import coverage_map, served_steps
from dashlab.records.fusion import FusionReport, Guard
from dashlab.records.shapes import format_shape
from dashlab.records.specs import Record
from dashlab.ui.fusion.controls import Controls, capture, show_breaks, starting_point
from dashlab.ui.fusion.details import host_and_kernels
from dashlab.ui.header import show_chart
from dashlab.ui.text import escape

_COVERAGE = (
    "Computed from each graph's guards, up to a little past the largest size of the stream. A graph whose guards "
    "cannot be put in your dimensions shows only the steps that it served."
)
_RECOMPILES_LISTED = 30


def stream_view(run: Record) -> None:
    controls = Controls("stream", starting_point(run, "auto"), examples.STREAMS)
    mode = controls.mode(["static", "dynamic", "auto"])
    if (report := capture("stream", controls.options(with_limit=True).in_mode(mode))) is None:
        return
    controls.lead_with(stream_sentence(report), report)
    steps, *shapes = st.columns(2 if report.coverage else 1)
    with steps:
        st.markdown("**Which graph served each step**")
        show_chart(served_steps(report), "fusion:steps", "The graph that served each step")
    if report.coverage:
        with shapes[0]:
            st.markdown("**Which shapes each graph covers**", help=_COVERAGE)
            show_chart(coverage_map(report, report.coverage), "fusion:coverage", "The shapes that each graph covers")
    elif len(report.steps) == 1:
        st.caption("This stream has one step. Give a dimension a range or a list in the sidebar.")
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
            source = f" :gray[{escape(guard.source.replace(': ', ', ', 1))}]" * bool(guard.source)
            text += (
                f" Failed guard: **{escape(readable(guard.condition))}**. {escape(read_failure(guard, shape))}{source}"
            )
        return text

    again = [(number, graph) for number, graph in enumerate(report.graphs, 1) if graph.failed_guards]
    lines = [line(graph.step, f"compiled graph {number}", graph.failed_guards) for number, graph in again]
    lines = lines[:_RECOMPILES_LISTED]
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
            "Serves": serves(graph),
            "Plan": kernel_counts(graph.plans),
            "Guards that failed, in torch's words": "; ".join(guard.torch_text for guard in graph.failed_guards),
        }
        for index, graph in enumerate(report.graphs)
    )
    st.dataframe(table, hide_index=True)
