"""Finds the shapes that each graph would serve, by evaluating its guards."""

import re
from itertools import groupby

from dashlab.features.fusion.records.graphs import Coverage, Graph, Step
from dashlab.records.errors import InputError
from dashlab.records.models.formulas import evaluate, names_in
from dashlab.records.shapes import varying_dimensions
from dashlab.records.trace import Shape

_SAMPLES = {1: 1000, 2: 24}  # along each axis, by the number of axes


def map_coverage(graphs: list[Graph], steps: list[Step]) -> Coverage | None:
    """Over the two dimensions that vary most. Any others stay as they were when each graph was compiled."""
    shapes = [step.shape for step in steps]
    names = sorted(varying_dimensions(shapes), key=lambda name: -len({shape[name] for shape in shapes}))[:2]
    if not names or not graphs:
        return None
    largest = [_size_to_cover(name, max(shape[name] for shape in shapes), graphs) * 5 // 4 + 1 for name in names]
    return Coverage(names, largest, [_boxes(graph, names, largest) for graph in graphs])


def _size_to_cover(name: str, largest: int, graphs: list[Graph]) -> int:
    """A limit that the stream comes near is where its next recompile would be, so the map goes that far."""
    conditions = "\n".join(guard.condition for graph in graphs for guard in graph.guards)
    limits = map(int, re.findall(rf"(?m)(?:^|<= ){re.escape(name)} <= (\d+)$", conditions))
    return max([largest, *(limit for limit in limits if limit <= 4 * largest)])


def _boxes(graph: Graph, names: list[str], largest: list[int]) -> list[list[int]] | None:
    conditions = [guard.condition for guard in graph.guards]
    # A graph with no guard on a dimension may still depend on it, through a Python value or a size with no name.
    if not set(names) <= {name for condition in conditions for name in names_in(condition)}:
        return None
    numbers = {int(number) for number in re.findall(r"\b\d+\b", " ".join(conditions))}
    axes = [_sizes(top, numbers | {graph.shape[name]}, len(names)) for name, top in zip(names, largest, strict=True)]
    try:
        if len(names) == 1:
            return _runs(conditions, graph.shape, names[0], axes[0])
        rows = [(y, _runs(conditions, graph.shape | {names[1]: y}, names[0], axes[0])) for y in axes[1]]
    except InputError:
        return None
    bands = [(runs, [y for y, _ in band]) for runs, band in groupby(rows, key=lambda row: row[1])]
    return [[*run, ys[0], ys[-1]] for runs, ys in bands for run in runs]


def _sizes(largest: int, boundaries: set[int], axes: int) -> list[int]:
    """Every size if there are few. Otherwise a sample, with those on either side of each number in a guard."""
    sample = range(0, largest, -(-largest // _SAMPLES[axes]))
    near = {size + offset for size in boundaries | {1} for offset in (-1, 0, 1)}
    return sorted(size for size in {*sample, *near, largest} if 0 <= size <= largest)


def _runs(conditions: list[str], shape: Shape, name: str, sizes: list[int]) -> list[list[int]]:
    def holds(size: int) -> bool:
        # Ranges come last, and are what keeps the other guards from dividing by zero.
        return all(evaluate(condition, shape | {name: size}) for condition in sorted(conditions, key=len))

    runs = [list(run) for held, run in groupby(sizes, key=holds) if held]
    return [[run[0], run[-1]] for run in runs]
