"""Which convolution is picked, or wins, at each size and filter, and what each one costs."""

import plotly.graph_objects as go

from dashlab.charts import style
from dashlab.charts.style import Spec
from dashlab.features.convolutions.analysis import TITLES, ratio_to_fastest, rule_is_right, where
from dashlab.features.convolutions.records import ALGORITHMS, CaseResult, Entry
from dashlab.records.sizes import format_size
from dashlab.records.timings import format_seconds

_HUES = {"direct": "86,180,233", "im2col": "230,159,0", "winograd": "0,158,115", "fft": "204,121,167"}
_ROOMY_COLUMNS = 7  # with more, a cell has room for a name alone


def choice_map(results: list[CaseResult], timed: bool) -> go.Figure:
    """Coloured by the winner, or before any timing by the rule of thumb."""
    sizes, filters = (sorted({getattr(result, name) for result in results}) for name in ("size", "filter"))
    traces = []
    for name in (*ALGORITHMS, None):
        if not (own := [result for result in results if (result.winner if timed else result.rule) == name]):
            continue
        lines = [_timed_lines(result) if timed else _planned_lines(result) for result in own]
        traces.append(
            {
                "type": "bar",
                "name": TITLES[name] if name else "skipped",
                "x": [sizes.index(result.size) for result in own],
                "base": [filters.index(result.filter) - 0.48 for result in own],
                "y": [0.96] * len(own),
                "width": 0.98,
                "marker": {"color": f"rgba({_HUES.get(str(name), '140,140,140')},0.4)"},
                "hovertext": [style.tooltip([where(result), *map(_entry_line, result.entries)]) for result in own],
                "hoverinfo": "text",
            }
        )
        texts = ["<br>".join(cell[: None if len(sizes) <= _ROOMY_COLUMNS else 1]) for cell in lines]
        place = {"x": traces[-1]["x"], "y": [filters.index(result.filter) for result in own], "showlegend": False}
        traces.append(place | {"mode": "text", "text": texts, "textfont": {"size": 12.5}, "hoverinfo": "skip"})
    layout = {
        "barmode": "overlay",
        "showlegend": False,
        "margin": {"l": 78, "r": 12, "t": 4, "b": 50},
        "xaxis": _cells([f"{size} px" for size in sizes], "image"),
        "yaxis": _cells([f"{size}×{size}" for size in filters], "filter"),
    }
    return style.figure(traces, layout, height=54 + 76 * len(filters))


def _cells(labels: list[str], title: str) -> Spec:
    ticks = {"tickvals": list(range(len(labels))), "ticktext": labels, "range": [-0.5, len(labels) - 0.5]}
    return ticks | {"showgrid": False, "zeroline": False, "title": {"text": title}}


def _planned_lines(result: CaseResult) -> list[str]:
    return [f"<b>rule: {TITLES[result.rule]}</b>", f"torch: {style.as_text(result.backend)}"]


def _timed_lines(result: CaseResult) -> list[str]:
    def time(algorithm: str) -> str:
        return format_seconds(found.median_s) if (found := result.entry(algorithm).time) else "skipped"

    if not result.winner:
        return ["<b>skipped</b>"]
    ratio = ratio_to_fastest(result, result.rule)
    judged = "✓" if rule_is_right(result) else f"{ratio:,.1f}×" if ratio else "(skipped)"
    winner = TITLES[result.winner]
    if result.tied:
        winner += "*"
    return [
        f"<b>{winner} {time(result.winner)}</b>",
        f"rule: {TITLES[result.rule]} {judged}",
        f"torch: {style.as_text(result.backend)} {time('torch')}",
    ]


def _entry_line(entry: Entry) -> str:
    parts = []
    if entry.time:
        parts.append(str(entry.time))
    if entry.workspace_bytes is not None:
        parts.append(f"{format_size(entry.workspace_bytes)} of workspace")
    if entry.skipped:
        parts.append("skipped")
    return f"{TITLES[entry.algorithm]}: {', '.join(parts) or 'not timed yet'}"


def time_lines(results: list[CaseResult]) -> go.Figure:
    traces = []
    for name in TITLES:
        if timed := [(result.size, time) for result in results if (time := result.entry(name).time)]:
            sizes, times = zip(*timed, strict=True)
            spread = {
                "array": [t.high_s - t.median_s for t in times],
                "arrayminus": [t.median_s - t.low_s for t in times],
            }
            values = {
                "x": sizes,
                "y": [t.median_s for t in times],
                "error_y": spread,
                "hovertext": list(map(str, times)),
            }
            traces.append(_line(name) | values)
    ticks = [10.0**power for power in range(-6, 3)]
    return _by_size(traces, results, "time", ticks, list(map(format_seconds, ticks)))


def workspace_lines(results: list[CaseResult], timed: bool) -> go.Figure:
    """Once timed, only what was measured is drawn."""
    traces = []
    for name in TITLES:
        entries = [(result.size, result.entry(name)) for result in results]
        if known := [(size, e.workspace_bytes) for size, e in entries if e.workspace_bytes and (e.time or not timed)]:
            sizes, needs = zip(*known, strict=True)
            traces.append(_line(name) | {"x": sizes, "y": needs, "hovertext": list(map(format_size, needs))})
    ticks = [float(step * 1024**power) for power in range(5) for step in (1, 10, 100)]
    return _by_size(
        traces, results, "workspace", ticks, [format_size(tick).replace("1,024 MiB", "1 GiB") for tick in ticks]
    )


def _line(name: str) -> Spec:
    line = {"color": f"rgb({_HUES[name]})"} if name in _HUES else {"color": style.NEUTRAL, "dash": "dash"}
    shown = TITLES[name] if name in _HUES else name
    return {"mode": "lines+markers", "name": shown, "line": line, "hovertemplate": "%{hovertext}"}


def _by_size(
    traces: list[Spec], results: list[CaseResult], title: str, ticks: list[float], labels: list[str]
) -> go.Figure:
    layout = {
        "hovermode": "x unified",
        "showlegend": True,
        "margin": {"l": 92, "r": 12, "t": 34, "b": 52},
        "xaxis": {
            "type": "log",
            "tickvals": [result.size for result in results],
            "title": {"text": "image, in pixels"},
        },
        "yaxis": {"type": "log", "tickvals": ticks, "ticktext": labels, "title": {"text": title}},
    }
    return style.figure(traces, layout, height=320)
