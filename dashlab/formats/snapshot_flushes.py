"""Tells the flushes that a full device forced from those that the program or a library called for.

Both leave the same events: segments go back to the driver, and a request follows. A flush counts as forced only on
evidence, because a forced flush implies a capacity, and every replay then runs under it.
"""

from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from statistics import median
from typing import NamedTuple

from dashlab.formats.snapshot import Raw
from dashlab.records.sizes import MIB

RELEASES = ("segment_free", "segment_unmap")
_SIGNS = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_DRIVER_SLACK_BYTES = 64 * MIB  # a driver can refuse a request while it reports a little more as free
_NARROW_RANGE = 0.1  # for the capacity, as a share of what a flush gives back

_Stack = tuple[tuple[str, int, str], ...]


@dataclass(frozen=True)
class DeviceFacts:
    """What is known of a device besides its history, as when torch is asked during a recording."""

    retries: int | None = None
    capacity_bytes: int | None = None


class Flushes(NamedTuple):
    forced: set[int]  # the positions of the events that release memory
    doubtful: int = 0  # flushes that a full device could have forced, with too little evidence that it did
    at_a_ceiling: int = 0  # flushes that count as forced only because they all came at one level of reserved memory


class _Made(IntEnum):
    """Where a flush was made, going by its stack. The better evidence of a full device comes last."""

    ELSEWHERE = 0
    UNKNOWN = 1
    AT_THE_REQUESTS_LINE = 2
    INSIDE_THE_REQUEST = 3


@dataclass
class _Flush:
    positions: list[int]
    request: Raw
    made: _Made
    reserved_bytes: int  # just before it
    released_bytes: int
    wanted_bytes: int  # what the request then took from the driver
    could_be_forced: bool
    after_own_allocation: bool  # the request's line had just made one

    @property
    def refused_bytes(self) -> int:
        """If the flush was forced, the device holds less than this."""
        return self.reserved_bytes + self.wanted_bytes

    @property
    def opens_its_line(self) -> bool:
        """A benchmarked convolution flushes after it has made its output, so only a full device flushes first."""
        return self.made == _Made.AT_THE_REQUESTS_LINE and not self.after_own_allocation

    @property
    def request_stack(self) -> _Stack:
        return tuple((frame["filename"], frame["line"], frame["name"]) for frame in self.request.get("frames", ()))


def find_flushes(events: list[Raw], segments: list[Raw], facts: DeviceFacts, splits_freely: bool) -> Flushes:
    """`splits_freely` is false under max_split_size_mb, which may pass over a cached segment that is large enough."""
    search = _Search(events, segments, splits_freely)
    failures = [flush for flush in search.flushes if flush.request["action"] == "oom"]
    others = [flush for flush in search.flushes if flush.request["action"] != "oom" and flush.made != _Made.ELSEWHERE]
    if facts.retries is None:
        found = _judge(others, search.peak_bytes, facts.capacity_bytes or search.capacity_bytes)
    else:
        possible = [flush for flush in others if flush.could_be_forced]
        possible.sort(key=lambda flush: (flush.made == _Made.INSIDE_THE_REQUEST, flush.refused_bytes), reverse=True)
        found = Flushes(_positions(possible[: max(0, facts.retries - search.failures)]))
    return found._replace(forced=found.forced | _positions(failures))


def device_had_room(device_free_bytes: int, requested_bytes: int) -> bool:
    """If so, it was a memory fraction that refused the request."""
    return device_free_bytes > requested_bytes + _DRIVER_SLACK_BYTES


def _positions(flushes: list[_Flush]) -> set[int]:
    return {position for flush in flushes for position in flush.positions}


def _judge(flushes: list[_Flush], peak_bytes: int, capacity_bytes: int | None) -> Flushes:
    """Goes by the history alone. With any evidence of a full device, each flush that fits one counts as forced."""
    limit = max(peak_bytes, (capacity_bytes or 0) - _DRIVER_SLACK_BYTES)

    def fits(flush: _Flush) -> bool:
        return flush.could_be_forced and flush.refused_bytes > limit

    certain = [flush for flush in flushes if flush.made == _Made.INSIDE_THE_REQUEST]
    by_place: defaultdict[_Stack, list[_Flush]] = defaultdict(list)
    for flush in flushes:
        if flush.made == _Made.AT_THE_REQUESTS_LINE:
            by_place[flush.request_stack].append(flush)
        elif flush.made == _Made.UNKNOWN and flush.positions[0] > 0:  # many programs begin by emptying the cache
            by_place[()].append(flush)
    fitting = [flush for group in by_place.values() for flush in group if fits(flush)]
    # Whatever made one flush of a group with room to spare can have made them all.
    suspects = [flush for group in by_place.values() if all(map(fits, group)) for flush in group]
    if certain or capacity_bytes is not None or any(flush.opens_its_line for flush in suspects):
        return Flushes(_positions(certain + fitting))
    if suspects and _show_a_ceiling(suspects, peak_bytes):
        return Flushes(_positions(suspects), at_a_ceiling=len(suspects))
    return Flushes(set(), doubtful=len(suspects))


def _show_a_ceiling(flushes: list[_Flush], peak_bytes: int) -> bool:
    """They come at several places in the program, as a call would not, and leave a narrow range for the capacity."""
    places = {flush.request_stack for flush in flushes}
    range_bytes = min(flush.refused_bytes for flush in flushes) - peak_bytes
    return len(places) > 2 and range_bytes <= _NARROW_RANGE * median(flush.released_bytes for flush in flushes)


class _Search:
    """Finds each flush that a request follows, and which does not name `empty_cache` itself."""

    def __init__(self, events: list[Raw], segments: list[Raw], splits_freely: bool) -> None:
        self._events, self._splits_freely = events, splits_freely
        self._segment_stacks: dict[int, list[Raw] | None] = {}
        self.flushes: list[_Flush] = []
        self.failures = 0
        self.capacity_bytes: int | None = None  # at least; known from a failure

        positions = [i for i, event in enumerate(events) if event["action"] in _SIGNS or event["action"] == "oom"]
        change = sum(_SIGNS.get(events[i]["action"], 0) * events[i]["size"] for i in positions)
        reserved = self.peak_bytes = max(0, sum(segment["total_size"] for segment in segments) - change)
        seen_until = 0
        for position in positions:
            event = events[position]
            if event["action"] == "oom":
                free = event.get("device_free", 0)
                self.failures += 1
                self.capacity_bytes = self.peak_bytes if device_had_room(free, event["size"]) else reserved + free
            elif event["action"] not in RELEASES:
                self._segment_stacks[event["addr"]] = event.get("frames")
            elif position >= seen_until and not _names_empty_cache(event):
                seen_until = self._add_flush(position, reserved)
            reserved += _SIGNS.get(event["action"], 0) * event["size"]
            self.peak_bytes = max(self.peak_bytes, reserved)

    def _add_flush(self, start: int, reserved_bytes: int) -> int:
        """Returns the position after its last release."""
        events, end = self._events, start
        while end < len(events) and events[end]["action"] in RELEASES and not _names_empty_cache(events[end]):
            end += 1
        after = end
        while after < len(events) and _SIGNS.get(events[after]["action"]) == 1:
            after += 1
        if after < len(events) and (request := events[after])["action"] in ("alloc", "oom"):
            releases, wanted = events[start:end], sum(event["size"] for event in events[end:after])
            before = events[max(0, start - 1)]
            flush = _Flush(
                positions=list(range(start, end)),
                request=request,
                made=self._where_made(releases, request),
                reserved_bytes=reserved_bytes,
                released_bytes=sum(event["size"] for event in releases),
                wanted_bytes=wanted,
                could_be_forced=self._could_be_forced(releases, request, wanted),
                after_own_allocation=before["action"] == "alloc" and before.get("frames") == request.get("frames"),
            )
            self.flushes.append(flush)
        return end

    def _could_be_forced(self, releases: list[Raw], request: Raw, wanted_bytes: int) -> bool:
        """Not if the request needed no driver, nor if only a private pool went, which is how a MemPool ends."""
        shared = [event for event in releases if not any(event.get("pool_id", ()))]
        if not (wanted_bytes and shared):
            return False
        return not (self._splits_freely and any(_could_have_served(event, request, wanted_bytes) for event in shared))

    def _where_made(self, releases: list[Raw], request: Raw) -> _Made:
        stack = request.get("frames")
        same = bool(stack) and all(event.get("frames") == stack for event in releases)
        if all(map(self._lacks_own_stack, releases)) and not (same and self._frees_have_stacks):
            return _Made.UNKNOWN
        if not same:
            return _Made.ELSEWHERE
        names = [frame["name"] for frame in stack or ()]
        if any("CachingAllocator::malloc" in name for name in names):
            return _Made.INSIDE_THE_REQUEST
        # cudnn.benchmark empties the cache from inside a convolution, which Python's frames cannot show.
        return _Made.UNKNOWN if "convolution" in names[0] or _in_conv_module(request) else _Made.AT_THE_REQUESTS_LINE

    def _lacks_own_stack(self, release: Raw) -> bool:
        """A release that has no stack of its own is given the one that took its segment."""
        if not (stack := release.get("frames")):
            return True
        if release["addr"] in self._segment_stacks:
            return bool(stack == self._segment_stacks[release["addr"]])
        return not self._frees_have_stacks

    @cached_property
    def _frees_have_stacks(self) -> bool:
        """Whether the history was recorded with context="all"."""
        stacks: dict[int, list[Raw] | None] = {}
        for event in self._events:
            stack = event.get("frames")
            if event["action"] == "alloc":
                stacks[event["addr"]] = stack
            elif event["action"] == "free_requested" and stack and stacks.get(event["addr"], stack) != stack:
                return True
        return False


def _names_empty_cache(event: Raw) -> bool:
    return any("emptyCache" in frame["name"] or frame["name"] == "empty_cache" for frame in event.get("frames", ()))


def _in_conv_module(request: Raw) -> bool:
    return bool(request["frames"][0]["filename"].replace("\\", "/").endswith("nn/modules/conv.py"))


def _could_have_served(release: Raw, request: Raw, wanted_bytes: int) -> bool:
    if release["stream"] != request["stream"] or release["size"] < max(wanted_bytes, request["size"]):
        return False
    # Small requests have segments of their own. An unmapped run does not show which pool it was in.
    return bool(request["size"] > MIB or release["size"] == 2 * MIB or release["action"] == "segment_unmap")
