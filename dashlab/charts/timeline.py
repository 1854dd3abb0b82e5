"""Memory over time: its parts stacked above each step's shape, and the ratios that follow from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.failure import allowed_bytes, lacking_bytes
from dashlab.analysis.pieces import WasteKind
from dashlab.analysis.series import Samples, largest_free_blocks
from dashlab.analysis.usage import floor_bytes
from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.records.run import WholeStream
from dashlab.records.shapes import varying_dimensions
from dashlab.records.sizes import format_size
from dashlab.records.trace import Ints, Shape, ints

Compared = Sequence[tuple[AnalysedRun, Samples]]  # timelines that are drawn beside each other
RULE_OF_THUMB = 0.3
_FARTHEST_NEED = 4  # times the capacity
_MOST_BARS = 100
_STEP_BINS = 240
_SHAPE_STRIP_SHARE = 0.24  # of the height, with the gap above the strip
_DASHES = ("solid", "dot", "dash", "dashdot")


class _Part(NamedTuple):
    name: str
    values: Ints
    paint: Spec


def stacked_memory(
    analysed: AnalysedRun, samples: Samples, height: int = 400, top_bytes: int = 0, *, among: Compared = ()
) -> go.Figure:
    """Its scale reaches `top_bytes`, and holds every timeline of `among`."""
    summary = analysed.summary
    for run in (analysed, *(run for run, _ in among)):
        top_bytes = max(top_bytes, run.summary.peak_reserved_bytes, _unmet_need_bytes(run))
    unit, memory_axis = style.size_axis(top_bytes)
    if analysed.run.whole and samples.window:
        x, parts, shapes = _of_every_step(analysed.run.whole, samples.window)
        layout = _step_axis(analysed, samples.window)
    else:
        x, layout = _time_axis(analysed, samples)
        parts, shapes = _parts_at(analysed, samples.moments), _shapes_at(analysed, samples)
    bars = samples.window is not None and len(samples.window) <= _MOST_BARS

    traces = []
    for name, values, paint in parts:
        trace: Spec = {"name": name, "x": x, "y": _held(values / unit, x), "hovertemplate": "%{y}"}
        if bars:
            trace |= {"type": "bar", "marker": {"color": paint["fillcolor"], "pattern": paint.get("fillpattern", {})}}
        else:
            trace |= paint | {"stackgroup": "memory", "mode": "lines", "line": {"width": 0, "shape": "hv"}}
        traces.append(trace)

    layout["yaxis"] = memory_axis | {"range": [0, 1.16 * max(1, top_bytes) / unit]}
    shape_traces = _add_shapes(analysed, x, shapes, among, layout, in_steps=samples.steps is not None)
    layout["yaxis"]["domain"] = [_strip_share(analysed, among), 1]
    close = summary.peak_reserved_bytes - summary.peak_requested_bytes < 0.2 * top_bytes
    _add_level(layout, "peak reserved", summary.peak_reserved_bytes, unit, label_above=True)
    _add_level(layout, "peak requested", summary.peak_requested_bytes, unit, label_above=not close)
    if need_bytes := _unmet_need_bytes(analysed):
        _add_level(layout, "tensors need", need_bytes, unit, label_above=True, across=0.8)
    layout |= {"barmode": "stack", "bargap": 0.12, "hovermode": "x unified", "hoversubplots": "axis"}
    return style.figure(traces + shape_traces, layout, height)


def _unmet_need_bytes(analysed: AnalysedRun) -> int:
    """0 if it is met, or is so large that the run would be flat beneath it."""
    if not lacking_bytes(analysed):
        return 0
    need_bytes = floor_bytes(analysed.trace)
    return need_bytes if need_bytes <= _FARTHEST_NEED * allowed_bytes(analysed.placement.choice) else 0


def ratios(analysed: AnalysedRun, samples: Samples, height: int = 400, *, among: Compared = ()) -> go.Figure:
    """Its scales hold every timeline of `among` too."""
    usage, moments = analysed.usage, samples.moments
    x, layout = _time_axis(analysed, samples)
    peak_requested, peak_reserved = (np.maximum.accumulate(s)[moments] for s in (usage.requested, usage.reserved))
    overhead = (peak_reserved - peak_requested) / np.maximum(1, peak_reserved)
    fragmentation = usage.stranded[moments] / np.maximum(1, usage.reserved[moments])
    largest = largest_free_blocks(analysed, moments)
    others = [largest_free_blocks(run, its.moments) for run, its in among if run is not analysed]
    top_bytes = max(sizes.max(initial=1) for sizes in (largest, *others))
    unit, free_axis = style.size_axis(top_bytes)

    def line(name: str, values: np.ndarray, colour: str, width: float, **more: object) -> Spec:
        drawn = {"color": colour, "width": width, "shape": "hv" if samples.steps is None else "hvh"}
        return {"name": name, "x": x, "y": _held(values, x), "mode": "lines", "line": drawn, **more}

    traces = [
        line("overhead so far", overhead, style.REQUESTED, 3.5),
        line("fragmentation", fragmentation, style.STRANDED, 1.5),
        line("largest free block", largest / unit, style.NEUTRAL, 1.5, yaxis="y3", fill="tozeroy"),
    ]
    layout["xaxis"]["anchor"] = "y3"
    shape_traces = _add_shapes(analysed, x, _shapes_at(analysed, samples), among, layout, samples.steps is not None)
    if analysed.run.whole and samples.window:  # a line would claim to know the steps between the kept ones
        for trace in (*traces, *shape_traces):
            trace |= {"mode": "markers", "marker": {"color": trace["line"]["color"]}, "fill": "none"}
    low = _strip_share(analysed, among)
    layout["yaxis"] = {"domain": [low + 0.27, 1], "range": [0, 1.02], "tickformat": ".0%"}
    layout["yaxis3"] = free_axis | {"domain": [low, low + 0.2], "range": [0, 1.05 * top_bytes / unit], "nticks": 3}
    rule = {"color": style.STRANDED, "width": 1, "dash": "dash"}
    guide = {
        "x": layout["xaxis"]["range"],
        "y": [RULE_OF_THUMB] * 2,
        "mode": "lines",
        "line": rule,
        "hoverinfo": "skip",
    }
    traces.insert(2, guide | {"name": "30% rule of thumb"})
    return style.figure(traces + shape_traces, layout | {"hovermode": "x unified", "hoversubplots": "axis"}, height)


def resident_memory(analysed: AnalysedRun, height: int = 320, among: Sequence[AnalysedRun] = ()) -> go.Figure:
    """Its scale holds every run of `among` too."""
    resident = analysed.run.resident
    assert resident is not None
    measured = filter(None, (each.run.resident for each in (analysed, *among)))
    top_bytes = max(size for each in measured for size in (*each.after_step_bytes, *each.tensors_after_step_bytes))
    unit, axis = style.size_axis(top_bytes)
    axis["range"] = [0, 1.08 * top_bytes / unit]
    steps = np.arange(1, len(resident.after_step_bytes) + 1)
    traces: list[Spec] = [
        {"name": name, "x": steps, "y": np.array(values) / unit, "mode": "lines", "line": {"color": colour, "width": 3}}
        for name, values, colour in (
            ("resident memory of the process", resident.after_step_bytes, style.NEUTRAL),
            ("live tensors", resident.tensors_after_step_bytes, style.REQUESTED),
        )
    ]
    if resident.after_trim_bytes is not None:
        marker = {"color": style.STRANDED, "size": 12, "symbol": "diamond"}
        y = [resident.after_trim_bytes / unit]
        traces.append({"name": "after malloc_trim", "x": steps[-1:], "y": y, "mode": "markers", "marker": marker})
    layout = {"xaxis": {"title": {"text": "after step"}, "tickformat": ",d"}, "yaxis": axis, "hovermode": "x unified"}
    return style.figure(traces, layout, height)


def _time_axis(analysed: AnalysedRun, samples: Samples) -> tuple[Ints, Spec]:
    if samples.steps is not None and samples.window:
        x = ints(map(analysed.trace.step_number, samples.steps.tolist()))
        return x, _step_axis(analysed, samples.window)
    x = np.append(samples.moments, samples.moments[-1] + 1)  # so that the last state has a width
    layout: Spec = {"xaxis": style.event_axis(analysed, int(x[0]), x[-1] + 0.01 * (x[-1] - x[0]))}
    failures = analysed.failure_moments
    style.mark_failures(layout, failures[(failures >= x[0]) & (failures <= x[-1])])
    return x, layout


def _step_axis(analysed: AnalysedRun, window: range) -> Spec:
    trace, whole = analysed.trace, analysed.run.whole
    axis = {
        "title": {"text": "step, at its peak"},
        "range": [window.start + 0.5, window.stop + 0.5],
        "tickformat": ",d",
    }
    layout: Spec = {"xaxis": axis | ({"dtick": 1} if len(window) <= 12 else {})}
    if whole:
        failing = np.flatnonzero(whole.column("ooms"))
    else:
        failing = np.searchsorted(trace.step_bounds, analysed.failure_moments, side="right") - 1
    failing, rows = failing[(failing >= window.start) & (failing < window.stop)], (whole or trace).log_rows
    row = f" at row {rows[failing.min()]:,}" if len(rows) and len(failing) else ""
    style.mark_failures(layout, failing + 1, text=f"out of memory{row}")
    return layout


def _parts_at(analysed: AnalysedRun, moments: Ints) -> list[_Part]:
    parts = [_Part("requested", analysed.usage.requested[moments], {"fillcolor": style.REQUESTED})]
    for kind in WasteKind:
        values = getattr(analysed.usage, kind.label)[moments]
        if kind != WasteKind.PENDING or values.any():
            parts.append(_Part(kind.label, values, style.fill(kind)))
    return parts


def _of_every_step(whole: WholeStream, window: range) -> tuple[Ints, list[_Part], list[Shape]]:
    """Of each few neighbours, the step that requests the most, and the one that reserves the most if that is more."""
    requested, reserved = (
        whole.column(f"{name}_bytes")[window.start : window.stop] for name in ("requested", "reserved")
    )
    width = -(-len(window) // _STEP_BINS)
    starts = np.arange(0, len(window), width)
    largest, fullest = (
        starts + np.pad(values, (0, -len(values) % width)).reshape(-1, width).argmax(axis=1)
        for values in (requested, reserved)
    )
    shown = np.union1d(largest, fullest[reserved[fullest] > reserved[largest]])
    parts = [
        _Part("requested", requested[shown], {"fillcolor": style.REQUESTED}),
        _Part("the rest of what is reserved", (reserved - requested)[shown], style.fill(WasteKind.RELEASABLE)),
    ]
    shapes = whole.column("shape")[window.start + shown].tolist()
    return window.start + shown + 1, parts, list(map(whole.shapes.shape, shapes))


def _held(values: np.ndarray, x: Ints) -> np.ndarray:
    return np.pad(values, (0, len(x) - len(values)), mode="edge")


def _shape_names(analysed: AnalysedRun) -> list[str]:
    if whole := analysed.run.whole:
        return [name for name, sizes in whole.shapes.sizes.items() if np.ptp(sizes)][: len(_DASHES)]
    return varying_dimensions(analysed.trace.shapes)[: len(_DASHES)]


def _strip_share(analysed: AnalysedRun, among: Compared) -> float:
    """One without a strip of shapes leaves room for its neighbour's, so that a byte is as tall in both."""
    return _SHAPE_STRIP_SHARE if any(map(_shape_names, [analysed, *(run for run, _ in among)])) else 0.0


def _largest_size(analysed: AnalysedRun) -> int:
    names = _shape_names(analysed)
    if whole := analysed.run.whole:
        return max((int(whole.shapes.sizes[name].max()) for name in names), default=0)
    return max((shape.get(name, 0) for shape in analysed.trace.shapes for name in names), default=0)


def _shapes_at(analysed: AnalysedRun, samples: Samples) -> list[Shape]:
    """One for each place on the time axis."""
    trace, steps = analysed.trace, samples.steps
    if steps is None:
        steps = np.searchsorted(trace.step_bounds, np.append(samples.moments, samples.moments[-1]), side="right") - 1
    return [trace.shapes[step] if 0 <= step < len(trace.shapes) else {} for step in steps.tolist()]


def _add_shapes(
    analysed: AnalysedRun, x: Ints, shapes: list[Shape], among: Compared, layout: Spec, in_steps: bool
) -> list[Spec]:
    """Gives the layout a strip at the bottom for the dimensions that vary, and returns their lines."""
    names = _shape_names(analysed)
    if names:
        title = style.as_text(names[0], 10) if len(names) == 1 else "shape"
        top = max(map(_largest_size, [analysed, *(run for run, _ in among)]))
        layout["yaxis2"] = {"domain": [0, 0.17], "title": {"text": title}, "range": [0, 1.08 * top], "nticks": 3}
        layout["xaxis"]["anchor"] = "y2"
    return [
        {
            "name": style.as_text(name, 30),
            "x": x,
            "y": [shape.get(name) for shape in shapes],
            "yaxis": "y2",
            "mode": "lines",
            "line": {"color": style.NEUTRAL, "dash": dash, "shape": "hvh" if in_steps else "hv"},
            "showlegend": len(names) > 1,
        }
        for name, dash in zip(names, _DASHES, strict=False)
    ]


def _add_level(layout: Spec, name: str, size: int, unit: int, label_above: bool, across: float = 0.45) -> None:
    y, line = size / unit, {"color": style.NEUTRAL, "width": 1, "dash": "dash"}
    level = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": y, "y1": y, "line": line}
    place = {"xref": "paper", "x": across, "y": y, "xanchor": "center", "yanchor": "bottom" if label_above else "top"}
    label: Spec = {"text": f"{name} {format_size(size)}", "showarrow": False, "font": {"size": 13, "color": "white"}}
    label["bgcolor"] = "rgba(90,94,102,0.85)"
    layout.setdefault("shapes", []).append(level)
    layout.setdefault("annotations", []).append(place | label)
