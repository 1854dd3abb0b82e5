"""A plan as a graph: one row a kernel, in running order, with the data that flows between them down the middle."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from dashlab.charts.style import FAILURE, NEUTRAL, STRANDED, Spec, as_text, figure, label_margin, tooltip
from dashlab.features.fusion.analysis.folding import Row
from dashlab.features.fusion.analysis.readings import operator_names
from dashlab.features.fusion.records.plans import Plan
from dashlab.records.plurals import count_of
from dashlab.records.sizes import format_size

MOST_ROWS = 300
# Across, a unit is about one letter. Down, it is a pixel.
_GUTTER, _WIDTH = (35, 42), 62
_LINE, _PADDING, _GAP, _TITLE = 21, 3, 4, 26
_MOST_LINES = 3
_BOXES = {"generated": "rgba(0,114,178,0.13)", "library": "rgba(230,159,0,0.2)", "folded": "rgba(140,140,140,0.2)"}
_CHIPS: dict[str, Spec] = {
    "stored": {"marker": {"color": "rgb(0,114,178)"}, "textfont": {"color": "white", "size": 12}},
    "removed": {"marker": {"color": "rgb(176,218,243)"}, "textfont": {"color": "black", "size": 12}},
    "library call": {"marker": {"color": "rgb(240,178,40)"}, "textfont": {"color": "black", "size": 12}},
    "": {"marker": {"color": "rgba(0,0,0,0)"}, "textfont": {"size": 13}, "showlegend": False},
}


class _Box(NamedTuple):
    left: float
    right: float
    top: float
    height: float
    text: str  # a label or a tooltip
    kind: str

    @property
    def middle(self) -> float:
        return self.top + self.height / 2


def kernel_graph(
    plans: list[Plan],
    rows: list[Row],
    titles: list[str],
    marked: Collection[tuple[int, int]] = (),
    with_modules: bool = True,
) -> go.Figure:
    """`marked` kernels, given by plan and index, are outlined. A click on a box reports its row."""
    rows, top = rows[:MOST_ROWS], 0.0
    boxes, chips, headings = list[_Box](), list[_Box](), list[Spec]()
    for index, row in enumerate(rows):
        if titles[row.plan] and (index == 0 or rows[index - 1].plan != row.plan):
            place = {"x": 0, "y": top + _TITLE / 2, "xanchor": "left", "showarrow": False}
            headings.append(place | {"text": f"<b>{as_text(titles[row.plan], 60)}</b>", "font": {"size": 13}})
            top += _TITLE
        box, own_chips = _place(plans[row.plan], row, top)
        boxes.append(box)
        chips += own_chips
        top += box.height + _GAP

    outlined = [any((row.plan, kernel) in marked for kernel in row.kernels) for row in rows]
    outline = {
        "color": [STRANDED if on else NEUTRAL for on in outlined],
        "width": [3 if on else 0.6 for on in outlined],
    }
    clickable = {
        "marker": {"color": [_BOXES[box.kind] for box in boxes], "line": outline},
        "hovertext": [box.text for box in boxes],
        "hoverinfo": "text",
        "customdata": [[index] for index in range(len(boxes))],
        "showlegend": False,
    }
    traces = [_edges(rows, boxes), _bars(boxes) | clickable]
    for kind, style in _CHIPS.items():
        if own := [chip for chip in chips if chip.kind == kind]:
            text = {"text": [as_text(chip.text) for chip in own], "textposition": "inside", "textangle": 0}
            text |= {"insidetextanchor": "middle", "constraintext": "none", "hoverinfo": "skip"}
            traces.append(_bars(own) | text | style | {"name": kind})
    labels = [_label(plans[row.plan], row, with_modules) for row in rows]
    ticks = {
        "tickvals": [box.middle for box in boxes],
        "ticktext": list(map(as_text, labels)),
        "tickfont": {"size": 12},
    }
    fixed = {"showgrid": False, "zeroline": False, "fixedrange": True}
    layout = {
        "xaxis": fixed | {"range": [-0.4, _WIDTH + 0.4], "showticklabels": False},
        "yaxis": fixed | ticks | {"range": [top, -_GAP]},
        "margin": {"l": label_margin(labels), "r": 2, "t": 30, "b": 2},
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom", "itemclick": False},
        "barmode": "overlay",
        "annotations": headings,
    }
    return figure([*traces, _refusals(plans, rows, boxes)], layout, round(top) + 32 + _GAP)


def _label(plan: Plan, row: Row, with_module: bool) -> str:
    if row.folded:
        return ""
    module = plan.kernels[row.kernels[0]].module if with_module else ""
    return f"{module if len(module) <= 22 else '…' + module[-21:]}  {row.kernels[0] + 1}".strip()


def _place(plan: Plan, row: Row, top: float) -> tuple[_Box, list[_Box]]:
    kernels = [plan.kernels[index] for index in row.kernels]
    traffic = (
        f"reads {format_size(sum(kernel.read_bytes for kernel in kernels))}, "
        f"writes {format_size(sum(kernel.written_bytes for kernel in kernels))}"
    )
    if row.folded:
        text, height = f"▸ {row.title[-40:]}: {count_of(len(kernels), 'kernel')}", _LINE + 2 * _PADDING
        hover = tooltip([row.title, f"{len(kernels)} kernels, folded", traffic])
        box = _Box(left=0, right=_WIDTH, top=top, height=height, text=hover, kind="folded")
        return box, [box._replace(text=text, kind="")]
    kernel, names = kernels[0], operator_names(plan, kernels[0])
    library = kernel.kind == "library"
    kinds = [
        "removed" if not plan.operators[index].stored else "library call" if library else "stored"
        for index in kernel.operators
    ]
    room = _WIDTH - _GUTTER[1] if library else _GUTTER[0]
    lines = _wrap(list(zip(names, kinds or ["library call" if library else "stored"], strict=True)), room - 1)
    width = 0.6 + max(sum(_chip_width(name) for name, _ in line) for line in lines)
    left = _GUTTER[1] if library else _GUTTER[0] - width
    chips = []
    for number, line in enumerate(lines):
        x, y = left + 0.5, top + _PADDING + number * _LINE + 1
        for name, kind in line:
            chips.append(_Box(left=x, right=x + _chip_width(name) - 0.4, top=y, height=_LINE - 2, text=name, kind=kind))
            x += _chip_width(name)
    hover = tooltip([f"{row.kernels[0] + 1}. {' + '.join(names)}", kernel.function, kernel.module, traffic])
    height = len(lines) * _LINE + 2 * _PADDING
    return _Box(left=left, right=left + width, top=top, height=height, text=hover, kind=kernel.kind), chips


def _chip_width(name: str) -> float:
    return len(name) + 2


def _wrap(chips: list[tuple[str, str]], room: int) -> list[list[tuple[str, str]]]:
    """The last operators are the kernel's point, so it is the first that give way when there are too many."""
    for hidden in range(len(chips)):
        shown = chips[hidden:]
        if hidden:
            shown.insert(0, (f"{hidden} more", ""))
        lines: list[list[tuple[str, str]]] = [[]]
        for name, kind in shown:
            name = name if _chip_width(name) <= room else f"…{name[3 - room :]}"
            if sum(_chip_width(other) for other, _ in lines[-1]) + _chip_width(name) > room:
                lines.append([])
            lines[-1].append((name, kind))
        if len(lines) <= _MOST_LINES:
            break
    return lines


def _bars(boxes: list[_Box]) -> Spec:
    return {
        "type": "bar",
        "orientation": "h",
        "base": [box.left for box in boxes],
        "x": [box.right - box.left for box in boxes],
        "y": [box.middle for box in boxes],
        "width": [box.height for box in boxes],
        "unselected": {"marker": {"opacity": 1}},
    }


def _curve(source: _Box, target: _Box) -> tuple[np.ndarray, np.ndarray]:
    """Between two boxes on one side it bulges into the gutter, and the further the longer it is."""
    sides = {"generated": _GUTTER[0], "library": _GUTTER[1], "folded": sum(_GUTTER) / 2}
    x0, x1 = sides[source.kind], sides[target.kind]
    y0 = source.top + source.height if source.kind == "folded" else source.middle + 3
    y1 = target.top if target.kind == "folded" else target.middle - 3
    t = np.linspace(0, 1, 13)
    bulge = 0.0
    if x0 == x1:
        bulge = min(6, 1.5 + abs(y1 - y0) / 70) * np.sign(sides["folded"] - x0)
    return x0 + (x1 - x0) * t + bulge * np.sin(np.pi * t), y0 + (y1 - y0) * (1 - np.cos(np.pi * t)) / 2


def _edges(rows: list[Row], boxes: list[_Box]) -> Spec:
    xs, ys = list[float | None](), list[float | None]()
    for row, box in zip(rows, boxes, strict=True):
        for source in sorted(row.reads_from & set(range(len(rows)))):
            x, y = _curve(boxes[source], box)
            xs += [*x.round(2).tolist(), None]
            ys += [*y.round(1).tolist(), None]
    line = {"color": NEUTRAL, "width": 1.3}
    return {
        "type": "scatter",
        "mode": "lines",
        "x": xs,
        "y": ys,
        "line": line,
        "hoverinfo": "skip",
        "showlegend": False,
    }


def _refusals(plans: list[Plan], rows: list[Row], boxes: list[_Box]) -> Spec:
    open_rows = {(row.plan, row.kernels[0]): index for index, row in enumerate(rows) if not row.folded}
    found = [
        (open_rows[number, refusal.second], refusal)
        for number, plan in enumerate(plans)
        for refusal in plan.refusals
        if (number, refusal.second) in open_rows
    ]
    return {
        "type": "scatter",
        "mode": "markers",
        "name": "refused",
        "x": [_GUTTER[0] + 1.6] * len(found),
        "y": [boxes[row].top - _GAP / 2 for row, _ in found],
        "customdata": [[row] for row, _ in found],
        "marker": {"symbol": "x", "size": 9, "color": FAILURE},
        "unselected": {"marker": {"opacity": 1}},
        "hovertext": [
            tooltip([f"{r.first + 1} and {r.second + 1} were not fused", r.reason or "no reason logged"])
            for _, r in found
        ],
        "hoverinfo": "text",
    }
