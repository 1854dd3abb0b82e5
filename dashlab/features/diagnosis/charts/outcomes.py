"""Reserved peaks side by side, against the floor that no allocator can beat."""

from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from dashlab.analysis.pieces import WasteKind
from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.records.outcomes import Outcome


class Scale(NamedTuple):
    """One unit for the chart's axis, its labels and the table beneath."""

    name: str
    unit: int
    decimals: int

    def format(self, size: int) -> str:
        return f"{size / self.unit:,.{self.decimals}f} {self.name}"


def _length(outcome: Outcome) -> int:
    """Skipping a failed request lowers the peak, so a bar that fails runs to the capacity instead."""
    if outcome.ooms:
        return max(outcome.peak_reserved_bytes, outcome.settings.capacity_bytes or 0)
    return outcome.peak_reserved_bytes


def outcome_scale(named: list[tuple[str, Outcome]], floor_bytes: int) -> Scale:
    top = max(floor_bytes, *(_length(outcome) for _, outcome in named))
    name, unit = style.size_unit(top)
    return Scale(name, unit, 0 if top >= 200 * unit else 2 if name == "GiB" else 1)


def outcome_bars(named: list[tuple[str, Outcome]], floor_bytes: int) -> go.Figure:
    peaks, scale = np.array([_length(outcome) for _, outcome in named]), outcome_scale(named, floor_bytes)
    fails = np.array([outcome.ooms > 0 for _, outcome in named])
    top = max(1, floor_bytes, int(peaks.max()))
    unit, x_axis = style.size_axis(top)
    y, needed = np.arange(len(named)), np.minimum(peaks, floor_bytes)
    parts = [
        ("what tensors need", needed * ~fails, style.REQUESTED),
        ("reserved beyond it", (peaks - needed) * ~fails, style.colour(WasteKind.RELEASABLE)),
        ("runs out of memory", peaks * fails, style.FAILURE),
    ]
    traces: list[Spec] = [
        {"type": "bar", "orientation": "h", "name": name, "x": sizes / unit, "y": y, "marker": {"color": colour}}
        for name, sizes, colour in parts
        if sizes.any()
    ]
    labels = [" fails" if fail else f" {scale.format(peak)}" for peak, fail in zip(peaks, fails, strict=True)]
    traces.append(
        {"x": peaks / unit, "y": y, "mode": "text", "text": labels, "textposition": "middle right", "showlegend": False}
    )
    names = [style.as_text(name, 58) for name, _ in named]
    floor = {"type": "line", "x0": floor_bytes / unit, "x1": floor_bytes / unit, "yref": "paper", "y0": 0, "y1": 1}
    layout = {
        "barmode": "stack",
        "hovermode": False,
        "showlegend": True,
        "shapes": [floor | {"line": {"color": style.NEUTRAL, "width": 1, "dash": "dash"}}],
        "margin": {"l": style.label_margin(names), "r": 12, "t": 34, "b": 28},
        "xaxis": x_axis | {"range": [0, 1.15 * top / unit]},
        "yaxis": {
            "tickvals": y,
            "ticktext": names,
            "range": [len(y) - 0.5, -0.5],
            "showgrid": False,
            "zeroline": False,
        },
    }
    return style.figure(traces, layout, height=66 + 24 * len(y))
