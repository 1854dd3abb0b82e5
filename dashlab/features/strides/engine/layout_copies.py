"""Picks out, among a call's operators, the copies that change a layout and nothing else."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from dashlab.engine.recording.profiler import ACCUMULATE_GRAD
from dashlab.features.strides.analysis.arithmetic import same_steps
from dashlab.features.strides.engine.calls import ModelCall
from dashlab.features.strides.engine.lineage import LineageNode
from dashlab.features.strides.engine.nesting import LAYOUT_COPIERS
from dashlab.features.strides.engine.watcher import Seen
from dashlab.features.strides.formats.chain import ChainLink, method, with_sizes
from dashlab.features.strides.formats.chain_values import Constant

# Their purpose is new data, and a copy is only how they make it.
_MAKE_DATA = ("aten::repeat_interleave", "aten::repeat", "aten::tile", "aten::pixel_shuffle", "aten::pixel_unshuffle")


class LayoutCopy(NamedTuple):
    source: LineageNode
    bytes: int
    link: ChainLink  # which would make the same copy in the playground
    of_temporary: bool = False  # of a tensor that a kernel made for itself; `source` is then the kernel's result


def layout_copies(call: ModelCall) -> Iterator[LayoutCopy]:
    if call.name in _MAKE_DATA:
        return
    for position, (seen, around) in enumerate(call.parts):
        if not (seen.inputs and seen.outputs):
            continue
        # AccumulateGrad copies a gradient into its weight's layout.
        if seen.name in LAYOUT_COPIERS or (seen.name, call.name) == ("aten::copy_", ACCUMULATE_GRAD):
            source, result = seen.inputs[-1], seen.outputs[0]
            if _changes_only_layout(source, result):
                following = [later for later, _ in call.parts[position + 1 : position + 2]]
                yield LayoutCopy(source, result.layout.bytes, _link(result, following))
            continue
        yield from (LayoutCopy(node, node.layout.bytes, method("contiguous")) for node in seen.predicted_copies)
        # A batched product may copy an operand one matrix at a time.
        sizes: Counter[LineageNode | None] = Counter()
        for inner in around.inner_copies if seen.addresses else ():  # those of fake kernels mean nothing
            sharing = [
                node for node, at in zip(seen.inputs, seen.addresses, strict=False) if at == inner.storage_address
            ]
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
