"""What is worth knowing about a run, in sentences computed from it. They are plain text."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from dashlab.analysis.explored import Explored
from dashlab.analysis.growth import find_growth
from dashlab.analysis.misses import Miss, Reason
from dashlab.analysis.owners import find_pins, holding, shares, source_line
from dashlab.records.run import Run
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import MIB
from dashlab.records.sizes import format_size as size
from dashlab.records.trace import Category, Trace

LITTLE_OVERHEAD = 0.1
_NOTABLE_GROWTH_BYTES = 16 * MIB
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
    return f"Requests {run.source.requests}. Placement replayed: {placement.choice}."


def when(trace: Trace, moment: int) -> str:
    step = trace.step_at(moment)
    if not 0 <= step < len(trace.shapes):
        return f"at event {moment:,}" if moment else "at the start"
    return f"in step {step + 1}" + f" ({format_shape(trace.shapes[step])})" * bool(trace.shapes[step])


def headline(explored: Explored) -> str:
    summary, trace = explored.summary, explored.trace
    needed, reserved = size(summary.peak_requested_bytes), size(summary.peak_reserved_bytes)
    if summary.ooms:
        row = explored.placement.failed[0]
        moment, usage = int(trace.birth[row]), explored.usage
        return (
            f"Out of memory {when(trace, moment)}: a request for {size(trace.size[row])} failed, with "
            f"{size(usage.requested[moment])} in tensors and {size(usage.reserved[moment])} reserved."
        )
    if not summary.peak_reserved_bytes:
        return "No memory was reserved in this run."
    growing = find_growth(explored).lines
    if 4 * sum(line.live_bytes for line in growing) > summary.peak_requested_bytes:
        per_step = size(sum(line.bytes_per_step for line in growing))
        return f"Tensors need {needed} and {reserved} is reserved, and live tensors pile up by {per_step} a step."
    if summary.overhead < LITTLE_OVERHEAD:
        return f"Tensors need {needed} and {reserved} is reserved: little is wasted."
    return f"Tensors need {needed}, but {reserved} is reserved: {_cause(explored)}."


def _avoidable(explored: Explored) -> list[Miss]:
    return [miss for miss in explored.misses if miss.reason not in _NEEDED]


def _bytes_by_reason(misses: list[Miss]) -> Counter[Reason]:
    taken: Counter[Reason] = Counter()
    for miss in misses:
        taken[miss.reason] += miss.taken_bytes
    return taken


def _cause(explored: Explored) -> str:
    """The driver calls made while enough was free, if they explain the gap; else what the gap consists of."""
    summary, usage, avoidable = explored.summary, explored.usage, _avoidable(explored)
    taken = _bytes_by_reason(avoidable)
    if 2 * taken.total() >= summary.peak_reserved_bytes - summary.peak_requested_bytes:
        reason = taken.most_common(1)[0][0]
        outgrown = sum(miss.taken_bytes for miss in avoidable if _sets_a_record(explored.trace, miss.moment))
        if reason == Reason.PIECES_TOO_SMALL and 2 * outgrown > taken.total():
            return "each larger input outgrew every cached block"
        return f"the allocator took more because {reason.value}"
    peak = explored.peak_moment
    idle = usage.releasable[peak] + summary.peak_reserved_bytes - usage.reserved[peak]
    causes = {
        "blocks are larger than the requests that they hold": usage.rounding[peak],
        "memory comes in whole segments, and the rest of each is stranded": usage.stranded[peak],
        "freed blocks are still waiting for other streams": usage.pending[peak],
        "the cache holds segments that the peak does not use": idle,
    }
    return max(causes, key=lambda cause: causes[cause])


def _sets_a_record(trace: Trace, moment: int) -> bool:
    step = trace.step_at(moment)
    if not 0 < step < len(trace.shapes):
        return False
    return math.prod(trace.shapes[step].values()) > max(math.prod(shape.values()) for shape in trace.shapes[:step])


def driver_sentence(explored: Explored) -> str:
    calls, avoidable = explored.summary.driver_allocations, _avoidable(explored)
    if not calls:
        return "The allocator never went to the driver: everything fitted in what was already reserved."
    asked = f"The allocator asked the driver for memory {'once' if calls == 1 else f'{calls:,} times'}"
    if not avoidable:
        return f"{asked}, and only when the cache had too little free."
    if explored.summary.overhead < LITTLE_OVERHEAD:
        return f"{asked}, and the peak used nearly all that it took."
    taken = _bytes_by_reason(avoidable)
    among = f" Of the largest {len(explored.misses):,} calls," if len(explored.misses) < calls else ""
    return (
        f"{asked}.{among} {len(avoidable):,} {'' if among else 'of those '}took {size(taken.total())} although enough "
        f"was free, {'mostly ' * (len(taken) > 1)}because {taken.most_common(1)[0][0].value}."
    )


def peak_sentence(explored: Explored) -> str:
    trace, moment = explored.trace, explored.peak_moment
    rows, total = holding(trace, explored.state(moment)), int(explored.usage.requested[moment])
    if not total:
        return "No tensor is live at any moment of this run."
    sentence = f"Tensors peak at {size(total)}" + f" {when(trace, moment)}" * bool(trace.events) + "."
    category = shares(trace, rows, "category")[0]
    if category.name != Category.UNKNOWN.label:
        sentence = f"{sentence[:-1]}, {category.bytes / total:.0%} of it {category.name}."
    attributed = rows[np.array([bool(stack) for stack in trace.stack.values])[trace.stack.codes[rows]]]
    if len(attributed):
        line = shares(trace, attributed, "source line")[0]
        sentence += f" {line.name.split('  ')[0]} holds the most, {size(line.bytes)}."
    return sentence


def stranded_sentence(explored: Explored) -> str:
    trace, usage, moment = explored.trace, explored.usage, explored.worst_moment
    if not usage.stranded[moment]:
        return "No memory is stranded at any moment: whatever is free could be given back."
    sentence = (
        f"At worst {size(usage.stranded[moment])} is stranded" + f", {when(trace, moment)}" * bool(trace.events) + "."
    )
    if pins := find_pins(explored.run, explored.state(moment), limit=1):
        pin, origin = pins[0], source_line(trace.stack[pins[0].row]).split("  ")[0]
        sentence += f" There {size(pin.live_bytes)}{f' from {origin}' * bool(origin and pin.blocks == 1)} keeps a "
        sentence += f"segment of {size(pin.segment_bytes)} reserved."
    return sentence


def resident_sentence(run: Run) -> str:
    """Separates tensors that are kept, freed memory that glibc holds on to, and what libraries keep for themselves."""
    resident = run.resident
    if not resident or len(resident.after_step_bytes) < 2:
        return "Resident memory is compared between steps, and this run has fewer than two."
    first, last = resident.after_step_bytes[0], resident.after_step_bytes[-1]
    kept = resident.tensors_after_step_bytes[-1] - resident.tensors_after_step_bytes[0]
    distinct = len({tuple(shape.items()) for shape in run.trace.shapes})
    course = f"from {size(first)} after the first step to {size(last)} after the last"
    if last - first < _NOTABLE_GROWTH_BYTES:
        return f"The process's resident memory did not grow notably: it went {course}."
    sentence = f"The process's resident memory grew {course}, over {distinct:,} distinct shape{'s' * (distinct > 1)}"
    sentence += f", and live tensors grew by {size(kept)}." if kept > 0 else ", while live tensors did not grow."
    if resident.after_trim_bytes is None:
        return sentence
    sentence += (
        f" malloc_trim gave back {size(max(0, last - resident.after_trim_bytes))}: freed memory that glibc had kept."
    )
    if (rest := resident.after_trim_bytes - first - max(0, kept)) >= _NOTABLE_GROWTH_BYTES:
        sentence += f" The other {size(rest)} is held outside tensors, as oneDNN's per-shape kernel caches are."
    return sentence


def findings(explored: Explored) -> list[Finding]:
    return [
        Finding("Why the cache grew", driver_sentence(explored), "fragmentation", "Driver calls"),
        Finding("What fills the peak", peak_sentence(explored), "blocks", "What fills the peak"),
        Finding("What cannot be given back", stranded_sentence(explored), "blocks", "Stranded segments"),
    ]
