"""Results as a few readable lines, or as JSON."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

import numpy as np
from tabulate import tabulate

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.caveats.assumptions import grouped_assumptions
from dashlab.analysis.failure import failure_figures, failure_sentence, headroom_bytes, unmet_need
from dashlab.analysis.findings import headline, provenance_line, step_name
from dashlab.analysis.holders import NEED_TITLE, by_line, categories_listing, holders_at, holders_title, main_holders
from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.search import search
from dashlab.analysis.terms.sentences import sum_sentence, superlinear_sentences
from dashlab.analysis.terms.sums import sum_for_run
from dashlab.analysis.usage import floor_bytes
from dashlab.analysis.whole.numbers import with_event_number
from dashlab.records.messages import Message
from dashlab.records.outcomes import Holder, Holders, StepPeak
from dashlab.records.run import Run
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size
from dashlab.records.trace import Category, ints

_STEPS_LISTED = 8
_STEPS_WRITTEN_AT_ONCE = 10_000


def plain(text: str) -> str:
    """Names and messages from users' files must not steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def print_result(result: dict[str, Any], lines: list[str], as_json: bool) -> None:
    warnings = [f"Warning: {warning}" for warning in result.get("warnings", ())]
    print(json.dumps(result, default=_as_data) if as_json else plain("\n".join(lines + warnings)))


def _as_data(value: object) -> object:
    """A message is its text, and any other record its fields."""
    return str(value) if isinstance(value, Message) else vars(value)


def title_lines(run: Run) -> list[str]:
    source = run.source
    title = f"{source.name}: {source.description}"
    if source.device_index is not None:
        title += f", {source.device}"
    if len(source.devices) < 2:
        return [title]
    others = ", ".join(str(device) for device in source.devices if device != source.device_index)
    return [f"{title}. Its other devices: {others}; choose one with --device-index."]


def holder_lines(title: str, holders: Holders) -> list[str]:
    if not holders.requested_bytes:
        return []
    if [holder.name for holder in holders.categories] != [Category.UNKNOWN.label]:
        title += f" ({categories_listing(holders)})"
    lines = ["", f"{title}:", *_listed(by_line(holders))]
    if holders.library_lines and holders.library_lines != holders.lines:
        lines += ["By the libraries' lines:", *_listed(holders.library_lines)]
    if holders.modules:
        lines += ["By module:", *_listed(holders.modules)]
    return lines


def _listed(holders: list[Holder]) -> list[str]:
    return [f"  {format_size(holder.bytes):>10}  {holder.name}" for holder in holders]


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


def _assumption_lines(assumptions: list[str]) -> list[str]:
    lines = [f"  - {text}" for text in grouped_assumptions(assumptions)]
    return ["", "Assumptions:", *lines] if lines else []


def print_summary(run: Run, as_json: bool, query: str | None = None, shown_step: int | None = None) -> None:
    """`shown_step` is a step of the stream that the trace holds, counted from 0."""
    analysed = AnalysedRun(run)
    matches = [] if query is None else search(run.trace, query, analysed.peak_moment)
    failure, holders, need = failure_figures(analysed), main_holders(analysed), unmet_need(analysed)
    result: dict[str, Any] = asdict(replace(analysed.summary, step_peaks=[])) | {
        "settings": asdict(run.placement.choice),
        "resident": run.resident and asdict(run.resident),
        "has_history": analysed.has_history,
        "devices": run.source.devices,
        "failure": failure and asdict(with_event_number(failure, run.trace)),
        "headroom_bytes": headroom_bytes(analysed) if run.placement.origin == "replayed" else None,
        "holders": asdict(with_event_number(holders, run.trace)),
        "need": need and asdict(with_event_number(need, run.trace)),
    }
    if not analysed.has_history and run.placement.origin == "recorded":
        result["settings"]["torch_version"] = None  # only the ties in a history reveal it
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
    lines += holder_lines(NEED_TITLE, need) if need else holder_lines(holders_title(analysed), holders)
    if query is not None:
        live = "Live at the peak" if analysed.has_history else "Live"
        lines += ["", f"{live}, from stacks that match {query!r}:" if matches else f"No stack matches {query!r}."]
        lines += [
            f"  {format_size(m.at_peak_bytes):>10}  {m.line} ({m.allocations:,} allocations)" for m in matches[:20]
        ]
        lines += ["Those counts cover only the steps that are kept."] if matches and run.whole else []
    lines += (
        _law_lines(run) + step_lines + _step_lines(analysed.summary.step_peaks) + _assumption_lines(run.assumptions)
    )
    if failure:
        hint = "For what to change, run 'dashlab advise' on the recording"
        if run.source.is_script:
            hint += " (-o FILE saves it)"
        if run.placement.origin == "replayed":
            hint += ", with the same replay flags"
        lines += ["", f"{hint}."]
        if run.source.requests == "predicted" and not run.source.is_script:
            lines.append(
                "'dashlab plan', with the model and its flags, predicts what LoRA and other changes would save."
            )
    print_result(result, [*lines, "", provenance_line(run)], as_json=False)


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


def table_lines(titles: Sequence[str], rows: Iterable[Sequence[str]], figures: bool = False) -> list[str]:
    """With `figures`, every column but the first is aligned to the right."""
    alignment = ["left", *["right" if figures else "left"] * (len(titles) - 1)]
    table = tabulate([titles, *rows], tablefmt="plain", colalign=alignment, disable_numparse=True)
    return table.splitlines()
