"""The figures of a run's first out-of-memory failure, put together."""

from dashlab.allocators.caching import SMALL_REQUEST_BYTES, segment_size_for
from dashlab.allocators.settings import parse_alloc_conf
from dashlab.analysis.explored import Explored
from dashlab.records.outcomes import FailureFigures
from dashlab.records.sizes import format_size as size


def failure_figures(explored: Explored) -> FailureFigures | None:
    trace, placement = explored.trace, explored.placement
    if not len(placement.failed):
        return None
    row, choice = placement.failed[0], placement.choice
    asked, state = int(trace.size[row]), explored.state(int(trace.birth[row]))
    segments, holes, settings = state.segments, state.holes, parse_alloc_conf(choice.alloc_conf)
    if placement.origin == "recorded" and explored.run.device_free_bytes:
        free = explored.run.device_free_bytes[0]
    else:
        allowed = int((choice.capacity_bytes or 0) * min(choice.memory_fraction, settings.memory_fraction))
        free = max(0, allowed - int(segments.size.sum()))

    usable = (segments.stream == trace.stream[row]) & (segments.pool == trace.pool[row])
    usable &= segments.small == (asked <= SMALL_REQUEST_BYTES)
    hole = int(holes.size[usable[holes.segment]].max(initial=0))
    takes_a_segment = choice.allocator == "caching" and not settings.expandable_segments
    needed = segment_size_for(settings.round_request(asked), settings) if takes_a_segment else asked
    cached = int(holes.size.sum())
    return FailureFigures(
        state.moment, asked, free, int(holes.stranded.sum()), hole, max(0, needed - free), max(0, asked - free - cached)
    )


def failure_sentence(figures: FailureFigures) -> str:
    text = (
        f"It asked for {size(figures.requested_bytes)} with {size(figures.device_free_bytes)} free on the device and "
        f"{size(figures.stranded_bytes)} stranded, the largest usable hole being {size(figures.largest_hole_bytes)}. "
    )
    if not figures.short_by_bytes:
        return f"{text}The device had room, so a memory fraction or the driver itself refused it."
    text += f"It was {size(figures.short_by_bytes)} short"
    if figures.short_even_if_compacted_bytes:
        return f"{text}, and would be {size(figures.short_even_if_compacted_bytes)} short with every free byte usable."
    return f"{text}, though enough bytes were free in all."
