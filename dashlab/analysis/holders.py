"""The few lines and categories that hold most of the memory at a moment."""

import numpy as np

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.owners import Grouping, holding, shares, unnamed
from dashlab.analysis.usage import wanted_over_time
from dashlab.records.outcomes import Holder, Holders
from dashlab.records.sizes import format_size as size
from dashlab.records.trace import Ints, Trace

BEFORE_THE_HISTORY, NO_LINE = "allocated before the recording began", "no source line recorded"
NEED_TITLE = "Needed at the peak, with no request failing"
_LINES_LISTED = 5


def holders_at(analysed: AnalysedRun, moment: int) -> Holders:
    return _holders(analysed, holding(analysed.trace, analysed.state(moment)), moment)


def holders_of_the_need(analysed: AnalysedRun) -> Holders:
    """At the peak that the run would reach if no request failed."""
    return _holders(analysed, *rows_of_the_need(analysed.trace))


def rows_of_the_need(trace: Trace) -> tuple[Ints, int]:
    """The allocations that make up that peak, and its moment."""
    moment = int(wanted_over_time(trace).argmax())
    live = (trace.birth <= moment) & (moment < trace.release) & ~np.isin(trace.birth, trace.caught)
    return np.flatnonzero(live), moment


def _holders(analysed: AnalysedRun, rows: Ints, moment: int) -> Holders:
    trace = analysed.trace
    has_line = np.array([bool(stack) for stack in trace.stack.values], dtype=bool)[trace.stack.codes[rows]]
    earlier = ~has_line & (trace.birth[rows] == 0) & analysed.has_history
    return Holders(
        event=moment,
        requested_bytes=int(trace.size[rows].sum()),
        categories=[Holder(share.name, share.bytes) for share in shares(trace, rows, "category")],
        lines=[
            Holder(share.name, share.bytes) for share in shares(trace, rows[has_line], "source line")[:_LINES_LISTED]
        ],
        earlier_bytes=int(trace.size[rows[earlier]].sum()),
        no_line_bytes=int(trace.size[rows[~has_line & ~earlier]].sum()),
        library_lines=_largest(trace, rows, "library line"),
        modules=_largest(trace, rows, "module"),
    )


def _largest(trace: Trace, rows: Ints, by: Grouping) -> list[Holder]:
    named = [share for share in shares(trace, rows, by, fold_layers=True) if share.name != unnamed(by)]
    return [Holder(share.name, share.bytes) for share in named[:_LINES_LISTED]]


def main_holders(analysed: AnalysedRun) -> Holders:
    """At the first failure, or else at the peak."""
    return holders_at(analysed, analysed.peak_moment if analysed.failed_moment is None else analysed.failed_moment)


def holders_title(analysed: AnalysedRun) -> str:
    if not analysed.has_history:
        return "Held when the snapshot was taken"
    return "Held at the failure" if analysed.fails else "Held at the peak"


def by_line(holders: Holders) -> list[Holder]:
    """The largest lines, with what has no line in its place among them."""
    lineless = [Holder(BEFORE_THE_HISTORY, holders.earlier_bytes), Holder(NO_LINE, holders.no_line_bytes)]
    listed = sorted([*holders.lines, *lineless], key=lambda holder: -holder.bytes)
    return [holder for holder in listed if holder.bytes][:_LINES_LISTED]


def short_name(line: str) -> str:
    """`model.py:12`, without the code."""
    return line.split("  ")[0]


def listing(holders: list[Holder]) -> str:
    return "; ".join(f"{short_name(holder.name)}, {size(holder.bytes)}" for holder in holders)


def categories_listing(holders: Holders) -> str:
    return ", ".join(f"{holder.name} {size(holder.bytes)}" for holder in holders.categories)


def library_line_sentence(holders: Holders) -> str:
    """The user's line may be no more than `trainer.train()`."""
    if not (holders.library_lines and holders.lines) or holders.library_lines[0].name == holders.lines[0].name:
        return ""
    if (largest := holders.library_lines[0]).bytes < holders.earlier_bytes + holders.no_line_bytes:
        return ""
    return f"Of the libraries' lines, {short_name(largest.name)} holds the most, {size(largest.bytes)}."


def largest_line_sentence(holders: Holders) -> str:
    """A line is said to hold the most only if what has no line cannot outweigh it."""
    lineless, reason = holders.earlier_bytes + holders.no_line_bytes, "has no recorded line"
    if not holders.lines:
        return "No source line was recorded for any of it." if lineless else ""
    line, held = short_name(holders.lines[0].name), holders.lines[0].bytes
    if held >= lineless:
        return f"{line} holds the most, {size(held)}."
    if holders.earlier_bytes >= 0.9 * lineless:
        lineless, reason = holders.earlier_bytes, "predates the recording, so it has no line"
    amount = f"Most of it, {size(lineless)}," if 2 * lineless > holders.requested_bytes else f"{size(lineless)} of it"
    return f"{amount} {reason}; of the rest, {line} holds {size(held)}."
