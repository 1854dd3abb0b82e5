"""A trace with its steps in another order, or with one repeated, as the program would have made it."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from dashlab.records.trace import Interned, Ints, Trace, ints


def with_steps(trace: Trace, order: list[int]) -> Trace:
    """Each event keeps its place within its step, and what outlives a step dies as many steps later as it did.

    What the first step makes and keeps for good, such as optimizer state, stays with whichever step now comes first.
    """
    trace = _without_teardown(trace)
    bounds, never = trace.step_bounds, trace.events + 1
    lasting = (trace.step == 0) & (trace.death == never)
    lasting_births = trace.birth[lasting]

    def locate(moments: Ints) -> tuple[Ints, Ints]:
        """The step, and the place within it among the events that every step has."""
        step = np.searchsorted(bounds, moments, side="right") - 1
        place = moments - np.where(step < 0, 0, bounds[step])
        return step, place - np.searchsorted(lasting_births, moments) * (step == 0)

    staying = np.flatnonzero((trace.step < 0) | lasting)
    by_step = np.split(np.arange(len(trace)), np.searchsorted(trace.step, np.arange(len(trace.shapes))))[1:]
    moved = [by_step[step][~lasting[by_step[step]]] for step in order]
    rows = np.concatenate([staying, *moved])
    shifts = [np.full(len(own), position - step) for position, (step, own) in enumerate(zip(order, moved, strict=True))]
    shift = np.concatenate([np.zeros(len(staying), dtype=np.int64), *shifts])

    # Births, deaths and flushes are sorted together by their new step and place, and numbered afresh.
    flush_step, flush_place = locate(trace.empty_cache)
    flushes = [
        (new, at) for new, old in [(-1, -1), *enumerate(order)] for at in flush_place[flush_step == old].tolist()
    ]
    flush_steps, flush_places = np.array(flushes, dtype=np.int64).reshape(-1, 2).T
    (birth_step, birth_place), (death_step, death_place) = locate(trace.birth[rows]), locate(trace.death[rows])
    dies = (trace.death[rows] < never) & (death_step + shift < len(order))
    born = trace.birth[rows] > 0
    step = np.concatenate([(birth_step + shift)[born], (death_step + shift)[dies], flush_steps])
    place = np.concatenate([birth_place[born], death_place[dies], flush_places])
    moments = np.argsort(np.lexsort((place, step))) + 1
    birth, death = np.zeros(len(rows), dtype=np.int64), np.full(len(rows), len(moments) + 1)
    birth[born], death[dies], empty_cache = np.split(moments, np.cumsum([born.sum(), dies.sum()]))

    by_birth = np.argsort(birth, kind="stable")
    kept = rows[by_birth]
    columns = {field.name: getattr(trace, field.name) for field in fields(trace)}
    labels: dict[str, Any] = {
        name: column.take(kept) for name, column in columns.items() if isinstance(column, Interned)
    }
    numbers = {name: columns[name][kept] for name in ("size", "stream", "pool", "category")}
    # A private pool that lost its owner does so once its last block is freed.
    pool_ends = [
        end and int(death[trace.pool[rows] == pool].max(initial=0)) + 1 for pool, end in enumerate(trace.pool_ends)
    ]
    return replace(
        trace,
        **(labels | numbers),
        events=len(moments),
        birth=birth[by_birth],
        release=death[by_birth],
        death=death[by_birth],
        step=trace.step[kept] + shift[by_birth],
        shapes=[trace.shapes[step] for step in order],
        log_rows=trace.log_rows[ints(order)] if len(trace.log_rows) else ints(),
        empty_cache=np.sort(empty_cache),
        caught=np.sort(birth[np.isin(trace.birth[rows], trace.caught)]),
        pool_ends=ints(min(end, len(moments)) for end in pool_ends),
    )


def _without_teardown(trace: Trace) -> Trace:
    """A script frees its model and optimizer when its function returns. They are kept for good all the same."""
    end = trace.step_bounds[-2] if len(trace.shapes) > 2 else trace.birth.max(initial=0)
    death = np.where((trace.step <= 0) & (trace.death > end), trace.events + 1, trace.death)
    return replace(trace, death=death)
