"""Tells a leak, garbage that waits for the collector, and a growing cache apart, and says so in words."""

import numpy as np

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.failure import headroom_bytes
from dashlab.analysis.piles.lines import Cause, Pile, find_piles
from dashlab.records.growth import HOST_ONLY, GrowingLine, Growth, Keeper, PileKind
from dashlab.records.sizes import MIB
from dashlab.records.sizes import format_size as size

_FEWEST_STEPS = 4
_MOST_LINES = 10
_NOTABLE_CACHE_GROWTH = 1.1
_NOTABLE_GROWTH_OUTSIDE_TENSORS = 32 * MIB
_MINOR_SHARE = 0.01
_STEPS_OF_A_LONG_JOB = 1_000_000

_DOUBTS = {
    Cause.NO_CLEAR_TREND: "These steps do not show whether that goes on. Record more of them.",
    Cause.INPUTS_GROW_TOO: "The inputs may be growing too. Record steps of one size to rule that out.",
    Cause.REPLACES_OLDER: (
        "Older tensors are freed at about the same pace, as in a full queue. Record from the start to tell."
    ),
    Cause.IN_CYCLES_AFTER_LOOP: (
        "After the loop, only reference cycles held them. If gc.collect() inside the loop frees them, they are "
        "garbage. Otherwise the loop keeps them."
    ),
    Cause.EMPTIED_ONCE: "The program freed them once, and they are piling up again. Record more steps.",
    Cause.EMPTIED_BY_UNKNOWN: (
        "They are freed now and then, by the program or by the garbage collector. dashlab.record() shows which."
    ),
}
_KINDS: dict[Cause, PileKind] = {
    Cause.KEPT: "leak",
    Cause.GARBAGE: "garbage",
    Cause.KEPT_FOR_EACH_SHAPE: "cache",
    **dict.fromkeys(_DOUBTS, "unknown"),
}


def find_growth(analysed: AnalysedRun) -> Growth:
    trace = analysed.trace
    if trace.stream_steps < _FEWEST_STEPS:
        return Growth("unknown", _too_few_steps(analysed), [])
    if analysed.run.whole:  # it has a law, under which every later step frees all that it makes
        return _with_no_pile(analysed, [])
    if trace.step.max(initial=0) < _FEWEST_STEPS - 1:
        return Growth("unknown", "Not checked for leaks: too few of the steps allocate memory on this device.", [])
    piles = sorted(find_piles(trace), key=lambda pile: -pile.peak_bytes)
    if not (groups := _by_kind(piles)):
        return _with_no_pile(analysed, piles)
    sentences = [_about(analysed, kind, group) for kind, group in groups.items()]
    lines = [_growing_line(analysed, pile) for group in groups.values() for pile in group[:_MOST_LINES]]
    return Growth(next(iter(groups)), " ".join(sentences), lines)


def pile_clause(analysed: AnalysedRun) -> str:
    """Ends a headline, if what piles up is a notable part of the peak. Otherwise it is empty."""
    if len(analysed.trace.shapes) < _FEWEST_STEPS or analysed.run.whole:
        return ""
    groups = _by_kind(find_piles(analysed.trace))
    for kind in sorted(groups, key=lambda kind: -_peak_bytes(groups[kind])):
        if 4 * _peak_bytes(groups[kind]) > analysed.summary.peak_requested_bytes:
            pace = f"by {_pace(groups[kind])} a step"
            if keeper := _keeper_of(analysed, max(groups[kind], key=lambda pile: pile.peak_bytes)):
                pace += f", held by {keeper}"
            return {
                "leak": f"live tensors pile up {pace}",
                "garbage": f"tensors that only the garbage collector frees pile up {pace}",
                "cache": f"tensors that are kept for each new shape pile up {pace}",
                "unknown": f"live tensors pile up {pace}, which may or may not be a leak",
            }[kind]
    return ""


def filling_sentence(analysed: AnalysedRun) -> str:
    """For a script that was stopped. A pile that is small so far, such as a replay buffer, may still fill the card."""
    steps = len(analysed.trace.shapes)
    if not analysed.run.source.stopped or steps < _FEWEST_STEPS or (room := headroom_bytes(analysed)) is None:
        return ""
    piles = _by_kind(find_piles(analysed.trace)).get("leak", [])
    pace = sum(pile.bytes_per_step for pile in piles)
    if pace <= 0 or (last_step := steps + room // pace) > _STEPS_OF_A_LONG_JOB:
        return ""
    origin = _place(max(piles, key=lambda pile: pile.bytes_per_step))
    return (
        f"If it goes on keeping {size(pace)} a step, as at {origin}, the card is full by about step "
        f"{float(f'{last_step:.2g}'):,.0f}."
    )


def _too_few_steps(analysed: AnalysedRun) -> str:
    steps = analysed.trace.stream_steps
    found = f"this run has only {steps}" if steps else "none is marked in this recording"
    how = (
        "Record several passes that each call optimizer.step(), or mark each with step() of dashlab.record()."
        if analysed.run.source.labels_inferred
        else "Run more steps (--steps), or in your own loop mark each pass with step() of dashlab.record()."
    )
    return f"Not checked for leaks: that compares {_FEWEST_STEPS} or more steps (passes of a loop), and {found}. {how}"


def _by_kind(piles: list[Pile]) -> dict[PileKind, list[Pile]]:
    """A leak comes first and a doubt last, unless it is tiny beside the others."""
    groups = {kind: [pile for pile in piles if _KINDS.get(pile.cause) == kind] for kind in _KINDS.values()}
    peaks = {kind: _peak_bytes(group) for kind, group in groups.items() if group}
    order = sorted(peaks, key=lambda kind: peaks[kind] < _MINOR_SHARE * max(peaks.values()))
    return {kind: groups[kind] for kind in order}


def _peak_bytes(piles: list[Pile]) -> int:
    return int(np.sum([pile.blocks.live_bytes for pile in piles], axis=0).max())


def _pace(piles: list[Pile]) -> str:
    return size(sum(pile.bytes_per_step for pile in piles))


def _place(pile: Pile) -> str:
    return pile.line.split("  ")[0]


def _keeper_of(analysed: AnalysedRun, pile: Pile) -> Keeper | None:
    return next((keeper for keeper in analysed.run.keepers if keeper.line == pile.line), None)


def _keeper_sentence(analysed: AnalysedRun, pile: Pile) -> str:
    if not (keeper := _keeper_of(analysed, pile)):
        return ""
    remedy = " Keep .item() or .detach() of those tensors, or compute them under torch.no_grad()."
    return f" They are held by {keeper}.{remedy if keeper.through_graph else ''}"


def _growing_line(analysed: AnalysedRun, pile: Pile) -> GrowingLine:
    return GrowingLine(
        line=pile.line,
        bytes_per_step=pile.bytes_per_step,
        live_bytes=int(pile.blocks.live_bytes[-1]),
        live_blocks=int(pile.blocks.live_blocks[-1]),
        kind=_KINDS[pile.cause],
        peak_bytes=pile.peak_bytes,
        held_by=str(_keeper_of(analysed, pile) or ""),
    )


def _about(analysed: AnalysedRun, kind: PileKind, piles: list[Pile]) -> str:
    pace, origin = f"by {_pace(piles)} a step", f"{'most of it ' if piles[1:] else ''}from {_place(piles[0])}"
    held = _keeper_sentence(analysed, piles[0])
    if kind == "garbage":
        return (
            f"Tensors that only the garbage collector frees pile up {pace}, to as much as {size(_peak_bytes(piles))}, "
            f"{origin}. A reference cycle holds them. Break the cycle, or call gc.collect() every few steps."
        )
    if kind == "cache":
        return (
            f"A cache grows: tensors are kept for each new shape, and none for a shape that was seen before. They "
            f"reach {size(_peak_bytes(piles))}, {origin}.{held} Bound that cache, or pad to fewer shapes."
        )
    if kind == "unknown":
        return f"Cannot tell whether there is a leak: tensors pile up {pace}, {origin}.{held} {_DOUBTS[piles[0].cause]}"
    text = (
        f"Live tensors pile up {pace}, {origin}.{held} "
        "That is a leak unless you mean to keep them, and no allocator setting stops it."
    )
    if analysed.trace.garbage is None and not held:
        text += " This run does not show whether gc.collect() would free them."
    if piles[0].may_follow_shapes:
        text += " A cache that keeps them for each new shape would look the same, since too few shapes recur."
    return text


def _with_no_pile(analysed: AnalysedRun, bounded: list[Pile]) -> Growth:
    trace, reserved = analysed.trace, analysed.usage.reserved
    first, last = int(reserved[trace.step_bounds[1] - 1]), int(reserved[trace.events])
    steps = f"these {trace.stream_steps:,} steps"
    remarks = "".join(f" {_about_bounded(pile)}" for pile in bounded[:1])
    if HOST_ONLY in analysed.run.source.traits:
        return Growth(
            "unknown",
            f"Cannot tell whether there is a leak, since only the host's memory was recorded. Live tensors there do "
            f"not pile up over {steps}.",
            [],
        )
    if outside := _growth_outside_tensors(analysed):
        return Growth(
            "unknown",
            f"Live tensors do not pile up over {steps}, but the process's memory grows by {size(outside)} outside "
            "them in the second half. Cannot tell whether that is a leak or a library's cache, such as oneDNN's for "
            "each new shape.",
            [],
        )
    # What a bounded pile holds is in use, and is not the cache's doing.
    if last - sum(pile.peak_bytes for pile in bounded) > _NOTABLE_CACHE_GROWTH * first:
        course = f"from {size(first)} after the first step to {size(last)}"
        text = f"No leak: reserved memory grows {course}, but live tensors do not keep piling up over {steps}."
        return Growth("cache", text + remarks, [])
    return Growth("steady", f"No leak: live tensors do not keep piling up over {steps}.{remarks}", [])


def _about_bounded(pile: Pile) -> str:
    reach = f"Those from {_place(pile)} reach {size(pile.peak_bytes)}"
    if pile.cause == Cause.EMPTIED_BY_PROGRAM:
        return f"{reach} before the program frees them."
    return f"{reach}, and then level off."


def _growth_outside_tensors(analysed: AnalysedRun) -> int:
    """In the second half of a CPU run, which is past any warming up, and after glibc has given back what it can."""
    resident = analysed.run.resident
    if not resident or resident.after_trim_bytes is None:
        return 0
    middle, tensors = len(resident.after_step_bytes) // 2, resident.tensors_after_step_bytes
    end = min(resident.after_trim_bytes, resident.after_step_bytes[-1])
    growth = end - resident.after_step_bytes[middle] - (tensors[-1] - tensors[middle])
    return growth if growth >= _NOTABLE_GROWTH_OUTSIDE_TENSORS else 0
