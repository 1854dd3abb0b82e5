"""Finds allocations by what their stacks, operators and modules say."""

from dataclasses import dataclass

import numpy as np

from dashlab.analysis.owners import source_line
from dashlab.records.trace import Bools, Interned, Trace


@dataclass(frozen=True)
class Match:
    line: str
    allocations: int
    total_bytes: int
    at_peak_bytes: int
    largest_bytes: int
    largest_row: int


def search(trace: Trace, query: str, peak_moment: int, limit: int = 200) -> list[Match]:
    """Every word must occur, in any letter case. Grouped by source line; those that fill the peak come first."""
    stacks = ["\n".join(f"{f.file}:{f.line} {f.function} {f.code}" for f in stack) for stack in trace.stack.values]
    columns = [Interned(trace.stack.codes, stacks), trace.operator, trace.module, trace.phase]

    def has(column: Interned[str], word: str) -> Bools:
        return column.where(lambda value: word in value.lower())

    found = np.ones(len(trace), dtype=bool)
    for word in query.lower().split()[:20]:
        found &= np.logical_or.reduce([has(column, word) for column in columns])
    rows = np.flatnonzero(found)
    rows = rows[np.argsort(-trace.size[rows], kind="stable")]
    names = Interned.of(source_line(stack) or "no source line recorded" for stack in trace.stack.values)
    lines, first, group = np.unique(names.codes[trace.stack.codes[rows]], return_index=True, return_inverse=True)
    sizes = trace.size[rows]
    at_peak = sizes * ((trace.birth[rows] <= peak_moment) & (peak_moment < trace.release[rows]))
    counts, totals, totals_at_peak = np.bincount(group), np.bincount(group, sizes), np.bincount(group, at_peak)
    matches = [
        Match(
            line=names.values[line],
            allocations=int(counts[i]),
            total_bytes=int(totals[i]),
            at_peak_bytes=int(totals_at_peak[i]),
            largest_bytes=int(sizes[first[i]]),
            largest_row=int(rows[first[i]]),
        )
        for i, line in enumerate(lines)
    ]
    return sorted(matches, key=lambda match: (-match.at_peak_bytes, -match.total_bytes))[:limit]
