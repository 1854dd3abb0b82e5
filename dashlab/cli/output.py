"""Results as a few readable lines, or as JSON."""

import json
from dataclasses import asdict
from typing import Any

from dashlab.analysis.advice import price
from dashlab.analysis.explored import Explored
from dashlab.analysis.findings import headline, provenance_line
from dashlab.analysis.oom import Diagnosis
from dashlab.analysis.search import search
from dashlab.records.oom import OomMessage
from dashlab.records.outcomes import Comparison, Report
from dashlab.records.run import Run
from dashlab.records.sizes import format_size


def plain(text: str) -> str:
    """Names and messages from users' files must not steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def print_result(result: dict[str, Any], lines: list[str], as_json: bool) -> None:
    warnings = [f"Warning: {warning}" for warning in result.get("warnings", ())]
    print(json.dumps(result) if as_json else plain("\n".join(lines + warnings)))


def print_summary(run: Run, as_json: bool, query: str | None = None) -> None:
    explored = Explored(run)
    matches = [] if query is None else search(run.trace, query, explored.peak_moment)
    summary = explored.summary
    if as_json:
        found = {} if query is None else {"matches": [asdict(match) for match in matches]}
        resident = run.resident and asdict(run.resident)
        print(json.dumps(asdict(summary) | {"settings": asdict(run.placement.choice), "resident": resident} | found))
        return
    rows = {
        "Peak requested": format_size(summary.peak_requested_bytes),
        "Peak allocated": format_size(summary.peak_allocated_bytes),
        "Peak reserved": format_size(summary.peak_reserved_bytes),
        "Overhead": f"{summary.overhead:.1%}",
        "Fragmentation at the peak": f"{summary.fragmentation:.1%}",
        "Driver allocations": f"{summary.driver_allocations:,}",
        "Out-of-memory failures": f"{summary.ooms:,}",
    }
    if summary.placement_match is not None:
        rows["Replay matches the recording"] = f"{summary.placement_match:.1%} of addresses"
    if run.resident and run.resident.after_step_bytes:
        start, end = run.resident.start_bytes, run.resident.after_step_bytes[-1]
        rows["Process's resident memory"] = f"{format_size(start)} before the steps, {format_size(end)} after"
    lines = [f"{run.source.name}: {run.source.description}", headline(explored), ""]
    lines += [f"  {label:<30}{value}" for label, value in rows.items()]
    if query is not None:
        lines += [
            "",
            f"Live at the peak, from stacks that match {query!r}:" if matches else f"No stack matches {query!r}.",
        ]
        lines += [
            f"  {format_size(m.at_peak_bytes):>10}  {m.line} ({m.allocations:,} allocations)" for m in matches[:20]
        ]
    lines += ["", provenance_line(run), *(f"Warning: {warning}" for warning in summary.warnings)]
    print(plain("\n".join(lines)))


def _print_replayed(run: Run, result: dict[str, object], lines: list[str], as_json: bool) -> None:
    """Every what-if carries the check of replay against the recording."""
    summary = Explored(run).summary
    if as_json:
        origin = {"provenance": asdict(summary.provenance) | {"placement": "replayed"}, "warnings": summary.warnings}
        print(json.dumps(result | origin | {"placement_match": run.placement_match}))
        return
    match = (
        "" if run.placement_match is None else f" Replay matches {run.placement_match:.1%} of the recorded addresses."
    )
    lines += [
        "",
        f"Requests {run.source.requests}. Figures replayed.{match}",
        *(f"Warning: {w}" for w in summary.warnings),
    ]
    print(plain("\n".join(lines)))


def print_report(run: Run, report: Report, as_json: bool) -> None:
    lines = list(filter(None, [report.failure_text, report.verdict]))
    for rank, advice in enumerate(report.advice, 1):
        lines += ["", f"{rank}. {advice.change}: {format_size(advice.peak_reserved_bytes)} reserved, {price(advice)}"]
        lines += [f"   {text}" for text in (advice.paste, advice.caveat) if text]
    lines += ["", report.growth.text]
    lines += [f"  {format_size(line.bytes_per_step):>10} a step  {line.line}" for line in report.growth.lines]
    # Only a change of settings has an alloc_conf.
    listed = [{key: value for key, value in asdict(advice).items() if value is not None} for advice in report.advice]
    _print_replayed(run, asdict(report) | {"advice": listed}, lines, as_json)


def print_comparison(run: Run, comparison: Comparison, as_json: bool) -> None:
    row = "{:>11} {:>6} {:>8} {:>8} {:>9} {:>12}  {}".format
    lines = [f"No allocator can reserve less than the {format_size(comparison.floor_bytes)} that tensors need.", ""]
    lines.append(row("Reserved", "Frag.", "Driver", "Retries", "Failures", "Fits in", "Replayed with"))
    for outcome in sorted(comparison.outcomes, key=lambda outcome: (outcome.ooms > 0, outcome.peak_reserved_bytes)):
        fits = format_size(outcome.smallest_capacity_bytes) if outcome.smallest_capacity_bytes else "-"
        counts = (f"{count:,}" for count in (outcome.driver_allocations, outcome.retries, outcome.ooms))
        lines.append(
            row(
                format_size(outcome.peak_reserved_bytes),
                f"{outcome.fragmentation:.0%}",
                *counts,
                fits,
                outcome.settings,
            )
        )
    _print_replayed(run, asdict(comparison), lines, as_json)


def print_diagnosis(message: OomMessage, diagnosis: Diagnosis, as_json: bool) -> None:
    if as_json:
        derived = {"cached_bytes": message.cached_bytes, "outside_bytes": message.outside_bytes}
        reading = {"diagnosis": diagnosis.name, "text": diagnosis.text, "next_steps": diagnosis.next_steps}
        print(json.dumps(reading | {"short_by_bytes": diagnosis.short_by_bytes} | asdict(message) | derived))
    else:
        print(f"{diagnosis.name}: {diagnosis.text}\n", *(f"- {step}" for step in diagnosis.next_steps), sep="\n")
