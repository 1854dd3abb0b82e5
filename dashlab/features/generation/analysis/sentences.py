"""The comparison in words, for the command and the page."""

from dashlab.features.generation.records import (
    EXPANDABLE,
    GROWING,
    STATIC,
    CacheComparison,
    CacheOutcome,
    PagedCache,
    RequestsAtOnce,
)
from dashlab.records.plurals import count_of
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size

TITLES = ["Cache", "Fits", "Allocated", "Reserved", "At once"]
_WORTH_A_CHANGE = 0.05  # of what the growing cache reserves
_CHANGES = {EXPANDABLE.name: "Turn on expandable segments", STATIC.name: "Use a static cache"}


def decision(found: CacheComparison) -> str:
    growing, *others = found.caches
    room = f"the {found.target} has" if found.target else "the capacity is"
    card = f"{room} {format_size(found.capacity_bytes)}"
    best = min((other for other in others if other.fits), key=lambda other: other.peak_reserved_bytes, default=None)
    if not (best or growing.fits):
        least = min(each.needs_bytes for each in found.caches)
        if least > found.capacity_bytes:
            return f"No cache fits: the least needs {format_size(least)} and {card}."
        return f"No cache fits: the least needs {format_size(least)} and {card}, but the free memory is in pieces."
    if best and not growing.fits:
        reserved = format_size(best.peak_reserved_bytes)
        return f"{_CHANGES[best.name]}: the growing cache runs out of memory, and that fits with {reserved} reserved."
    held = f"reserves {format_size(growing.peak_reserved_bytes)} for {format_size(growing.peak_allocated_bytes)}"
    if best and best.peak_reserved_bytes < (1 - _WORTH_A_CHANGE) * growing.peak_reserved_bytes:
        reserved = format_size(best.peak_reserved_bytes)
        return f"{_CHANGES[best.name]}: that reserves {reserved}, where the growing cache {held} allocated."
    return f"Keep the growing cache: it {held} allocated, and {card}."


def retries_sentence(found: CacheComparison) -> str:
    """Empty unless the growing cache fits only by emptying the allocator's cache."""
    growing = found.caches[0]
    if not (growing.fits and growing.retries):
        return ""
    return (
        f"The growing cache fills the card. It still fits, as the allocator gives back its unused segments "
        f"{count_of(growing.retries, 'time')}, but each time the GPU must wait."
    )


def rows(found: CacheComparison, at_once: RequestsAtOnce | None) -> list[list[str]]:
    """Under `TITLES`. The last column is empty until the requests have been counted."""
    table = [[*_cells(each), f"{at_once.batches[each.name]:,}" if at_once else ""] for each in found.caches]
    if at_once:
        table.append(["paged (computed)", "", "", "", f"{at_once.paged.at_once:,}" if at_once.paged else "unknown"])
    return table


def _cells(outcome: CacheOutcome) -> list[str]:
    if not outcome.fits:
        return [outcome.name, f"no, needs {format_size(outcome.needs_bytes)}", "", ""]
    return [outcome.name, "yes", format_size(outcome.peak_allocated_bytes), format_size(outcome.peak_reserved_bytes)]


def at_once_sentence(found: RequestsAtOnce) -> str:
    if not any(found.batches.values()) and not (found.paged and found.paged.at_once):
        return f"The card does not hold even one request of {format_shape(found.padded_to)}."
    growing, static = (found.batches[kind.name] for kind in (GROWING, STATIC))
    paged = f", and {found.paged.at_once:,} with a paged one" if found.paged else ""
    return (
        f"The card holds {count_of(growing, 'request')} at once with a growing cache, {static:,} with a static "
        f"one{paged}. Under generate(), every request of a batch is padded to {format_shape(found.padded_to)}."
    )


def paged_sentence(found: RequestsAtOnce) -> str:
    if not (paged := found.paged):
        return f"What a paged cache would hold is unknown. {found.why_no_paged}"
    if not paged.pool_bytes:
        return (
            "Nothing is left for a paged cache, as the weights and the longest prompt's working memory fill the card."
        )
    pool = f"{format_size(paged.pool_bytes)} is left for blocks of {count_of(paged.block_tokens, 'token')}"
    token = (
        f"A token takes {format_size(paged.bytes_per_token)}" if paged.bytes_per_token else "The cache does not grow"
    )
    return f"Computed for a paged cache: {pool}. {token}. {_requests_sentence(paged)}"


def _requests_sentence(paged: PagedCache) -> str:
    largest, unused = format_size(paged.largest_request_bytes), f"{paged.unused_share:.1%}"
    if paged.mean_request_bytes == paged.largest_request_bytes:
        return f"A request holds {largest}, of which {unused} is unused."
    return (
        f"The {paged.requests:,} requests hold {format_size(paged.mean_request_bytes)} on average and {largest} at "
        f"most, of which {unused} is unused. Any {paged.at_once:,} in a row fit. So do {paged.at_once_on_average:,} "
        f"of average size, or {paged.at_once_if_largest:,} of the largest."
    )
