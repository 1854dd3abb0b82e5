"""Advice, comparisons and diagnoses, as readable lines or as JSON."""

from dataclasses import asdict

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.answers.listing import title_lines
from dashlab.cli.output import print_result
from dashlab.features.diagnosis.analysis.comparing import (
    choice_name,
    comparison_notes,
    first_failure,
    floor_sentence,
    ranked,
)
from dashlab.features.diagnosis.analysis.listing import report_lines
from dashlab.features.diagnosis.analysis.oom import where_sentence
from dashlab.features.diagnosis.records.advice import Comparison, Report
from dashlab.features.diagnosis.records.oom import Diagnosis, OomMessage
from dashlab.records.run import Run
from dashlab.records.sizes import format_size


def print_report(run: Run, report: Report, as_json: bool) -> None:
    analysed = AnalysedRun(run)
    lines = report_lines(report, analysed.has_history)
    # Only a change of settings has an alloc_conf.
    listed = [{key: value for key, value in asdict(advice).items() if value is not None} for advice in report.advice]
    _print_replayed(analysed, asdict(report) | {"advice": listed}, lines, as_json, replayed=analysed.has_history)


def print_comparison(run: Run, comparison: Comparison, as_json: bool) -> None:
    analysed, current = AnalysedRun(run), comparison.outcomes[0].settings
    limit = "no limit" if current.capacity_bytes is None else f"a capacity of {format_size(current.capacity_bytes)}"
    row = "{reserved:>11} {fragmentation:>6} {calls:>8} {retries:>8} {fits:>11}  {name}".format
    lines = [floor_sentence(analysed, comparison.floor_bytes), ""]
    lines.append(
        row(
            reserved="Reserved",
            fragmentation="Frag.",
            calls="Driver",
            retries="Retries",
            fits="Fits in",
            name=f"Replayed with {limit}, and",
        )
    )
    for outcome in ranked(comparison.outcomes):
        fits = format_size(outcome.smallest_capacity_bytes) if outcome.smallest_capacity_bytes else "-"
        name = choice_name(outcome.settings, current)
        if outcome.ooms:  # skipping the failed requests flatters every other figure
            name += f": asking for {first_failure(outcome)}"
            lines.append(row(reserved="FAILS", fragmentation="-", calls="-", retries="-", fits=fits, name=name))
            continue
        name += f": {format_size(outcome.headroom_bytes)} to spare" if outcome.headroom_bytes is not None else ""
        lines.append(
            row(
                reserved=format_size(outcome.peak_reserved_bytes),
                fragmentation=f"{outcome.fragmentation:.0%}",
                calls=f"{outcome.driver_allocations:,}",
                retries=f"{outcome.retries:,}",
                fits=fits,
                name=name,
            )
        )
    _print_replayed(analysed, asdict(comparison), [*lines, "", *comparison_notes(analysed, comparison)], as_json)


def _print_replayed(
    analysed: AnalysedRun, result: dict[str, object], lines: list[str], as_json: bool, replayed: bool = True
) -> None:
    """Every what-if carries the check of replay against the recording."""
    run, summary = analysed.run, analysed.summary
    provenance = asdict(summary.provenance) | ({"placement": "replayed"} if replayed else {})
    origin = f"Requests {run.source.requests}."
    if run.law:
        origin += " Steps were computed from formulas."
    if replayed:
        origin += " Figures replayed."
    if run.placement_match is not None:
        origin += f" Replay matches {run.placement_match:.1%} of the recorded addresses."
    checks = {"provenance": provenance, "warnings": summary.warnings, "placement_match": run.placement_match}
    print_result(result | checks, [*title_lines(run), *lines, "", origin], as_json)


def print_diagnosis(message: OomMessage, diagnosis: Diagnosis, as_json: bool) -> None:
    figures = asdict(message) | {"cached_bytes": message.cached_bytes, "outside_bytes": message.outside_bytes}
    for private in ("kind", "cache_is_printed"):
        del figures[private]
    reading = {"diagnosis": diagnosis.name, "text": diagnosis.text, "next_steps": diagnosis.next_steps}
    lines = [f"{diagnosis.name}: {diagnosis.text}", where_sentence(message), ""]
    lines += [f"- {step}" for step in diagnosis.next_steps]
    print_result(reading | {"short_by_bytes": diagnosis.short_by_bytes} | figures, lines, as_json)
