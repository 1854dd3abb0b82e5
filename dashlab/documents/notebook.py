"""What a notebook shows of a run or a diff.

It has no scripts, so it looks the same in every front end and in a saved notebook, and it takes the theme's colours.
"""

import base64
from typing import Any

import jinja2

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.caveats.assumptions import grouped_assumptions
from dashlab.analysis.diff.sentences import change_name, provenance_lines, shown_changes, signed
from dashlab.analysis.failure import unmet_need
from dashlab.analysis.findings import headline, kept_sentence, provenance_line
from dashlab.analysis.holders import NEED_TITLE, by_line, holders_title, main_holders
from dashlab.analysis.series import by_event
from dashlab.records.diffs.changes import RunDiff
from dashlab.records.sizes import format_size
from dashlab.records.trace import Ints

_ROWS = 5
_WIDTH, _HEIGHT = 640, 130  # of the plotted area
_MOST_TICKS = 12
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("dashlab.documents"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


def run_display(analysed: AnalysedRun) -> str:
    need = unmet_need(analysed)
    holders = need or main_holders(analysed)
    groups = {"line": by_line(holders), "module": holders.modules, "category": holders.categories}
    title = NEED_TITLE if need else holders_title(analysed)
    return _display(
        headline(analysed),
        _timeline(analysed) if analysed.has_history and analysed.summary.peak_reserved_bytes else "",
        {f"By {by}": [(format_size(each.bytes), each.name) for each in group] for by, group in groups.items()},
        [*analysed.summary.warnings, *grouped_assumptions(analysed.run.assumptions), kept_sentence(analysed.run)],
        provenance_line(analysed.run),
        caption=f"{title}:",
    )


def diff_display(diff: RunDiff) -> str:
    tables = {
        "The peaks": [
            (signed(diff.requested_change_bytes), "requested"),
            (signed(diff.reserved_change_bytes), "reserved"),
        ]
    }
    for by, changes in shown_changes(diff).items():
        if by != "operator":
            tables[f"By {by}"] = [(signed(change.change_bytes), change_name(change)) for change in changes[:_ROWS]]
    return _display(diff.verdict, "", tables, diff.warnings, " ".join(provenance_lines(diff)))


def _display(
    title: str, picture: str, tables: dict[str, list[tuple[str, str]]], notes: list[str], origin: str, caption: str = ""
) -> str:
    template = _templates.get_template("notebook.html")
    return template.render(
        headline=title, picture=picture, tables=tables, notes=filter(None, notes), origin=origin, caption=caption
    )


def _timeline(analysed: AnalysedRun) -> str:
    """An SVG image, as the address that holds it."""
    trace, usage, summary = analysed.trace, analysed.usage, analysed.summary
    moments = by_event(analysed).moments

    def x(moment: Any) -> float:
        return round(float(_WIDTH * moment / (trace.events + 1)), 1)

    def y(held: int) -> float:
        return round(_HEIGHT * (1 - held / summary.peak_reserved_bytes), 1)

    def area(series: Ints) -> str:
        corners = "".join(f"H{x(moment)}V{y(series[moment])}" for moment in moments)
        return f"M0 {_HEIGHT}{corners}H{_WIDTH}V{_HEIGHT}Z"

    steps = range(0, len(trace.shapes), -(-len(trace.shapes) // _MOST_TICKS)) if len(trace.shapes) > 1 else ()
    drawing = _templates.get_template("timeline.svg").render(
        width=_WIDTH,
        height=_HEIGHT,
        reserved=area(usage.reserved),
        requested=area(usage.requested),
        peak_reserved=format_size(summary.peak_reserved_bytes),
        peak_requested=format_size(summary.peak_requested_bytes),
        ticks={x(trace.step_bounds[step]): f"{trace.step_number(step):,}" for step in steps},
        failure=None if analysed.failed_moment is None else x(analysed.failed_moment),
    )
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.encode()).decode()}"
