"""The colours, axes and text rules that every chart shares."""

import html
from typing import Any

import numpy as np
import plotly.graph_objects as go

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.pieces import WasteKind
from dashlab.records.sizes import GIB, KIB, MIB
from dashlab.records.trace import Category, Ints

Spec = dict[str, Any]
Rgba = tuple[int, int, int, float]

# Okabe and Ito's colour-blind-safe hues for what is in use. Free memory is translucent, so that it suits both
# themes, and stranded memory is hatched as well, so that no reader depends on hue to find it.
COLOURS: dict[int, Rgba] = {
    Category.WEIGHTS: (0, 114, 178, 1),
    Category.GRADIENTS: (204, 121, 167, 1),
    Category.OPTIMIZER_STATE: (230, 159, 0, 1),
    Category.INPUTS: (0, 158, 115, 1),
    Category.ACTIVATIONS: (86, 180, 233, 1),
    Category.SCRATCH: (226, 212, 50, 1),
    Category.UNKNOWN: (140, 150, 185, 1),
    Category.KV_CACHE: (150, 215, 160, 1),
    WasteKind.ROUNDING: (105, 85, 70, 1),
    WasteKind.PENDING: (120, 70, 170, 1),
    WasteKind.STRANDED: (213, 94, 0, 0.35),
    WasteKind.RELEASABLE: (140, 140, 140, 0.3),
}
REQUESTED = "rgb(58,130,196)"
STRANDED = "rgb(213,94,0)"
FAILURE = "rgb(220,38,56)"
NEUTRAL = "rgb(128,132,140)"
HATCH = {"shape": "/", "fgcolor": STRANDED, "bgcolor": "rgba(213,94,0,0.16)", "size": 7, "solidity": 0.22}
INVISIBLE = {"color": "rgba(0,0,0,0)", "line": {"width": 0}}
_FAILURES_MARKED = 20


def colour(kind: int) -> str:
    return "rgba({},{},{},{})".format(*COLOURS[kind])


def fill(kind: int) -> Spec:
    """For an area."""
    return {"fillcolor": colour(kind)} | ({"fillpattern": HATCH} if kind == WasteKind.STRANDED else {})


def as_text(text: str, limit: int = 90) -> str:
    """Plotly reads tags in labels, and names come from users' files."""
    return html.escape(text if len(text) <= limit else f"{text[: limit - 1]}…", quote=False)


def tooltip(lines: list[str]) -> str:
    return "<br>".join([f"<b>{as_text(lines[0])}</b>", *map(as_text, lines[1:])])


def label_margin(labels: list[str]) -> int:
    """Room for tick labels. Letting Plotly measure them would make it draw everything twice."""
    return 14 + round(6.2 * max(map(len, labels), default=0))


def size_unit(largest: float) -> tuple[str, int]:
    return ("GiB", GIB) if largest >= 4 * GIB else ("MiB", MIB) if largest >= MIB else ("KiB", KIB)


def size_axis(largest: float) -> tuple[int, Spec]:
    """The unit to divide by, and an axis that is labelled in it."""
    name, unit = size_unit(largest)
    return unit, {"ticksuffix": f" {name}", "tickformat": ",~r", "hoverformat": ",.4~r", "rangemode": "tozero"}


def event_axis(analysed: AnalysedRun, first: float, last: float) -> Spec:
    """Events run along it. Where it spans several steps, those are what it is labelled with."""
    starts = analysed.trace.step_bounds[:-1]
    steps = np.flatnonzero((starts >= first) & (starts <= last))
    axis: Spec = {"range": [first, last], "title": {"text": "event"}, "tickformat": ",d", "zeroline": False}
    if len(steps) >= 3:
        steps = steps[:: -(-len(steps) // 15)]
        ticks = {
            "tickvals": starts[steps],
            "ticktext": [f"{analysed.trace.step_number(step):,}" for step in steps.tolist()],
            "ticks": "outside",
        }
        axis |= ticks | {"title": {"text": "step, of those kept" if len(analysed.trace.gaps) else "step"}}
    elif len(analysed.trace.gaps):  # the numbers of its events are not those of the stream
        step = analysed.trace.step_number(max(0, analysed.trace.step_at(int(first))))
        axis |= {"showticklabels": False, "title": {"text": f"events, from step {step:,}"}}
    return axis


def mark_failures(
    layout: Spec, positions: Ints, xref: str = "x", yref: str = "paper", text: str = "out of memory"
) -> None:
    positions = np.unique(positions)
    if len(positions) > _FAILURES_MARKED:  # a sample of them would suggest that the places between are spared
        positions, text = positions[:1], f"{text}, the first of many"
    for x in positions.tolist():
        line = {"type": "line", "xref": xref, "yref": yref, "x0": x, "x1": x, "y0": 0, "y1": 1}
        layout.setdefault("shapes", []).append(line | {"line": {"color": FAILURE, "width": 2, "dash": "dot"}})
    if len(positions):
        start, end = layout.get(f"xaxis{xref[1:]}", {}).get("range", (0, 0))
        side = "left" if positions[0] < start + 0.25 * (end - start) else "right"  # so that it stays in the picture
        place = {"xref": xref, "yref": yref, "x": int(positions[0]), "y": 1, "xanchor": side, "yanchor": "top"}
        label = {"text": text, "showarrow": False, "font": {"color": "white"}, "bgcolor": FAILURE}
        layout.setdefault("annotations", []).append(place | label)


def figure(traces: list[Spec], layout: Spec, height: int) -> go.Figure:
    shared: Spec = {
        "height": height,
        "margin": {"l": 78, "r": 12, "t": 34, "b": 52},
        "font": {"size": 14},
        "legend": {
            "orientation": "h",
            "x": 0,
            "y": 1,
            "yanchor": "bottom",
            "traceorder": "normal",
            "font": {"size": 14},
        },
        "hoverlabel": {"align": "left", "font": {"size": 14}},
    }
    for name, axis in layout.items():
        if name.startswith(("xaxis", "yaxis")):
            axis.setdefault("tickfont", {"size": 13})
            axis["automargin"] = False
            axis.get("title", {}).setdefault("standoff", 12)
    # Validating every property would take longer than drawing. The tests validate instead.
    return go.Figure({"data": traces, "layout": shared | layout}, _validate=False)


def standing_alone(chart: go.Figure) -> go.Figure:
    """An ordinary figure, for a user to show and change. A page gives its charts a theme, and this has none."""
    return go.Figure(chart.to_dict()).update_layout(template="plotly_white").update_yaxes(automargin=True)
