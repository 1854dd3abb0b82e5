"""Results as a few readable lines, or as JSON."""

import json
from dataclasses import asdict

from dashlab.analysis.explored import Explored
from dashlab.analysis.findings import headline, provenance_line
from dashlab.records.run import Run
from dashlab.records.sizes import format_size


def plain(text: str) -> str:
    """Names and messages from users' files must not steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def print_summary(run: Run, as_json: bool) -> None:
    explored = Explored(run)
    summary = explored.summary
    if as_json:
        resident = run.resident and asdict(run.resident)
        print(json.dumps(asdict(summary) | {"settings": asdict(run.placement.choice), "resident": resident}))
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
    lines += ["", provenance_line(run), *(f"Warning: {warning}" for warning in summary.warnings)]
    print(plain("\n".join(lines)))
