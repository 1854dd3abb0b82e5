"""The sizes that each dimension can take. A symbolic trace suggests bounds, and predictions confirm them."""

from collections.abc import Callable

from dashlab.engine.models.base import Model
from dashlab.engine.running.shape_trials import Trials
from dashlab.records.models.info import Bounds
from dashlab.records.trace import Shape

# A limit beyond the last is not looked for. The first is small enough to check a table of pairs of positions.
_FAR_SIZES = (2**10, 2**17)


def valid_ranges(model: Model, example: Shape, traced: dict[str, Bounds], trials: Trials) -> dict[str, Bounds]:
    """Each with the other dimensions as in a shape that runs."""
    ranges = {name: model.ranges.get(name, (1, None)) for name in example}
    defaults = {name: model.dimensions[name] or size for name, size in example.items()}
    if traced and (running := next(filter(trials.runs, [example, defaults, dict.fromkeys(example, 2)]), None)):
        for name, (low, high) in traced.items():
            least, most = ranges[name]
            ranges[name] = (
                _lowest(name, running, trials, least, low),
                _highest(name, running, trials, most, high, is_fixed=low == high),
            )
    return ranges


def _lowest(name: str, running: Shape, trials: Trials, stated: int, traced: int) -> int:
    def runs(size: int) -> bool:
        return trials.runs(running | {name: size})

    if traced <= stated or runs(stated):
        return stated
    return _first_size(runs, stated, traced if traced <= running[name] and runs(traced) else running[name])


def _highest(
    name: str, running: Shape, trials: Trials, stated: int | None, traced: int | None, is_fixed: bool
) -> int | None:
    def fails(size: int) -> bool:
        return size > running[name] and trials.fails(running | {name: size})

    # A traced bound may be only one side of a branch, so it stands if the sizes past it fail.
    if traced is not None and fails(traced + 1) and fails(2 * traced):
        return traced
    if is_fixed:  # as by a loop over it, which would take too long at a large size
        return stated
    # The trace has no values, so it misses an index past the end of a table. Doubling keeps the size a multiple of
    # whatever it must be one of, and so does halving from there.
    for far in (running[name] << (size // max(1, running[name])).bit_length() for size in _FAR_SIZES):
        if stated is not None and stated < far and not fails(stated):
            return stated
        if fails(far):
            return _first_size(fails, 0, far) - 1
    return stated


def _first_size(holds: Callable[[int], bool], low: int, high: int) -> int:
    """By bisection, given that it holds at `high` and not at `low`."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
