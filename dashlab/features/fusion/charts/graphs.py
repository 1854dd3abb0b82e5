"""Which compiled graph served each step, and which shapes each would serve."""

import plotly.graph_objects as go

from dashlab.charts.style import FAILURE, Spec, as_text, figure, label_margin, tooltip
from dashlab.features.fusion.analysis.readings import special_sizes
from dashlab.features.fusion.analysis.sentences import readable, resumed_at, serves
from dashlab.features.fusion.records.graphs import Coverage, FusionReport
from dashlab.records.shapes import format_shape, varying_dimensions

_HUES = ["0,114,178", "230,159,0", "0,158,115", "204,121,167", "86,180,233", "140,110,200", "150,150,40", "140,150,185"]
_MOST_LANES = 24
_EAGER = {"symbol": "x", "size": 10, "color": FAILURE}


def _hue(graph: int, opacity: float = 1) -> str:
    return f"rgba({_HUES[graph % len(_HUES)]},{opacity})"


def _lanes(report: FusionReport) -> list[str]:
    """The last is for what ran eagerly."""
    varying = varying_dimensions([step.shape for step in report.steps])
    return [
        ", ".join([f"graph {number} {resumed_at(graph)}".strip(), *special_sizes(graph, varying)])
        for number, graph in enumerate(report.graphs[:_MOST_LANES], 1)
    ] + ["eager"]


def _by_lane(report: FusionReport, traces: list[Spec], layout: Spec) -> go.Figure:
    lanes = _lanes(report)
    ticks = {"tickvals": list(range(len(lanes))), "ticktext": list(map(as_text, lanes))}
    layout |= {
        "yaxis": ticks | {"range": [len(lanes) - 0.5, -0.5], "zeroline": False, "fixedrange": True},
        "margin": {"l": label_margin(lanes) + 6, "r": 12, "t": 34, "b": 52},
    }
    return figure(traces, layout, _height(report))


def _height(report: FusionReport) -> int:
    return max(270, 86 + 26 * len(_lanes(report)))


def _steps(report: FusionReport, across: list[int], down: list[int] | None = None) -> list[Spec]:
    """A mark for each graph that each step ran: in the graph's lane, unless `down` says where."""
    eager = min(len(report.graphs), _MOST_LANES)
    marks: dict[str, list[tuple[int, int]]] = {"compiled": [], "reused": [], "eager": []}
    for number, step in enumerate(report.steps):
        for graph in (graph for graph in step.graphs[: 1 if down else None] if graph < eager):
            marks["compiled" if report.graphs[graph].step == number else "reused"].append((number, graph))
        if step.past_limit or not step.graphs:
            marks["eager"].append((number, eager))

    def hover(number: int, graph: int, kind: str) -> str:
        lines = [f"Step {number + 1}: {format_shape(report.steps[number].shape)}"]
        if kind == "eager":
            return tooltip([*lines, "ran eagerly"])
        failed = report.graphs[graph].failed_guards[:1] if kind == "compiled" else []
        guards = [f"failed guard: {readable(guard.condition)}" for guard in failed]
        return tooltip([*lines, f"{kind} graph {graph + 1}", *guards])

    styles: dict[str, Spec] = {"compiled": {"symbol": "diamond", "size": 16}, "reused": {"size": 9}, "eager": _EAGER}
    return [
        {
            "type": "scatter",
            "mode": "markers",
            "name": kind,
            "x": [across[number] for number, _ in found],
            "y": [down[number] if down else graph for number, graph in found],
            "marker": {"color": [_hue(graph) for _, graph in found]} | styles[kind],
            "hovertext": [hover(number, graph, kind) for number, graph in found],
            "hoverinfo": "text",
            "showlegend": True,
        }
        for kind, found in marks.items()
        if found
    ]


def served_steps(report: FusionReport) -> go.Figure:
    steps = len(report.steps)
    layout: Spec = {"xaxis": {"title": {"text": "step"}, "range": [0.3, steps + 0.7], "zeroline": False}}
    layout["xaxis"] |= {"dtick": 1} if steps < 12 else {}
    if hit := report.limit_hit:
        x, line = hit.step + 0.5, {"color": FAILURE, "width": 2, "dash": "dot"}
        layout["shapes"] = [{"type": "line", "yref": "paper", "x0": x, "x1": x, "y0": 0, "y1": 1, "line": line}]
        label = {"text": "recompile limit", "showarrow": False, "font": {"color": "white"}, "bgcolor": FAILURE}
        anchor = "right" if hit.step > 0.6 * steps else "left"
        layout["annotations"] = [label | {"x": x, "yref": "paper", "y": 1, "xanchor": anchor, "yanchor": "top"}]
    return _by_lane(report, _steps(report, list(range(1, steps + 1))), layout)


def coverage_map(report: FusionReport, coverage: Coverage) -> go.Figure:
    """Over one dimension, a lane for each graph. Over two, the graphs of the first function, on one plane."""
    flat = len(coverage.dimensions) == 1
    areas = []
    for index, (graph, boxes) in enumerate(zip(report.graphs[:_MOST_LANES], coverage.boxes, strict=False)):
        if boxes and (flat or graph.function == report.graphs[0].function):
            heights = [0.7 if flat else box[3] - box[2] + 1 for box in boxes]
            area = {
                "type": "bar",
                "orientation": "h",
                "name": f"graph {index + 1}",
                "base": [box[0] - 0.5 for box in boxes],
                "x": [box[1] - box[0] + 1 for box in boxes],
                "y": [index if flat else (box[2] + box[3]) / 2 for box in boxes],
                "width": heights,
                "marker": {"color": _hue(index, 0.3), "line": {"color": _hue(index), "width": 1 if flat else 0}},
                "hovertext": tooltip([f"Graph {index + 1} serves", *serves(graph).split(" and ")]),
                "hoverinfo": "text",
                "showlegend": not flat,
            }
            areas.append(area)
    sizes = [[step.shape[name] for step in report.steps] for name in coverage.dimensions]
    marks = [trace | {"showlegend": False} for trace in _steps(report, *sizes)]
    axes = [
        {"title": {"text": as_text(name)}, "range": [-0.5 - largest / 50, largest + 0.5], "zeroline": False}
        for name, largest in zip(coverage.dimensions, coverage.largest, strict=True)
    ]
    layout: Spec = {"xaxis": axes[0], "barmode": "overlay"}
    if flat:
        return _by_lane(report, areas + marks, layout)
    return figure(areas + marks, layout | {"yaxis": axes[1]}, max(320, _height(report)))
