"""Advice in words: the verdict, and what each change gains and costs."""

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.answers.smaller_batch import fixed_bytes
from dashlab.analysis.caveats.caught_failures import lost_work_sentence
from dashlab.analysis.failure import (
    allowed_bytes,
    failure_figures,
    need_amount,
    need_sentence,
    set_aside_sentence,
    spare_room,
    unmet_need,
)
from dashlab.analysis.findings import holders_sentence, peak_sentence, pile_sentence, when
from dashlab.analysis.holders import main_holders
from dashlab.analysis.summary import NO_LIMIT_NO_TEST, RECORDING_ENDS
from dashlab.features.diagnosis.analysis.remedies import is_capped
from dashlab.features.diagnosis.records.advice import Advice
from dashlab.records.outcomes import Holders
from dashlab.records.plurals import count_of
from dashlab.records.run import Run
from dashlab.records.sizes import format_size as size
from dashlab.records.trace import Category

_SMALL_SAVING_SHARE = 0.05


def verdict(original: Run, current: AnalysedRun, advice: list[Advice], tried: int, restart_passes: bool) -> str:
    if not current.has_history:
        return "With no history, the peak is unknown and no change can be tested."
    opening = _at_this_capacity(original, current)
    if (current.fails or original.was_cut_short) and (pile := pile_sentence(current)):
        opening += f"{pile} If that goes on, a setting, a smaller batch or a larger card only delays the failure. "
    if current.fails:
        return opening + _after_a_failure(current, advice, tried, restart_passes)
    if lost_work := lost_work_sentence(current.run):
        untested = "The rest of that pass is unknown, so no change is tested against it. A smaller batch may fit."
        return f"{lost_work} {untested} For the work that was done: {_with_no_failure(current, advice, tried)}"
    return opening + _with_no_failure(current, advice, tried)


def _at_this_capacity(original: Run, current: AnalysedRun) -> str:
    """Whether it fits, where that is news: under another capacity, with the whole need known, or after a failure."""
    capacity, own = current.placement.choice.capacity_bytes, original.own_choice.capacity_bytes
    if capacity is None:
        return f"{NO_LIMIT_NO_TEST} " if original.was_cut_short or len(original.uncaught_failures) else ""
    if current.failed_moment is not None:
        if capacity == own:
            return f"{need_sentence(current)} ".lstrip()
        place = when(current.trace, current.failed_moment)
        return f"In {size(capacity)} it runs out of memory {place}: tensors need {need_amount(current)} in all. "
    if original.was_cut_short:
        less = f" The job had only {size(own)}." if own and own < capacity else ""
        return f"In {size(capacity)} it gets past the recorded failure{spare_room(current)}.{less} {RECORDING_ENDS} "
    if capacity == own and not len(original.uncaught_failures):
        return ""
    return f"It fits in {size(capacity)}{spare_room(current)}. "


def _after_a_failure(current: AnalysedRun, advice: list[Advice], tried: int, restart_passes: bool) -> str:
    failure, capacity = failure_figures(current), allowed_bytes(current.placement.choice)
    assert failure
    if is_capped(current, failure):
        return (
            f"The device had {size(failure.device_free_bytes)} free when a request for {size(failure.requested_bytes)} "
            "failed, so the process was probably capped. Raise or remove its memory fraction, if it has one."
        )
    ends = f" {RECORDING_ENDS}" if current.run.was_cut_short else ""
    if restart_passes:
        return (
            "Replayed from an empty allocator, the same settings get past the failure, so what was cached before "
            f"the recording began had a part in it.{ends}"
        )
    if advice:
        return f"{advice[0].change}. In replay that gets past the failure, with {gain(advice[0])}.{ends}"
    if need := unmet_need(current):
        return _beyond_any_setting(need, capacity)
    if failure.requested_bytes > capacity:
        return (
            f"One request, of {size(failure.requested_bytes)}, is larger than all the {size(capacity)} that the job "
            "could use. No allocator setting can help, so that tensor must be smaller."
        )
    if set_aside := set_aside_sentence(failure):
        return f"None of the {tried} changes tried gets past the failure. {set_aside} That would have been enough."
    holders = main_holders(current)
    held = holders_sentence(f"Tensors held {size(holders.requested_bytes)} then", holders)
    return f"None of the {tried} changes tried gets past the failure, so the job must ask for less. {held}"


def _beyond_any_setting(need: Holders, capacity_bytes: int) -> str:
    text = "No allocator setting can close that gap, so the job must ask for less."
    if (largest := need.categories[0]).name != Category.UNKNOWN.label:
        text += f" The largest part is {largest.name}, {size(largest.bytes)}."
    if fixed_bytes(need) > capacity_bytes:
        text += " No smaller batch would fit either."
    return text


def _with_no_failure(current: AnalysedRun, advice: list[Advice], tried: int) -> str:
    if not advice:
        return f"None of the {tried} changes tried lowers the reserved peak. {peak_sentence(current)}"
    first = advice[0]
    if is_small_saving(first, current.summary.peak_reserved_bytes):
        return f"No setting saves more than {size(first.saved_bytes)}. {peak_sentence(current)}"
    return f"{first.change}. In replay, {size(first.peak_reserved_bytes)} is reserved, {gain(first)}."


def is_small_saving(advice: Advice, reserved_bytes: int) -> bool:
    return advice.headroom_bytes is None and advice.saved_bytes < _SMALL_SAVING_SHARE * reserved_bytes


def gain(advice: Advice) -> str:
    if advice.headroom_bytes is None:
        return f"{size(advice.saved_bytes)} less"
    return f"{size(advice.headroom_bytes)} to spare"


def price(advice: Advice) -> str:
    calls, extra = advice.driver_allocations, advice.extra_driver_allocations
    if not extra:
        return "no more driver calls"
    change = count_of(abs(extra), "more driver call" if extra > 0 else "fewer driver call")
    return f"{change} ({calls:,} against {calls - extra:,})"
