"""Some allocations as a tree, by module or by call stack."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from dashlab.analysis.holders import NO_LINE
from dashlab.analysis.owners import folded_names, format_frame, is_library_file, place_of, with_code
from dashlab.records.trace import Category, Ints, Stack, Trace

TreeKind = Literal["module", "stack"]
NO_MODULE = "outside any module"


@dataclass
class Branch:
    name: str
    bytes_by_category: Counter[Category] = field(default_factory=Counter)
    children: dict[str, "Branch"] = field(default_factory=dict)
    layers: set[str] = field(default_factory=set)  # the modules that are folded into it

    @property
    def bytes(self) -> int:
        return self.bytes_by_category.total()


class _Level(NamedTuple):
    name: str
    layer: str = ""


def holder_tree(trace: Trace, rows: Ints, by: TreeKind, with_libraries: bool = False) -> Branch:
    """Its leaves are categories. A stack that has frames of the user's keeps only those, unless `with_libraries`."""
    codes = (trace.module if by == "module" else trace.stack).codes[rows]
    pairs, inverse = np.unique(codes * len(Category) + trace.category[rows], return_inverse=True)
    root, folded = Branch("all"), folded_names(trace.module.values)
    for pair, held in zip(pairs.tolist(), np.bincount(inverse, trace.size[rows]).tolist(), strict=True):
        code, category = pair // len(Category), Category(pair % len(Category))
        if by == "module":
            module = trace.module.values[code]
            levels = _module_levels(module, folded[module])
        else:
            levels = _stack_levels(trace.stack.values[code], with_libraries)
        branch = root
        branch.bytes_by_category[category] += int(held)
        for name, layer in [*levels, _Level(category.label)]:
            branch = branch.children.setdefault(name, Branch(name))
            branch.bytes_by_category[category] += int(held)
            branch.layers.add(layer)
    return root


def _module_levels(module: str, folded: str) -> list[_Level]:
    """A list of layers and its repeats make one level."""
    parts, levels = module.split("."), list[_Level]()
    for depth, name in enumerate(folded.split(".") if module else [NO_MODULE], 1):
        if name == "*" and depth > 2 and not levels[-1].layer:
            name = f"{levels.pop().name}.*"
        levels.append(_Level(name, parts[depth - 1] if name.endswith("*") else ""))
    return levels


def _stack_levels(stack: Stack, with_libraries: bool) -> list[_Level]:
    own = [frame for frame in stack if not is_library_file(frame.file)]
    frames = stack if with_libraries else own or stack[:1]
    names = (with_code(frame, place_of if is_library_file(frame.file) else format_frame) for frame in reversed(frames))
    return [_Level(name) for name, _ in groupby(names)] or [_Level(NO_LINE)]  # a recursion makes one level
