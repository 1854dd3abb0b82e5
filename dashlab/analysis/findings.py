"""What is worth knowing about a run, in sentences computed from it. They are plain text."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.caveats.assumptions import decisive_assumption
from dashlab.analysis.caveats.caught_failures import caught_sentence, lost_work_sentence
from dashlab.analysis.caveats.setup_peak import first_work, setup_place
from dashlab.analysis.failure import fit_sentence, is_tight, need_sentence, spare_room
from dashlab.analysis.growth import filling_sentence, pile_clause
from dashlab.analysis.holders import holders_at, largest_line_sentence, library_line_sentence, short_name
from dashlab.analysis.law.runs import deciding_steps
from dashlab.analysis.misses import Miss, Reason
from dashlab.analysis.owners import find_pins, source_line
from dashlab.analysis.summary import has_history
from dashlab.analysis.usage import floor_bytes
from dashlab.records.outcomes import Holders
from dashlab.records.run import Run
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size as size
from dashlab.records.trace import EVALUATION, Category, Trace

LITTLE_OVERHEAD = 0.1
_TYPICAL_PIN_SHARE = 0.1
_MOST_STEPS_LISTED = 8
_NEEDED = (Reason.NOT_ENOUGH, Reason.AT_START)


@dataclass(frozen=True)
class Finding:
    title: str
    text: str
    route: str  # the page that shows it
    view: str


def provenance_line(run: Run) -> str:
    placement = run.placement
    if placement.origin == "recorded":
        settings = placement.choice.alloc_conf or "default settings"
        return f"Requests {run.source.requests}. Placement recorded, with {settings}."
    requests = " ".join(filter(None, [f"Requests {run.source.requests}.", formulas_sentence(run)]))
    return f"{requests} Placement replayed: {allocator_words(run)}."


def formulas_sentence(run: Run) -> str:
    """Empty unless the run's steps or tokens were computed from a law."""
    if run.computed_tokens:
        return f"{run.computed_tokens:,} new tokens were computed from formulas, between tokens that were traced."
    if run.law is None:
        return ""
    computed = "Steps were computed from formulas"
    if not run.traced_steps:
        return f"{computed}, and none of them has been checked by a trace yet."
    text = f"{computed}, and a trace checked {_listed_steps(run.traced_steps)}."
    if unchecked := [step for step in deciding_steps(run) if step not in run.traced_steps]:
        text += f" Under these settings the figures also rest on {_listed_steps(unchecked)}, which no trace checked."
    return text


def _listed_steps(steps: list[int]) -> str:
    if len(steps) > _MOST_STEPS_LISTED:
        return f"{len(steps):,} steps"
    *others, last = (str(step + 1) for step in sorted(steps))  # with no separators, which would read as more steps
    return f"steps {', '.join(others)} and {last}" if others else f"step {last}"


def kept_sentence(run: Run) -> str:
    """For whatever shows blocks or events. Empty if the trace holds every step."""
    trace = run.trace
    if len(trace.shapes) == trace.stream_steps:
        return ""
    return (
        f"The figures cover all {trace.stream_steps:,} steps. Blocks and events are kept for {len(trace.shapes):,} of "
        "them, including the first, the last, each peak and any first failure."
    )


def allocator_traits(run: Run) -> list[str]:
    """A snapshot shows its torch version only through the ties in its history."""
    choice = run.placement.choice
    if choice.allocator != "caching":
        return [*choice.traits(), "a teaching model that PyTorch cannot use"]
    return choice.traits(with_version=has_history(run))


def allocator_words(run: Run) -> str:
    return ", ".join(allocator_traits(run))


def when(trace: Trace, moment: int) -> str:
    if place := setup_place(trace, moment):
        return place
    step = trace.step_at(moment)
    if not 0 <= step < len(trace.shapes):
        return f"at event {trace.event_number(moment):,}" if moment else "at the start"
    if (row := int(np.searchsorted(trace.birth, moment))) < len(trace) and trace.phase[row] == EVALUATION:
        return f"in an evaluation, which is counted with step {trace.step_number(step):,}"
    return f"in {step_name(trace, step)}"


def step_name(trace: Trace, position: int) -> str:
    name, row, shape = f"step {trace.step_number(position):,}", trace.log_row(position), trace.shapes[position]
    if row:
        return f"{name} (row {row:,} of the log: {format_shape(shape)})"
    return f"{name} ({format_shape(shape)})" if shape else name


def headline(analysed: AnalysedRun) -> str:
    if analysed.failed_row is not None:
        sentences = [need_sentence(analysed), _failure(analysed, analysed.failed_row), pile_sentence(analysed)]
    elif lost_work := lost_work_sentence(analysed.run):
        sentences = [lost_work, _served(analysed), pile_sentence(analysed)]
    else:
        decision = fit_sentence(analysed)
        sentences = [
            decision,
            _reserve(analysed) if decision else _need_and_reserve(analysed),
            pile_sentence(analysed) if analysed.run.was_cut_short else "",
            filling_sentence(analysed),
            _setup_peak(analysed),
            caught_sentence(analysed.run) or retries_sentence(analysed),
        ]
    sentences.append(decisive_assumption(analysed.run.assumptions, analysed.fails))
    return " ".join(filter(None, sentences))


def pile_sentence(analysed: AnalysedRun) -> str:
    """For a run that ran out of memory, where a pile may be the cause."""
    clause = pile_clause(analysed)
    return f"{clause[0].upper()}{clause[1:]}." if clause else ""


def retries_sentence(analysed: AnalysedRun) -> str:
    """For a run that fits only because the allocator emptied its cache."""
    if not (retries := analysed.summary.retries) or analysed.summary.ooms:
        return ""
    times = "once" if retries == 1 else f"{retries:,} times"
    is_inferred = analysed.placement.origin == "recorded" and analysed.run.source.labels_inferred
    full = "seems to have been" if is_inferred else "was"
    trace, moments = analysed.trace, analysed.placement.retries
    row = int(np.searchsorted(trace.birth, moments[0])) if len(moments) and not analysed.run.whole else len(trace)
    line = short_name(source_line(trace.stack[row])) if row < len(trace) else ""
    place = f", {'' if retries == 1 else 'first '}at {line}" if line else ""
    return f"The device {full} full {times}{place}, and the allocator emptied its cache to go on."


def _served(analysed: AnalysedRun) -> str:
    needed, reserved = size(analysed.summary.peak_requested_bytes), size(analysed.summary.peak_reserved_bytes)
    return f"Without what failed, tensors peak at {needed} and {reserved} is reserved."


def _failure(analysed: AnalysedRun, row: int) -> str:
    trace, usage = analysed.trace, analysed.usage
    moment = int(trace.birth[row])
    failure = f"Out of memory {when(trace, moment)}: a request for {size(trace.size[row])} failed"
    if line := short_name(source_line(trace.stack[row])):
        failure += f" at {line}"
    if need_sentence(analysed):  # more sizes would draw the eye from the whole need
        return f"{failure}."
    return f"{failure}, with {size(usage.requested[moment])} in tensors and {size(usage.reserved[moment])} reserved."


def _need_and_reserve(analysed: AnalysedRun) -> str:
    summary, capacity = analysed.summary, analysed.placement.choice.capacity_bytes
    needed, reserved = size(summary.peak_requested_bytes), size(summary.peak_reserved_bytes)
    if not analysed.has_history:
        if analysed.placement.origin == "replayed":
            return f"In replay, the snapshot's {needed} of tensors sit in {reserved}. The peak is unknown."
        return f"When the snapshot was taken, tensors held {needed} of {reserved} reserved. The peak is unknown."
    if not summary.peak_reserved_bytes:
        return "No memory was reserved in this run."
    if analysed.run.was_cut_short:
        figures = f"counting that request, tensors need {needed}, and {reserved} is reserved"
        if capacity is None:
            return f"With no limit on memory, this replay cannot test the recorded failure: {figures}."
        return f"In replay in {size(capacity)} it gets past the recorded failure{spare_room(analysed)}: {figures}."
    if piling := pile_clause(analysed):
        return f"Tensors need {needed} and {reserved} is reserved, and {piling}."
    if summary.overhead < LITTLE_OVERHEAD:
        return f"Tensors need {needed} and {reserved} is reserved: little is wasted."
    return f"Tensors need {needed}, but {reserved} is reserved: {_cause(analysed)}."


def _reserve(analysed: AnalysedRun) -> str:
    """To follow a sentence that gives the need."""
    summary = analysed.summary
    if not summary.peak_reserved_bytes:
        return ""
    reserved = f"The allocator reserves {size(summary.peak_reserved_bytes)}"
    if piling := pile_clause(analysed):
        return f"{reserved}, but {piling}."
    if summary.overhead >= LITTLE_OVERHEAD:
        return f"{reserved}: {_cause(analysed, 'it')}."
    return f"{reserved}, so it is tight." if is_tight(analysed) else f"{reserved}: little is wasted."


def _setup_peak(analysed: AnalysedRun) -> str:
    if not (place := setup_place(analysed.trace, analysed.peak_moment)):
        return ""
    later = analysed.usage.requested[first_work(analysed.trace) :]
    if not len(later):
        return f"The peak lies {place}."
    return f"The peak lies {place}; running the model needs {size(later.max())}."


def _avoidable(analysed: AnalysedRun) -> list[Miss]:
    return [miss for miss in analysed.misses if miss.reason not in _NEEDED]


def _bytes_by_reason(misses: list[Miss]) -> Counter[Reason]:
    taken: Counter[Reason] = Counter()
    for miss in misses:
        taken[miss.reason] += miss.taken_bytes
    return taken


def _cause(analysed: AnalysedRun, allocator: str = "the allocator") -> str:
    """The driver calls made while enough was free, if they explain the gap; else what the gap consists of."""
    summary, usage, avoidable = analysed.summary, analysed.usage, _avoidable(analysed)
    taken = _bytes_by_reason(avoidable)
    if 2 * taken.total() >= summary.peak_reserved_bytes - summary.peak_requested_bytes:
        reason = taken.most_common(1)[0][0]
        largest_so_far = _largest_shapes_so_far(analysed.run)
        outgrown = sum(miss.taken_bytes for miss in avoidable if analysed.trace.step_at(miss.moment) in largest_so_far)
        if reason == Reason.PIECES_TOO_SMALL and 2 * outgrown > taken.total():
            return "each larger input outgrew every cached block"
        return f"{allocator} took more because {reason.value}"
    peak = analysed.peak_moment
    idle = usage.releasable[peak] + summary.peak_reserved_bytes - usage.reserved[peak]
    causes = {
        "blocks are larger than the requests that they hold": usage.rounding[peak],
        "memory comes in whole segments, and the rest of each is stranded": usage.stranded[peak],
        "freed blocks are still waiting for other streams": usage.pending[peak],
        "the cache holds segments that the peak does not use": idle,
    }
    return max(causes, key=lambda cause: causes[cause])


def _largest_shapes_so_far(run: Run) -> set[int]:
    """The positions in the trace of the steps, after the first, that are larger than all before them."""
    trace = run.trace
    volumes = run.whole.step_shapes().volumes() if run.whole else [float(math.prod(s.values())) for s in trace.shapes]
    is_largest = np.append(False, np.diff(np.maximum.accumulate(volumes)) > 0)
    return set(np.flatnonzero(is_largest[trace.kept_steps] if run.whole else is_largest).tolist())


def driver_sentence(analysed: AnalysedRun) -> str:
    calls, avoidable = analysed.summary.driver_allocations, _avoidable(analysed)
    if not analysed.has_history:
        return "A snapshot with no history does not show when or why memory was taken from the driver."
    if not calls:
        return "The allocator never went to the driver: everything fitted in what was already reserved."
    asked = f"The allocator asked the driver for memory {'once' if calls == 1 else f'{calls:,} times'}"
    in_kept_steps = analysed.run.whole and len(analysed.misses) < calls
    if not avoidable:
        if in_kept_steps:
            return f"{asked}. In the steps that are kept, it did so only when the cache had too little free."
        return f"{asked}, and only when the cache had too little free."
    if analysed.summary.overhead < LITTLE_OVERHEAD:
        return f"{asked}, and the peak used nearly all that it took."
    taken = _bytes_by_reason(avoidable)
    among = f" Of the largest {len(analysed.misses):,} calls," if len(analysed.misses) < calls else ""
    if in_kept_steps:
        among = f" Of {len(analysed.misses):,} calls in the steps that are kept,"
    because = "mostly because" if len(taken) > 1 else "because"
    return (
        f"{asked}.{among} {len(avoidable):,} {'' if among else 'of those '}took {size(taken.total())} although enough "
        f"was free, {because} {taken.most_common(1)[0][0].value}."
    )


def peak_sentence(analysed: AnalysedRun) -> str:
    holders = holders_at(analysed, analysed.peak_moment)
    if not holders.requested_bytes:
        return "No tensor is live at any moment of this run." if analysed.has_history else "No tensor was live."
    total = size(holders.requested_bytes)
    if not analysed.has_history:
        return holders_sentence(f"When the snapshot was taken, tensors held {total}", holders)
    opening = f"Tensors peak at {total}"
    if (needed := floor_bytes(analysed.trace)) > holders.requested_bytes:
        opening += f" ({size(needed)} counting what failed)"
    return holders_sentence(f"{opening} {when(analysed.trace, holders.event)}", holders)


def holders_sentence(opening: str, holders: Holders) -> str:
    if holders.categories and (category := holders.categories[0]).name != Category.UNKNOWN.label:
        opening += f", {category.bytes / holders.requested_bytes:.0%} of it {category.name}"
    return " ".join(filter(None, [f"{opening}.", largest_line_sentence(holders), library_line_sentence(holders)]))


def stranded_sentence(analysed: AnalysedRun) -> str:
    trace, moment = analysed.trace, analysed.worst_moment
    if not (stranded := int(analysed.usage.stranded[moment])):
        if analysed.has_history:
            return "No memory is stranded at any moment: whatever is free could be given back."
        return "No memory is stranded: whatever is free could be given back."
    sentence = f"{size(stranded)} is stranded."
    if analysed.has_history:
        sentence = f"At worst {size(stranded)} is stranded, {when(trace, moment)}."
    if not (pins := find_pins(analysed.run, analysed.state(moment), limit=1)):
        return sentence
    pin, origin = pins[0], short_name(source_line(trace.stack[pins[0].row]))
    if pin.stranded_bytes < _TYPICAL_PIN_SHARE * stranded:
        return f"{sentence} It is spread thinly: no segment has more than {size(pin.stranded_bytes)} of it."
    part = "It" if pin.stranded_bytes == stranded else f"The largest part, {size(pin.stranded_bytes)},"
    sentence += f" {part} is in a segment of {size(pin.segment_bytes)}, kept reserved by {size(pin.live_bytes)}"
    if pin.blocks > 1:
        sentence += f" in {pin.blocks:,} blocks"
    elif origin:
        sentence += f" from {origin}"
    return f"{sentence}."


def peak_title(analysed: AnalysedRun) -> str:
    return "What fills the peak" if analysed.has_history else "What holds the memory"


def findings(analysed: AnalysedRun) -> list[Finding]:
    return [
        Finding("Why the cache grew", driver_sentence(analysed), "fragmentation", "Driver calls"),
        Finding(peak_title(analysed), peak_sentence(analysed), "blocks", peak_title(analysed)),
        Finding("What cannot be given back", stranded_sentence(analysed), "blocks", "Stranded segments"),
    ]
