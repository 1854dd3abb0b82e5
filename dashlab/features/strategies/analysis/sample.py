"""The part of a stream that is timed. The JIT compiles every shape, so a long stream would take hours."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from dashlab.features.strategies.analysis.routes import CodePath, RoutePlan, volume
from dashlab.records.models.trials import Which
from dashlab.records.trace import Shape

_MOST_STEPS = 40


@dataclass(frozen=True)
class Sample:
    shapes: list[Shape]  # distinct, from small to large
    weights: list[int]  # how many steps of the whole stream each stands for
    steps: list[Shape]  # in the stream's order
    telling: dict[Which, Shape]  # without "odd" if the stream has none


def sample_of(plan: RoutePlan) -> Sample:
    """The warmed shapes, those that are checked, and then whichever are least like any chosen so far."""
    distinct = sorted(plan.counts, key=lambda path: volume(path.lowest))
    counts = np.array([plan.counts[path] for path in distinct])
    sizes = np.array([[low for _, low, _ in path.bounds] for path in distinct], float)
    places = sizes / sizes.max(axis=0).clip(min=1)

    def distances(to: list[int]) -> np.ndarray:
        return np.abs(places[:, None] - places[None, to]).sum(axis=2)

    warmed = [distinct.index(path) for path in plan.commonest]
    middle = int(np.searchsorted(counts.cumsum(), counts.sum() / 2))
    telling: dict[Which, int] = {"smallest": 0, "middle": middle}
    names = plan.varying or list(plan.shapes[0])
    if odd := [i for i, path in enumerate(distinct) if all(path.lowest[name] % 2 for name in names)]:
        # One that is timed anyway saves a compile, but size 1 is a special case rather than an odd size.
        telling["odd"] = min(odd, key=lambda i: (i == 0, i not in (*warmed, middle), abs(i - middle)))
    telling["largest"] = len(distinct) - 1

    chosen = {*warmed, *telling.values()}
    while len(chosen) < min(plan.tuning.timed_shapes, len(distinct)):
        chosen.add(int(np.argmax(distances(list(chosen)).min(axis=1) * counts)))

    # A shape that is not timed counts towards the nearest that is, but not one that the hybrid has its own path for.
    stand_ins = sorted(chosen - set(warmed) or chosen)
    weights = Counter[int]()
    for index, nearest in enumerate(distances(stand_ins).argmin(axis=1)):
        weights[index if index in chosen else stand_ins[nearest]] += int(counts[index])

    kept = {distinct[index] for index in chosen}
    steps = [path for path in map(CodePath.exactly, plan.shapes) if path in kept]
    steps = steps[:_MOST_STEPS] + [path for path in dict.fromkeys(steps) if path not in steps[:_MOST_STEPS]]
    return Sample(
        [distinct[index].lowest for index in sorted(chosen)],
        [weights[index] for index in sorted(chosen)],
        [path.lowest for path in steps],
        {which: distinct[index].lowest for which, index in telling.items()},
    )
