"""A run's headline figures, with where they came from."""

from dataclasses import dataclass

from dashlab.allocators.replay import check_choice
from dashlab.analysis.caveats.caught_failures import caught_rows, caught_warnings
from dashlab.analysis.spans import Spans
from dashlab.analysis.state import state_at
from dashlab.analysis.step_peaks import find_step_peaks
from dashlab.analysis.usage import allocated_over_time, floor_bytes, requested_over_time
from dashlab.records.outcomes import StepPeak
from dashlab.records.plurals import count_of
from dashlab.records.run import Run
from dashlab.records.sizes import KIB, format_size

GOOD_MATCH = 0.99
RECORDING_ENDS = "The recording ends there, so it cannot show what the program would have asked for next."
NO_LIMIT_NO_TEST = "With no limit on memory nothing can fail, so this replay does not show that the failure is fixed."


@dataclass(frozen=True)
class Provenance:
    requests: str
    placement: str
    device: str
    torch_version: str  # that made the recording, where known
    formulas: bool  # whether the steps were computed from a law
    traced_steps: list[int]  # if so, those that a trace confirmed, counted from 1


@dataclass(frozen=True)
class Summary:
    """Its fields are the keys of the command line's JSON."""

    peak_requested_bytes: int  # each peak includes the weights, and whatever was live when recording began
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    overhead: float
    fragmentation: float
    driver_allocations: int  # the calls that took memory from the driver
    retries: int
    ooms: int  # the requests that failed
    caught_ooms: int  # of those, the ones after which the program went on
    allocations: int
    steps: int
    placement_match: float | None  # None with no recorded history
    provenance: Provenance
    warnings: list[str]
    assumptions: list[str]  # sentences on what was made up, guessed or left out
    step_peaks: list[StepPeak]


def has_history(run: Run) -> bool:
    """False for a snapshot that records no allocation. Its peaks, driver calls and failures are then unknown."""
    return run.source.requests != "measured on CUDA" or bool(run.trace.birth.any())


def summarise(run: Run, spans: Spans) -> Summary:
    trace, placement, source = run.trace, run.placement, run.source
    requested = requested_over_time(trace, placement)
    peak_requested = int(requested.max())
    peak_reserved = int(placement.driver.change.cumsum().max(initial=0))
    counts = _counts(run)
    at_peak = state_at(run, spans, int(requested.argmax()))
    warnings = run.warnings + caught_warnings(run) + _replay_warnings(run, counts["ooms"] - len(caught_rows(run)))
    if source.error:
        warnings.insert(0, f"{source.error} The run ends there.")
    return Summary(
        peak_requested_bytes=peak_requested,
        peak_allocated_bytes=int(allocated_over_time(trace, placement).max()),
        peak_reserved_bytes=peak_reserved,
        overhead=1 - peak_requested / peak_reserved if peak_reserved else 0.0,
        fragmentation=int(at_peak.holes.stranded.sum()) / max(1, int(at_peak.segments.size.sum())),
        driver_allocations=counts["driver_allocations"],
        retries=counts["retries"],
        ooms=counts["ooms"],
        caught_ooms=len(caught_rows(run)),
        allocations=counts["allocations"],
        steps=trace.stream_steps,
        placement_match=run.placement_match,
        provenance=Provenance(
            requests=source.requests,
            placement=placement.origin,
            device=source.device,
            torch_version=source.torch_version,
            formulas=run.uses_formulas,
            traced_steps=sorted(step + 1 for step in run.traced_steps),
        ),
        warnings=warnings,
        assumptions=run.assumptions,
        step_peaks=find_step_peaks(run, requested),
    )


def _counts(run: Run) -> dict[str, int]:
    """Peaks need no such care, since a trace keeps the steps that hold them."""
    placement = run.placement
    kept = {
        "driver_allocations": len(placement.acquisitions),
        "retries": len(placement.retries),
        "ooms": len(placement.failed),
        "allocations": int(((run.trace.birth > 0) & (placement.block_size > 0)).sum()),
    }
    return {name: run.whole.total(name) for name in kept} if run.whole else kept


def _replay_warnings(run: Run, failed: int) -> list[str]:
    warnings = []
    if run.placement_match is not None and run.placement_match < GOOD_MATCH:
        warnings.append(
            f"Under the recording's own settings, replay puts only {run.placement_match:.1%} of allocations at their "
            "recorded address, so replayed figures for it are estimates."
        )
    choice = run.placement.choice
    if run.placement.origin == "recorded":
        return warnings
    settings = check_choice(choice)
    needed = format_size(floor_bytes(run.trace))
    limited = choice.capacity_bytes is not None
    possible_warnings = {
        f"The peaks leave out {count_of(failed, 'failed request')}, so they can be below the need of {needed}.": failed,
        f"This replay gets past the recorded failure. {RECORDING_ENDS}": run.was_cut_short and limited and not failed,
        NO_LIMIT_NO_TEST: run.was_cut_short and not limited,
        f"The capacity is only {choice.capacity_bytes} bytes. For gibibytes, write {choice.capacity_bytes}GiB.": (
            (choice.capacity_bytes or KIB) < KIB
        ),
        f"The {choice.allocator} allocator ignores the settings.": choice.allocator != "caching" and choice.alloc_conf,
        "A memory fraction has no effect without a capacity to take the fraction of.": (
            settings.memory_fraction < 1 and choice.capacity_bytes is None
        ),
        "garbage_collection_threshold has no effect in torch without a memory fraction below 1.": (
            settings.garbage_collection_threshold and settings.memory_fraction == 1
        ),
        "This run has no steps to empty the cache between.": choice.empty_cache_every and len(run.trace.shapes) < 2,
    }
    return warnings + [text for text, applies in possible_warnings.items() if applies]
