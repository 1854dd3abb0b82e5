"""Two plans side by side, with the kernels in which they differ outlined."""

import math
from dataclasses import replace

import streamlit as st

from dashlab.features.fusion.analysis import examples
from dashlab.features.fusion.analysis.difference import compare, plans_of
from dashlab.features.fusion.analysis.folding import fold, repeated_layers
from dashlab.features.fusion.analysis.readings import loops_text, operator_names
from dashlab.features.fusion.analysis.sentences import comparison_sentence, kernel_counts, plan_titles, side_names
from dashlab.features.fusion.charts.kernels import kernel_graph
from dashlab.features.fusion.records.graphs import CaptureFusion, FusionReport
from dashlab.features.fusion.ui.controls import Controls, capture, show_breaks, starting_point
from dashlab.records.specs import Record
from dashlab.ui.charts import show_wide_chart
from dashlab.ui.text import escape

_MODES, _SHAPES, _FREEZING = "static and dynamic", "two shapes", "freezing"
_KERNELS_LISTED = 12


def compare_view(run: Record) -> None:
    controls = Controls("compare", starting_point(run, "static"), examples.COMPARISONS)
    specs = _sides(controls)
    if (first := capture("first", specs[0])) is None or (second := capture("second", specs[1])) is None:
        return
    difference = compare(first, second)
    controls.show_heading(comparison_sentence(first, second, difference), first, second)
    if not (first.graphs or second.graphs):
        show_breaks(first)
        return
    if difference.same and not controls.is_example:
        st.caption("Ordinary models often keep their plan. The examples in the first menu are cases where it changes.")
    sides = zip(side_names(first, second), (first, second), (difference.first, difference.second), strict=True)
    for key, column, (name, report, marked) in zip(("first", "second"), st.columns(2), sides, strict=True):
        with column:
            _side(key, name, report, marked)


def _sides(controls: Controls) -> tuple[CaptureFusion, CaptureFusion]:
    shapes = controls.start.run.stream.shapes()
    default = _FREEZING if controls.start.freezing else _SHAPES if controls.is_example and shapes[1:] else _MODES
    options = [_MODES, _SHAPES, _FREEZING] if shapes[0] else [_MODES, _FREEZING]
    between = controls.choose("Compare", options, default)
    if between == _SHAPES:
        smallest, largest = (pick(shapes, key=lambda shape: math.prod(shape.values())) for pick in (min, max))
        if smallest == largest:
            largest = {name: 2 * size for name, size in largest.items()}
        one, other = controls.shape("First shape", smallest), controls.shape("Second shape", largest)
        spec = controls.options()
        return spec.at(one), spec.at(other)
    shape = controls.shape("Shape", shapes[0])
    spec = controls.options(with_freezing=between != _FREEZING).at(shape)
    if between == _FREEZING:
        return replace(spec, freezing=False), replace(spec, freezing=True)
    return spec, spec.in_mode("dynamic")


def _side(key: str, name: str, report: FusionReport, marked: list[tuple[int, int]]) -> None:
    plans, titles = plans_of(report), plan_titles(report.graphs)
    heading = f"**{escape(name)}:** {kernel_counts(plans)}"
    if marked:
        heading += f", :orange[**{len(marked)} outlined as different**]"
    st.markdown(heading)
    rows = fold(plans, repeated_layers(plans))
    figure = kernel_graph(plans, rows, titles, marked, with_modules=False)
    show_wide_chart(figure, f"fusion:{key}", "One plan's kernels, with those that the other lacks outlined")
    lines = []
    for number, index in marked[:_KERNELS_LISTED]:
        kernel = plans[number].kernels[index]
        what = loops_text(kernel) if kernel.loops else f"calls {kernel.function}"
        names = " + ".join(operator_names(plans[number], kernel))
        if number > 0:
            names += f" ({titles[number]})"
        lines.append(f"- **{index + 1}** {escape(names)}: {escape(what)}")
    st.caption("\n".join(lines))
