"""Finds the CPU's allocations that another thread freed, which the profiler does not report."""

import numpy as np

from dashlab.records.trace import Ints


def overwritten(rows: Ints, address: Ints, size: Ints) -> Ints:
    """Those of `rows` that were freed, as a later allocation lies in their memory. The columns are in order of time."""
    rows = rows[np.argsort(address[rows])]
    if not len(rows):
        return rows
    # For each allocation, the last of `rows` that begins before it ends.
    nearest = rows[np.maximum(np.searchsorted(address[rows], address + size) - 1, 0)]
    overlaps = (address[nearest] < address + size) & (address < address[nearest] + size[nearest])
    return np.unique(nearest[overlaps & (np.arange(len(address)) > nearest)])
