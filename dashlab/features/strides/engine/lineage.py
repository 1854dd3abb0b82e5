"""Remembers how each tensor came by its layout, as a chain that the playground can run."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dashlab.features.strides.analysis.arithmetic import distinct_elements, same_steps, storage_order
from dashlab.features.strides.engine.links import run_links
from dashlab.features.strides.formats.chain import MOST_LINKS
from dashlab.features.strides.formats.chain_links import ChainLink, indexing, method, with_sizes, write_chain
from dashlab.features.strides.records.chains import DTYPES, Chain, Layout, Sizes

_INHERITED = method("clone")  # which keeps its input's order, as pointwise operators do
_SAME_ARGUMENTS = ("t", "transpose", "unsqueeze", "unfold", "diagonal", "select")
_BY_SIZES = {"view": "view", "_unsafe_view": "view", "_reshape_alias": "view", "expand": "expand"}
_DTYPE_BY_BYTES = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


@dataclass(frozen=True, eq=False)
class LineageNode:
    layout: Layout
    storage: int  # a serial number
    storage_elements: int
    operator: int | None  # the number of the one that made it; None for what was there before the step
    parent: "LineageNode | None" = None
    link: ChainLink | None = None  # from the parent

    @property
    def fills_storage(self) -> bool:
        return self.layout.elements == self.storage_elements == distinct_elements(self.layout)

    def ancestry(self) -> list["LineageNode"]:
        """From the last tensor that was plainly contiguous, down to this one."""
        nodes = [self]
        while nodes[-1].parent and not (nodes[-1].layout.contiguous and nodes[-1].fills_storage):
            nodes.append(nodes[-1].parent)
        return nodes[::-1]


class Recipe(NamedTuple):
    start: Chain
    links: list[ChainLink]
    makers: list[LineageNode]  # for x, then for each link

    def chain(self, *more: ChainLink) -> Chain:
        return replace(self.start, expression=write_chain([*self.links, *more]))


def as_view(node: LineageNode, of: LineageNode, name: str, args: tuple[Any, ...]) -> LineageNode:
    """`args` are the operator's, after the tensor."""
    layout, given = node.layout, of.layout
    if name in _SAME_ARGUMENTS:
        link = method(name, *args)
    elif name == "permute":
        link = with_sizes(name, tuple(args[0]))
    elif name in _BY_SIZES or name == "squeeze":
        link = with_sizes(_BY_SIZES.get(name, "view"), layout.shape)
    elif name == "unbind":
        dim = args[0] if args else 0
        link = method("select", dim, (layout.offset - given.offset) // max(1, given.stride[dim]))
    elif name in ("slice", "split", "split_with_sizes"):
        link = indexing(*_slices(given, layout))
    else:
        link = method("as_strided", layout.shape, layout.stride, layout.offset)
    return replace(node, parent=of, link=link)


def _slices(given: Layout, part: Layout) -> list[slice]:
    slices: list[slice] = []
    for size, stride, new_size, new_stride in zip(given.shape, given.stride, part.shape, part.stride, strict=True):
        if (size, stride) != (new_size, new_stride):
            start, step = (part.offset - given.offset) // max(1, stride), max(1, new_stride // max(1, stride))
            stop = start + new_size * step
            return [*slices, slice(start or None, stop if stop < size else None, step if step > 1 else None)]
        slices.append(slice(None))
    return slices


def as_result(node: LineageNode, inputs: list[LineageNode]) -> LineageNode:
    """A new tensor whose dimensions lie in the same unusual order as an input's has that order from it."""
    if not node.layout.contiguous:
        for given in inputs:
            if given.layout.shape == node.layout.shape and _order(given.layout) == _order(node.layout):
                return replace(node, parent=given.parent if given.link is _INHERITED else given, link=_INHERITED)
    return node


def _order(layout: Layout) -> Sizes:
    return tuple(dim for dim in storage_order(layout.stride) if layout.shape[dim] > 1)


def recipe_for(node: LineageNode) -> Recipe:
    """Tried in torch. One that does not give the node's layout is replaced by one that states it outright."""
    root, *descendants = node.ancestry()
    start, links, makers = _from_scratch(root, node.layout)
    recipe = Recipe(start, links + [each.link for each in descendants if each.link], makers + descendants)
    if len(recipe.links) < MOST_LINKS - 1:
        steps = run_links(start, recipe.links)
        made = steps.tensors[-1]
        if (
            not steps.error
            and made.shape == node.layout.shape
            and same_steps(made.shape, made.stride(), node.layout.stride)
        ):
            return recipe
    return _from_scratch(node, node.layout)


def _from_scratch(node: LineageNode, typed_as: Layout) -> Recipe:
    layout = node.layout
    dtype = typed_as.dtype if typed_as.dtype in DTYPES else _DTYPE_BY_BYTES[typed_as.element_bytes]
    if not node.fills_storage:
        link = method("as_strided", layout.shape, layout.stride, layout.offset)
        return Recipe(Chain("x", (node.storage_elements,), dtype), [link], [node, node])
    if layout.contiguous:
        return Recipe(Chain("x", layout.shape or (1,), dtype), [], [node])
    if layout.channels_last:
        return Recipe(Chain("x", layout.shape, dtype, "channels_last"), [], [node])
    order = storage_order(layout.stride)
    back = with_sizes("permute", tuple(map(order.index, range(len(order)))))
    return Recipe(Chain("x", tuple(layout.shape[dim] for dim in order), dtype), [back], [node, node])
