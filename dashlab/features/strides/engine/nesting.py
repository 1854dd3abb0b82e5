"""What surrounds each operator that a dispatch mode sees, and what it copies inside, from the profiler's tree of calls.

A mode sees `clone` where the user wrote `matmul`, and nothing of what `native_layer_norm` does within.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from dashlab.engine.recording.operator_tree import ProfiledCall, operator_tree
from dashlab.features.strides.analysis.arithmetic import same_steps
from dashlab.features.strides.records.chains import Sizes

LAYOUT_COPIERS = ("aten::clone", "aten::_to_copy")  # contiguous and reshape call the first
_COPY = "aten::copy_"


class InnerCopy(NamedTuple):
    storage_address: int  # of its source
    shape: Sizes
    bytes: int


@dataclass(frozen=True)
class Surroundings:
    call: int = 0  # identifies the outermost operator's call
    names: tuple[str, ...] = ()  # from that one inwards
    backward: bool = False
    sequence: int = -1  # autograd's number for the forward operator, in either pass
    inner_copies: list[InnerCopy] = field(default_factory=list)


@contextmanager
def surroundings_of_marks() -> Iterator[dict[int, Surroundings]]:
    """The dictionary is filled on leaving."""
    found: dict[int, Surroundings] = {}
    with operator_tree(with_arguments=[_COPY]) as roots:
        yield found
    calls = count(1)

    def walk(nodes: list[ProfiledCall], outer: Surroundings) -> None:
        for node in nodes:
            if node.mark is not None:
                copies = list(_inner_copies(node.children))
                found[node.mark] = Surroundings(
                    outer.call or next(calls), outer.names, outer.backward, outer.sequence, copies
                )
            elif node.is_backward_node:
                walk(node.children, Surroundings(backward=True, sequence=node.sequence))
            elif node.is_operator:
                sequence = outer.sequence if outer.backward else max(outer.sequence, node.sequence)
                inner = Surroundings(outer.call or next(calls), (*outer.names, node.name), outer.backward, sequence)
                walk(node.children, inner)
            else:
                walk(node.children, outer)

    walk(roots, Surroundings())


def _inner_copies(nodes: list[ProfiledCall], copying: bool = False) -> Iterator[InnerCopy]:
    for node in nodes:
        if not (copying and node.name == _COPY):
            yield from _inner_copies(node.children, node.name in LAYOUT_COPIERS)
            continue
        target, source = node.arguments[:2]
        if (
            source
            and target
            and (source.dtype, source.device) == (target.dtype, target.device)
            and not same_steps(source.shape, source.stride, target.stride)
        ):
            yield InnerCopy(source.storage_address, tuple(source.shape), source.bytes)
