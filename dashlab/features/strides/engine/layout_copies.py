"""Picks out, among a call's operators, the copies that only lay a tensor's elements out anew."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from dashlab.features.strides.analysis.arithmetic import same_steps
from dashlab.features.strides.engine.calls import ModelCall
from dashlab.features.strides.engine.lineage import LineageNode
from dashlab.features.strides.engine.nesting import LAYOUT_COPIERS, InnerCopy, Surroundings
from dashlab.features.strides.engine.watcher import Seen
from dashlab.features.strides.formats.chain_links import METHODS, ChainLink, method, with_sizes
from dashlab.features.strides.formats.chain_values import Constant

Purpose = Literal["strides", "repeats", "reorders"]
# Each is a view followed by a copy, in one kernel.
_REARRANGERS: dict[str, Purpose] = {
    "aten::repeat": "repeats",
    "aten::im2col": "reorders",
    "aten::flip": "reorders",
    "aten::roll": "reorders",
    "aten::rot90": "reorders",
    "aten::pixel_shuffle": "reorders",
    "aten::pixel_unshuffle": "reorders",
    "aten::channel_shuffle": "reorders",
    "aten::native_channel_shuffle": "reorders",
}
_JOINERS = ("aten::cat", "aten::stack")
_INTERLEAVE = "aten::repeat_interleave"


class LayoutCopy(NamedTuple):
    source: LineageNode
    bytes: int
    link: ChainLink | None  # which would make the same copy in the playground, if it has one
    of_temporary: bool = False  # of a tensor that a kernel made for itself; `source` is then the kernel's result
    purpose: Purpose = "strides"


def layout_copies(call: ModelCall) -> Iterator[LayoutCopy]:
    for position, (seen, around) in enumerate(call.parts):
        if not (seen.inputs and seen.outputs):
            continue
        source, result = seen.inputs[-1], seen.outputs[0]
        if rearranged := _rearrangement(seen, around):
            yield rearranged
            # A copy inside it, of anything but its input, is the one just counted.
            inner = [copy for copy in around.inner_copies if copy.shape == seen.inputs[0].layout.shape]
            yield from _copies_in_kernel(seen, inner if seen.name not in LAYOUT_COPIERS else [])
        # Filling a whole tensor, as AccumulateGrad does, is a conversion. Filling a part of one stores data.
        elif seen.name in LAYOUT_COPIERS or (seen.name == "aten::copy_" and result.fills_storage):
            if _changes_only_layout(source, result):
                following = [later for later, _ in call.parts[position + 1 : position + 2]]
                yield LayoutCopy(source, result.layout.bytes, _link(result, following))
        else:
            yield from (LayoutCopy(node, node.layout.bytes, method("contiguous")) for node in seen.predicted_copies)
            yield from _copies_in_kernel(seen, around.inner_copies)


def _rearrangement(seen: Seen, around: Surroundings) -> LayoutCopy | None:
    """The copy of an operator whose result is one tensor's elements, repeated or in another order."""
    source, size = seen.inputs[0], seen.outputs[0].layout.bytes
    name = seen.name.removeprefix("aten::")
    if not size:
        return None
    if _INTERLEAVE in around.names[-2:] and name in ("clone", "index_select"):  # by one count, or by one for each
        link = method("clone", memory_format=Constant("contiguous_format")) if name == "clone" else None
        return LayoutCopy(source, size, link, purpose="repeats")
    if seen.name in _JOINERS and len(seen.inputs) > 1 and {node.storage for node in seen.inputs} == {source.storage}:
        return LayoutCopy(source, size, None, purpose="repeats" if len(set(seen.inputs)) == 1 else "reorders")
    if seen.name not in _REARRANGERS:
        return None
    if name == "roll":  # which copies once for each dimension
        size *= len(seen.numbers[0])
    link = method(name, *seen.numbers) if name in METHODS else None
    return LayoutCopy(source, size, link, purpose=_REARRANGERS[seen.name])


def _copies_in_kernel(seen: Seen, inner_copies: list[InnerCopy]) -> Iterator[LayoutCopy]:
    # A batched product may copy an operand one matrix at a time.
    sizes: Counter[LineageNode | None] = Counter()
    for inner in inner_copies if seen.addresses else ():  # those of fake kernels mean nothing
        sharing = [node for node, at in zip(seen.inputs, seen.addresses, strict=False) if at == inner.storage_address]
        unspent = (node for node in sharing if sizes[node] < node.layout.bytes and not node.layout.contiguous)
        sizes[next(unspent, sharing[0] if sharing else None)] += inner.bytes
    for node, size in sizes.items():
        link = _to_channels_last(node) if node and node.layout.contiguous else method("contiguous")
        yield LayoutCopy(node or seen.outputs[0], size, link, of_temporary=node is None)


def _changes_only_layout(source: LineageNode, result: LineageNode) -> bool:
    given, made = source.layout, result.layout
    alike = (given.dtype, given.shape) == (made.dtype, made.shape) and made.elements > 0
    return alike and not same_steps(made.shape, given.stride, made.stride)


def _link(result: LineageNode, following: list[Seen]) -> ChainLink:
    for seen in following:
        if seen.name == "aten::_unsafe_view" and seen.inputs == [result]:  # how reshape ends when it has copied
            return with_sizes("reshape", seen.outputs[0].layout.shape)
    if result.layout.contiguous:
        return method("contiguous")
    return _to_channels_last(result) if result.layout.channels_last else method("clone")


def _to_channels_last(node: LineageNode) -> ChainLink:
    name = {4: "channels_last", 5: "channels_last_3d"}.get(len(node.layout.shape))
    return method("contiguous", memory_format=Constant(name)) if name else method("clone")
