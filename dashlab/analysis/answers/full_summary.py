"""The summary with all the keys that a command prints under --json, and that a result has in Python."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.failure import failure_figures, headroom_bytes, unmet_need
from dashlab.analysis.holders import main_holders
from dashlab.analysis.summary import Summary
from dashlab.analysis.whole.numbers import with_event_number
from dashlab.records.outcomes import FailureFigures, Holders
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Resident


@dataclass(frozen=True)
class FullSummary(Summary):
    settings: AllocatorChoice
    resident: Resident | None  # only for a run on the CPU
    has_history: bool  # false for a snapshot that holds only its final state
    devices: list[int]  # all those that a snapshot has memory on
    failure: FailureFigures | None  # the first that the program did not catch
    headroom_bytes: int | None  # of a replay that has a capacity and no failure
    holders: Holders  # at the first failure, or else at the peak
    need: Holders | None  # where tensors need more than the capacity: what makes up their peak


def full_summary(analysed: AnalysedRun) -> FullSummary:
    run, failure, need = analysed.run, failure_figures(analysed), unmet_need(analysed)
    settings, is_recorded = run.placement.choice, run.placement.origin == "recorded"
    if is_recorded and not analysed.has_history:  # only the ties in a history reveal the version
        settings = replace(settings, torch_version=None)  # type: ignore[arg-type]
    return FullSummary(
        **vars(analysed.summary),
        settings=settings,
        resident=run.resident,
        has_history=analysed.has_history,
        devices=run.source.devices,
        failure=failure and with_event_number(failure, run.trace),
        headroom_bytes=None if is_recorded else headroom_bytes(analysed),
        holders=with_event_number(main_holders(analysed), run.trace),
        need=need and with_event_number(need, run.trace),
    )


def summary_keys(summary: FullSummary) -> dict[str, Any]:
    """As plain data, but with `step_peaks` left empty: a log can give millions of steps."""
    values: dict[str, Any] = {field.name: getattr(summary, field.name) for field in fields(FullSummary)}
    return asdict(replace(FullSummary(**values), step_peaks=[]))
