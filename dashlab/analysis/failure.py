"""The figures of a run's first out-of-memory failure, put together."""

from dashlab.allocators.caching import SMALL_REQUEST_BYTES, segment_size_for
from dashlab.allocators.settings import parse_alloc_conf
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.holders import short_name
from dashlab.analysis.owners import source_line
from dashlab.records.outcomes import FailureFigures
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import format_size as size


def failure_figures(analysed: AnalysedRun) -> FailureFigures | None:
    trace, placement = analysed.trace, analysed.placement
    if not len(placement.failed):
        return None
    row, choice = placement.failed[0], placement.choice
    asked, state = int(trace.size[row]), analysed.state(int(trace.birth[row]))
    segments, holes, settings = state.segments, state.holes, parse_alloc_conf(choice.alloc_conf)
    if placement.origin == "recorded" and analysed.run.device_free_bytes:
        free = analysed.run.device_free_bytes[0]
    else:
        free = max(0, allowed_bytes(choice) - int(segments.size.sum()))

    usable = (segments.stream == trace.stream[row]) & (segments.pool == trace.pool[row])
    usable &= segments.small == (asked <= SMALL_REQUEST_BYTES)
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
        step=int(trace.step[row]) + 1 if trace.step[row] >= 0 else None,
        line=source_line(trace.stack[row]),
        operator=trace.operator[row],
    )


def allowed_bytes(choice: AllocatorChoice) -> int:
    fraction = min(choice.memory_fraction, parse_alloc_conf(choice.alloc_conf).memory_fraction)
    return int((choice.capacity_bytes or 0) * fraction)


def headroom_bytes(analysed: AnalysedRun) -> int | None:
    """What the driver could still give at the tightest moment, after a flush. None with no limit, or a failure."""
    choice = analysed.placement.choice
    if choice.capacity_bytes is None or len(analysed.placement.failed):
        return None
    return max(0, allowed_bytes(choice) - int((analysed.usage.reserved - analysed.usage.releasable).max()))


def spare_room(analysed: AnalysedRun) -> str:
    """To end a sentence about getting past a failure."""
    if (headroom := headroom_bytes(analysed)) is None:
        return ", with no limit on memory"
    text = f", with {size(headroom)} to spare"
    if analysed.summary.peak_reserved_bytes + headroom > allowed_bytes(analysed.placement.choice):
        text += " once unused segments are given back"
    return text


def failure_sentence(figures: FailureFigures) -> str:
    who = short_name(figures.line) or "It"
    if figures.operator:
        who += f" ({figures.operator})"
    text = (
        f"{who} asked for {size(figures.requested_bytes)} with {size(figures.device_free_bytes)} free on the device "
        f"and {size(figures.stranded_bytes)} stranded, the largest usable hole being "
        f"{size(figures.largest_hole_bytes)}. "
    )
    if not figures.short_by_bytes:
        return f"{text}The device had room, so a memory fraction or the driver itself refused it."
    text += f"It was {size(figures.short_by_bytes)} short"
    if figures.short_even_if_compacted_bytes:
        return f"{text}, and would be {size(figures.short_even_if_compacted_bytes)} short with every free byte usable."
    return f"{text}, though enough bytes were free in all."
