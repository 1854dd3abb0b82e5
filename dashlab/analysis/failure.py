"""The figures of a run's first out-of-memory failure, put together, and words for getting past one."""

from dashlab.allocators.caching import SMALL_REQUEST_BYTES, segment_size_for
from dashlab.allocators.settings import parse_alloc_conf
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.holders import holders_of_the_need, short_name
from dashlab.analysis.owners import source_line
from dashlab.analysis.usage import floor_bytes
from dashlab.records.cards import CARDS
from dashlab.records.outcomes import FailureFigures, Holders
from dashlab.records.placement import AllocatorChoice
from dashlab.records.plurals import count_of
from dashlab.records.run import NO_TRAINING_SEEN
from dashlab.records.sizes import format_beside_card
from dashlab.records.sizes import format_size as size

_TIGHT_SHARE = 0.05


def failure_figures(analysed: AnalysedRun) -> FailureFigures | None:
    trace, placement = analysed.trace, analysed.placement
    if (row := analysed.failed_row) is None:
        return None
    choice = placement.choice
    asked, state = int(trace.size[row]), analysed.state(int(trace.birth[row]))
    segments, holes, settings = state.segments, state.holes, parse_alloc_conf(choice.alloc_conf)
    if placement.origin == "recorded" and analysed.run.device_free_bytes:
        free = analysed.run.device_free_bytes[placement.failed.tolist().index(row)]
    else:
        free = max(0, allowed_bytes(choice) - int(segments.size.sum()))

    same_pool, same_stream = segments.pool == trace.pool[row], segments.stream == trace.stream[row]
    usable = same_pool & same_stream & (segments.small == (asked <= SMALL_REQUEST_BYTES))
    hole = int(holes.size[usable[holes.segment]].max(initial=0))
    takes_a_segment = choice.allocator == "caching" and not settings.expandable_segments
    needed = segment_size_for(settings.round_request(asked), settings) if takes_a_segment else asked
    cached = int(holes.size.sum())
    return FailureFigures(
        event=state.moment,
        requested_bytes=asked,
        device_free_bytes=free,
        stranded_bytes=int(holes.stranded.sum()),
        largest_hole_bytes=hole,
        short_by_bytes=max(0, needed - free),
        short_even_if_compacted_bytes=max(0, asked - free - cached),
        step=trace.step_number(trace.step[row]) if trace.step[row] >= 0 else None,
        line=source_line(trace.stack[row]),
        operator=trace.operator[row],
        needs_bytes=floor_bytes(trace),
        need_is_whole=_is_whole_run(analysed),
        lacks_bytes=lacking_bytes(analysed),
        other_pools_bytes=int(holes.stranded[(~same_pool & (segments.pool > 0))[holes.segment]].sum()),
        other_streams_bytes=int(holes.stranded[(same_pool & ~same_stream)[holes.segment]].sum()),
        row=trace.log_row(trace.step[row]),
    )


def _is_whole_run(analysed: AnalysedRun) -> bool:
    run = analysed.run
    return analysed.has_history and run.placement.origin == "replayed" and not (run.was_cut_short or run.source.error)


def lacking_bytes(analysed: AnalysedRun) -> int:
    """By how much a replay's tensors pass its capacity. If they do, the request that fails first says little."""
    if not analysed.fails or analysed.placement.origin == "recorded":
        return 0
    return max(0, floor_bytes(analysed.trace) - allowed_bytes(analysed.placement.choice))


def unmet_need(analysed: AnalysedRun) -> Holders | None:
    """What makes up a need that is more than the capacity."""
    return holders_of_the_need(analysed) if lacking_bytes(analysed) else None


def need_amount(analysed: AnalysedRun) -> str:
    amount = format_beside_card(floor_bytes(analysed.trace))
    return amount if _is_whole_run(analysed) else f"at least {amount}"


def need_sentence(analysed: AnalysedRun) -> str:
    """The whole need against the capacity, for a run that fails. Empty where that need is unknown."""
    limit = _limit_clause(analysed)
    if lacking_bytes(analysed):
        return f"Does not fit: it needs {need_amount(analysed)} and {limit}."
    if not _is_whole_run(analysed):
        return ""
    if limit.endswith(f" {need_amount(analysed)}"):
        return f"Does not fit: {limit}, and tensors need nearly all of that."
    return f"Does not fit, though tensors need only {need_amount(analysed)} and {limit}."


def fit_sentence(analysed: AnalysedRun) -> str:
    """The decision, for a prediction in which no request fails. Empty for any other run, or with no capacity."""
    source = analysed.run.source
    if source.requests != "predicted" or analysed.placement.choice.capacity_bytes is None:
        return ""
    need, limit = format_beside_card(floor_bytes(analysed.trace)), _limit_clause(analysed)
    if not len(analysed.trace):
        return "Cannot tell whether it fits: nothing was put on the GPU. 'dashlab record' measures a script on the CPU."
    if source.error:
        return f"Cannot tell whether it fits: it failed after needing {need}, and {limit}."
    if NO_TRAINING_SEEN in source.traits:
        return f"Cannot tell whether it fits: it needs {need} before its training begins, and {limit}."
    if source.stopped:
        steps = count_of(len(analysed.trace.shapes), "step")
        return f"Fits for the {steps} that ran: it needs {need} and {limit}."
    return f"Fits: it needs {need} and {limit}."


def _limit_clause(analysed: AnalysedRun) -> str:
    choice, card = analysed.placement.choice, CARDS.get(analysed.run.source.device)
    allowed = allowed_bytes(choice)
    if allowed != choice.capacity_bytes:
        return f"its memory fraction allows {format_beside_card(allowed)}"
    if card and card.capacity_bytes == allowed:
        return f"the {analysed.run.source.device} has {format_beside_card(allowed)}"
    return f"the capacity is {format_beside_card(allowed)}"


def allowed_bytes(choice: AllocatorChoice) -> int:
    fraction = min(choice.memory_fraction, parse_alloc_conf(choice.alloc_conf).memory_fraction)
    return int((choice.capacity_bytes or 0) * fraction)


def headroom_bytes(analysed: AnalysedRun) -> int | None:
    """What the driver could still give at the tightest moment, after a flush. None with no limit, or a failure."""
    choice = analysed.placement.choice
    if choice.capacity_bytes is None or analysed.fails:
        return None
    return max(0, allowed_bytes(choice) - int((analysed.usage.reserved - analysed.usage.releasable).max()))


def is_tight(analysed: AnalysedRun) -> bool:
    """Whether a run that fits leaves so little that a later step, or what is not counted, could take it."""
    headroom = headroom_bytes(analysed)
    return headroom is not None and headroom < _TIGHT_SHARE * allowed_bytes(analysed.placement.choice)


def spare_room(analysed: AnalysedRun) -> str:
    """To end a sentence about fitting in a capacity."""
    if (headroom := headroom_bytes(analysed)) is None:
        return ""
    text = f", with {size(headroom)} to spare"
    if analysed.summary.peak_reserved_bytes + headroom > allowed_bytes(analysed.placement.choice):
        text += " once unused segments are given back"
    return text


def failure_sentence(figures: FailureFigures) -> str:
    who = short_name(figures.line) or "The program"
    if figures.operator:
        who += f" ({figures.operator})"
    if figures.row:
        who = f"At row {figures.row:,} of the log, {who.replace('The program', 'the program', 1)}"
    text = (
        f"{who} asked for {size(figures.requested_bytes)} with {size(figures.device_free_bytes)} free on the device "
        f"and {size(figures.stranded_bytes)} stranded. The largest free block that it could use was "
        f"{size(figures.largest_hole_bytes)}."
    )
    if figures.lacks_bytes:
        least = "" if figures.need_is_whole else "at least "
        return (
            f"The run needs {least}{size(figures.needs_bytes)}, so it is {least}{size(figures.lacks_bytes)} short. "
            f"{text} That was the first request to fail."
        )
    if not figures.short_by_bytes:
        return f"{text} The device had room, so a memory fraction or the driver itself refused it."
    text += f" It was {size(figures.short_by_bytes)} short"
    if figures.short_even_if_compacted_bytes:
        text += f", and would be {size(figures.short_even_if_compacted_bytes)} short with every free byte usable."
    else:
        text += f", though enough bytes were free in all. {set_aside_sentence(figures)}".rstrip()
    return text if figures.need_is_whole else f"{text} Later requests may need much more."


def set_aside_sentence(figures: FailureFigures) -> str:
    """Where other pools or streams keep enough free memory to make up what the device lacked."""
    if 0 < figures.short_by_bytes <= figures.other_pools_bytes:
        return (
            f"{size(figures.other_pools_bytes)} was free in private pools, which CUDA graphs and MemPools keep for "
            "themselves."
        )
    if 0 < figures.short_by_bytes <= figures.other_streams_bytes:
        return f"{size(figures.other_streams_bytes)} was free in the caches of other streams."
    return ""
