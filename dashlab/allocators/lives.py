"""When each segment was taken and given back, for the logs in which that is quick to see."""

import numpy as np

from dashlab.records.placement import Action, DriverLog
from dashlab.records.trace import Ints


def lives_without_reuse(calls: DriverLog, never: int) -> tuple[DriverLog, Ints] | None:
    """The calls that took memory for at least a moment, by moment and address, and the moment at which each ends.

    None unless no address is ever taken twice and each release is of one whole segment, as in a replay without
    expandable segments. The direct allocator makes a call for every event, which is too many to follow one by one.
    """
    takes, releases = (np.flatnonzero(calls.action == action) for action in (Action.SEGMENT_ALLOC, Action.SEGMENT_FREE))
    if not len(takes) or len(takes) + len(releases) < len(calls.action):
        return None
    takes = takes[np.argsort(calls.address[takes])]
    start, end = calls.address[takes], calls.address[takes] + calls.size[takes]
    released = np.searchsorted(start, calls.address[releases]).clip(max=len(takes) - 1)
    taken = takes[released]
    is_plain = (
        (start < end).all()
        and (end[:-1] <= start[1:]).all()
        and np.bincount(released).max(initial=0) <= 1
        and (taken < releases).all()
        and (calls.address[taken] == calls.address[releases]).all()
        and (calls.size[taken] == calls.size[releases]).all()
    )
    if not is_plain:
        return None
    death = np.full(len(calls.action), never)
    death[taken] = calls.moment[releases]
    takes = takes[calls.moment[takes] < death[takes]]
    takes = takes[np.argsort(calls.moment[takes], kind="stable")]
    return DriverLog(**{name: column[takes] for name, column in vars(calls).items()}), death[takes]
