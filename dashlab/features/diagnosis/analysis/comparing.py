"""Words for runs and replays that stand side by side."""

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.caveats.caught_failures import lost_work_sentence
from dashlab.analysis.failure import need_sentence, spare_room
from dashlab.analysis.findings import when
from dashlab.analysis.summary import NO_LIMIT_NO_TEST, RECORDING_ENDS
from dashlab.analysis.usage import floor_bytes
from dashlab.features.diagnosis.records.advice import Comparison
from dashlab.records.outcomes import Outcome
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import format_size as size

TEACHING_ALLOCATORS = "Direct, pool, hybrid and arena are teaching models: PyTorch has no setting that selects them."
_SAME_WITHIN = 0.005
_SAME_WORK_WITHIN = 0.02


def choice_name(choice: AllocatorChoice, current: AllocatorChoice) -> str:
    """Leaves out the capacity, which a whole comparison shares."""
    caching = choice.allocator == "caching"
    parts = [choice.alloc_conf or "default settings" if caching else f"{choice.allocator} allocator"]
    if choice.torch_version != current.torch_version:
        parts.append(f"torch {choice.torch_version}")
    name = ", ".join(parts + choice.habits())
    if not caching:
        name += " (not in PyTorch)"
    if vars(choice) | {"capacity_bytes": None} == vars(current) | {"capacity_bytes": None}:
        name += " (now)"
    return name


def ranked(outcomes: list[Outcome]) -> list[Outcome]:
    """PyTorch's own first. A failure lowers the peak, so those that fail come last, by how far they got."""

    def rank(outcome: Outcome) -> tuple[bool, bool, int]:
        failure = outcome.first_failure
        teaching = outcome.settings.allocator != "caching"
        return teaching, failure is not None, -failure.event if failure else outcome.peak_reserved_bytes

    return sorted(outcomes, key=rank)


def first_failure(outcome: Outcome) -> str:
    if not (failure := outcome.first_failure):
        return "none"
    place = f"in step {failure.step}" if failure.step else f"at event {failure.event:,}"
    if failure.row:
        place = f"at row {failure.row:,} of the log"
    return f"{size(failure.requested_bytes)} {place if failure.event else 'at the start'}"


def floor_sentence(analysed: AnalysedRun, floor: int) -> str:
    if not analysed.has_history:
        return f"No allocator can hold the snapshot's tensors in less than {size(floor)}."
    text, served = f"No allocator can reserve less than the {size(floor)} that tensors need", analysed.summary
    if floor <= served.peak_requested_bytes:
        return f"{text}."
    if analysed.placement.origin == "replayed":  # where the peak of what was served is only that of the capacity
        return f"{text}, counting what failed."
    return f"{text}, counting what failed. Without that they peak at {size(served.peak_requested_bytes)}."


def fresh_start_sentence(recorded: Outcome, fresh: Outcome | None) -> str:
    """Why a change is not measured against the figures that `inspect` gives."""
    if fresh is None:
        return ""
    figures = []
    if fresh.driver_allocations != recorded.driver_allocations:
        figures.append(f"make {fresh.driver_allocations:,} driver calls (recorded: {recorded.driver_allocations:,})")
    if size(fresh.peak_reserved_bytes) != size(recorded.peak_reserved_bytes) and not (fresh.ooms or recorded.ooms):
        figures.append(f"reserve {size(fresh.peak_reserved_bytes)} (recorded: {size(recorded.peak_reserved_bytes)})")
    if not figures:
        return ""
    return (
        "A changed setting is replayed from an empty allocator, which must first take what was reserved before the "
        f"recording began. Replayed that way, the present settings {' and '.join(figures)}."
    )


def comparison_notes(analysed: AnalysedRun, comparison: Comparison) -> list[str]:
    outcomes, run = comparison.outcomes, analysed.run
    recorded = next((outcome for outcome in outcomes if outcome.settings == run.placement.choice), None)
    notes = [TEACHING_ALLOCATORS]
    if not analysed.has_history:
        return [*notes, "With no history, a replay only packs the live tensors anew: it says nothing of the peak."]
    if lost_work := lost_work_sentence(run):
        notes.append(f"{lost_work} No row counts such a failure, or shows that it is fixed.")
    capacity = outcomes[0].settings.capacity_bytes
    if capacity is None and (run.was_cut_short or analysed.fails):
        notes.append("With no limit on memory nothing can fail, so no row shows that the failure is fixed.")
    elif capacity is not None and comparison.floor_bytes > capacity:
        notes.append(f"Tensors need {size(comparison.floor_bytes - capacity)} more than the capacity, so no row fits.")
    elif capacity is not None and run.was_cut_short and not all(outcome.ooms for outcome in outcomes):
        notes.append(f"A row with no failure gets past the recorded one in {size(capacity)}. {RECORDING_ENDS}")
    if recorded and (baseline := fresh_start_sentence(recorded, comparison.fresh_start)):
        notes.append(baseline)
    return notes


def fix_verdict(before: AnalysedRun, after: AnalysedRun) -> tuple[bool | None, str]:
    """Whether the change helped, or None where the two runs cannot show it, and why."""
    old, new = before.summary, after.summary
    if not (before.has_history and after.has_history):
        return None, "No verdict: a snapshot with no history shows neither its peak nor a failure."
    if after.failed_moment is not None:
        place, need = when(after.trace, after.failed_moment), need_sentence(after)
        if before.failed_moment is None:
            return False, f"Worse: it now runs out of memory, {place}. {need}".rstrip()
        earlier = when(before.trace, before.failed_moment)
        return False, f"Not fixed: it still runs out of memory, {place}. Before, it did {earlier}. {need}".rstrip()
    if lost_work := lost_work_sentence(after.run):
        return None, f"No verdict: this run left out some work. {lost_work}"
    if before.fails:
        return _without_the_failure(before, after)
    saved = old.peak_reserved_bytes - new.peak_reserved_bytes
    course = f"from {size(old.peak_reserved_bytes)} to {size(new.peak_reserved_bytes)}.{_other_work(before, after)}"
    if abs(saved) <= _SAME_WITHIN * old.peak_reserved_bytes:
        return None, f"No real change: the reserved peak goes {course}"
    if saved > 0:
        return True, f"Better: the reserved peak falls by {size(saved)}, {course}"
    return False, f"Worse: the reserved peak rises by {size(-saved)}, {course}"


def _without_the_failure(before: AnalysedRun, after: AnalysedRun) -> tuple[bool | None, str]:
    """It is a fix only if it holds in the memory that the failed run had."""
    limit, capacity = before.placement.choice.capacity_bytes or 0, after.placement.choice.capacity_bytes
    reserved = after.summary.peak_reserved_bytes
    untested = capacity is None and after.placement.origin == "replayed"
    if untested or (reserved > limit and (capacity is None or capacity > limit)):
        had = f"{size(reserved)} is reserved, and the run that failed had {size(limit)}."
        text = f"No failure, but {had}" if reserved > limit else f"No verdict: {had}"
        if untested:
            text += f" {NO_LIMIT_NO_TEST}"
        return None, f"{text} Replay it with that capacity to test the change."
    if after.run.was_cut_short:
        return True, f"In replay it gets past the failure{spare_room(after)}. {RECORDING_ENDS}"
    if after.run.source.error:
        return None, "No verdict: this run has no failure, but it ended early, with an error."
    return True, f"Fixed: this run has no failure, and reserves {size(reserved)}.{_other_work(before, after)}"


def _other_work(before: AnalysedRun, after: AnalysedRun) -> str:
    old, new = floor_bytes(before.trace), floor_bytes(after.trace)
    if abs(new - old) <= _SAME_WORK_WITHIN * old:
        return ""
    return f" The work differs too: tensors need {size(new)} instead of {size(old)}."
