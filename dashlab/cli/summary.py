"""The summary of a run, as readable lines or as JSON."""

import json
import sys
from dataclasses import asdict
from itertools import groupby
from typing import Any

import numpy as np

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.answers.breakdown import Breakdown, breakdown
from dashlab.analysis.answers.full_summary import full_summary, summary_keys
from dashlab.analysis.answers.listing import assumption_lines, holder_lines, title_lines
from dashlab.analysis.answers.smaller_batch import batch_to_try
from dashlab.analysis.failure import failure_sentence
from dashlab.analysis.findings import headline, provenance_line, step_name
from dashlab.analysis.holders import NEED_TITLE, holders_at, holders_title
from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.search import search
from dashlab.analysis.terms.sentences import sum_sentence, superlinear_sentences
from dashlab.analysis.terms.sums import sum_for_run
from dashlab.analysis.usage import floor_bytes
from dashlab.analysis.whole.numbers import with_event_number
from dashlab.cli.output import print_result, table_lines
from dashlab.records.outcomes import StepPeak
from dashlab.records.plurals import count_of
from dashlab.records.run import Run
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size
from dashlab.records.trace import ints

_STEPS_LISTED, _GROUPS_LISTED = 8, 30
_STEPS_WRITTEN_AT_ONCE = 10_000


def _step_lines(peaks: list[StepPeak]) -> list[str]:
    """Steps in a row that read the same share a line. Of many lines, the first, the last and the largest."""
    if len(peaks) < 2 or not any(peak.needs_bytes for peak in peaks):
        return []
    distinct = {id(peak): peak for peak in peaks}  # the steps of a long stream share a few thousand objects
    cells = {key: _step_cells(peak) for key, peak in distinct.items()}
    starts = ints(next(group) for _, group in groupby(range(len(peaks)), key=lambda step: cells[id(peaks[step])]))
    ends, needs = np.append(starts[1:], len(peaks)), ints(peaks[step].needs_bytes for step in starts)
    by_size = 1 + np.argsort(-needs[1:-1], kind="stable")
    shown = []
    for row in sorted({0, len(starts) - 1, *by_size[: _STEPS_LISTED - 2].tolist()}):
        first, last = starts[row] + 1, ends[row]
        shown.append([f"{first}-{last}" if last > first else str(first), *cells[id(peaks[first - 1])]])
    title = "Steps:" if len(shown) == len(starts) else f"Of {len(peaks):,} steps, the first, the last and the largest:"
    table = table_lines(["Step", "Tensors need", "Reserved", "Peak in", "Input"], shown)
    return ["", title, *(f"  {line}" for line in table)]


def _step_cells(peak: StepPeak) -> list[str]:
    return [format_size(peak.needs_bytes), format_size(peak.reserved_bytes), peak.phase, format_shape(peak.shape)]


def _law_lines(run: Run) -> list[str]:
    if not (run.law and (peak := sum_for_run(Outlines(run.law), run.trace))):
        return []
    sentences = [sum_sentence(peak), *superlinear_sentences(peak)]
    return ["", "How memory grows ('dashlab law' says more):", *(f"  {sentence}" for sentence in sentences)]


def print_summary(
    run: Run, as_json: bool, query: str | None = None, shown_step: int | None = None, by: str | None = None
) -> None:
    """`shown_step` is a step of the stream that the trace holds, counted from 0. `by` is a key of `BY`."""
    analysed = AnalysedRun(run)
    summary = full_summary(analysed)
    matches = [] if query is None else search(run.trace, query, analysed.peak_moment)
    failure, need, result = summary.failure, summary.need, summary_keys(summary)
    if groups := by and breakdown(analysed, by):
        result["breakdown"] = asdict(groups)
    if query is not None:
        result["matches"] = [asdict(match) for match in matches]
    step_lines: list[str] = []
    if shown_step is not None:
        result["shown_step"], step_lines = _shown_step(analysed, shown_step)
    if as_json:
        _print_with_step_peaks(result, analysed.summary.step_peaks)
        return
    rows = _figures(analysed) if analysed.has_history else _final_state(analysed)
    lines = [*title_lines(run), headline(analysed), ""]
    lines += [f"  {label:<30}{value}" for label, value in rows.items()]
    lines += ["", failure_sentence(failure)] if failure else []
    title = NEED_TITLE if need else holders_title(analysed)
    lines += _breakdown_lines(title, groups) if groups else holder_lines(title, need or summary.holders)
    if query is not None:
        live = "Live at the peak" if analysed.has_history else "Live"
        lines += ["", f"{live}, from stacks that match {query!r}:" if matches else f"No stack matches {query!r}."]
        lines += [
            f"  {format_size(m.at_peak_bytes):>10}  {m.line} ({m.allocations:,} allocations)" for m in matches[:20]
        ]
        lines += ["Those counts cover only the steps that are kept."] if matches and run.whole else []
    lines += _law_lines(run) + step_lines + _step_lines(analysed.summary.step_peaks) + assumption_lines(run.assumptions)
    if failure:
        lines += ["", *filter(None, [batch_to_try(analysed, failure, need or summary.holders), *_next_commands(run)])]
    print_result(result, [*lines, "", provenance_line(run)], as_json=False)


def _next_commands(run: Run) -> list[str]:
    advise = "For what to change, run 'dashlab advise' on the recording"
    if run.source.is_script:
        advise += " (-o FILE saves it)"
    elif run.placement.origin == "replayed":
        advise += ", with the same replay flags"
    if run.source.requests != "predicted":
        return [f"{advise}."]
    model = "the model's name, config.json or file" if run.source.is_script else "the model and its flags"
    return [f"{advise}.", f"'dashlab plan', with {model}, predicts what checkpointing, LoRA and others would save."]


def _breakdown_lines(title: str, found: Breakdown) -> list[str]:
    groups, others = found.groups[:_GROUPS_LISTED], found.groups[_GROUPS_LISTED:]
    rows = [(group.name, group.bytes, group.blocks) for group in groups]
    if others:
        rows.append((f"{len(others):,} others", sum(g.bytes for g in others), sum(g.blocks for g in others)))
    lines = ["", f"{title}, by {found.by}:"]
    for name, held, blocks in rows:
        lines.append(
            f"  {format_size(held):>10} {held / found.requested_bytes:>5.0%} {count_of(blocks, 'block'):>13}  {name}"
        )
    return lines


def _shown_step(analysed: AnalysedRun, step: int) -> tuple[dict[str, Any], list[str]]:
    trace, peak = analysed.trace, analysed.summary.step_peaks[step]
    position = trace.position_of(step)
    assert position is not None
    holders = holders_at(analysed, int(analysed.step_peaks[position]))
    figures = {"step": step + 1, "row": trace.log_row(position), **asdict(peak)}
    sizes = f"{format_size(peak.peak_requested_bytes)}, and {format_size(peak.reserved_bytes)} is reserved"
    lines = ["", f"In {step_name(trace, position)}, tensors peak at {sizes}."]
    lines += holder_lines("What fills that step's peak", holders)[1:]
    return figures | {"holders": asdict(with_event_number(holders, trace))}, lines


def _print_with_step_peaks(result: dict[str, Any], peaks: list[StepPeak]) -> None:
    """A log can give millions of steps, so their JSON is written a part at a time."""
    others = json.dumps({key: value for key, value in result.items() if key != "step_peaks"})
    sys.stdout.write(f'{others[:-1]}, "step_peaks": [')
    for start in range(0, len(peaks), _STEPS_WRITTEN_AT_ONCE):
        part = json.dumps(list(map(vars, peaks[start : start + _STEPS_WRITTEN_AT_ONCE])))
        sys.stdout.write((", " if start else "") + part[1:-1])
    print("]}")


def _figures(analysed: AnalysedRun) -> dict[str, str]:
    run, summary, placement = analysed.run, analysed.summary, analysed.placement
    rows = {
        "Peak requested": format_size(summary.peak_requested_bytes),
        "Peak allocated": format_size(summary.peak_allocated_bytes),
        "Peak reserved": format_size(summary.peak_reserved_bytes),
        "Overhead": f"{summary.overhead:.1%}",
        "Fragmentation at the peak": f"{summary.fragmentation:.1%}",
        "Driver allocations": f"{summary.driver_allocations:,}",
        "Out-of-memory failures": f"{summary.ooms:,}",
    }
    if (needed := floor_bytes(run.trace)) > summary.peak_requested_bytes:
        rows["Peak requested"] += f" ({format_size(needed)} counting what failed)"
    if summary.retries:
        rows["Retries on a full device"] = f"{summary.retries:,}"
    if summary.caught_ooms:
        rows["Out-of-memory failures"] += f" ({summary.caught_ooms:,} caught by the program)"
    at_start = int((placement.driver.moment[placement.acquisitions] == 0).sum())
    if at_start and summary.placement_match is not None:
        rows["Driver allocations"] += f" ({at_start:,} for what predates the recording, which inspect does not count)"
    if summary.placement_match is not None:
        rows["Replay matches the recording"] = f"{summary.placement_match:.1%} of addresses"
    if run.resident and run.resident.after_step_bytes:
        start, end = run.resident.start_bytes, run.resident.after_step_bytes[-1]
        rows["Process's resident memory"] = f"{format_size(start)} before the steps, {format_size(end)} after"
    return rows


def _final_state(analysed: AnalysedRun) -> dict[str, str]:
    usage, moment = analysed.usage, analysed.peak_moment
    parts = {
        "Requested": usage.requested,
        "Allocated": usage.requested + usage.rounding,
        "Reserved": usage.reserved,
        "Stranded": usage.stranded,
        "Releasable": usage.releasable,
    }
    return {label: format_size(series[moment]) for label, series in parts.items()}
