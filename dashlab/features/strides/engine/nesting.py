"""What surrounds each operator that a dispatch mode sees, and what it copies inside, from the profiler's private tree.

A mode sees `clone` where the user wrote `matmul`, and nothing of what `native_layer_norm` does within.
"""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple, cast

from torch._C._profiler import _ExtraFields_TorchOp, _RecordFunctionFast, _TensorMetadata
from torch.autograd.profiler import profile

from dashlab.features.strides.analysis.arithmetic import same_steps

_MARK = "dashlab-operator@"
_BACKWARD_NODE = "autograd::engine::evaluate_function: "
_LAYOUT_COPIERS = ("aten::clone", "aten::_to_copy")  # contiguous and reshape call the first


class InnerCopy(NamedTuple):
    storage_address: int  # of its source
    bytes: int


@dataclass(frozen=True)
class Surroundings:
    call: int = 0  # identifies the outermost operator's call
    names: tuple[str, ...] = ()  # from that one inwards
    backward: bool = False
    sequence: int = -1  # autograd's number for the forward operator, in either pass
    inner_copies: list[InnerCopy] = field(default_factory=list)


def marked(number: int) -> AbstractContextManager[None]:
    return _RecordFunctionFast(f"{_MARK}{number}")


@contextmanager
def surroundings_of_marks() -> Iterator[dict[int, Surroundings]]:
    """The dictionary is filled on leaving."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    found: dict[int, Surroundings] = {}
    with profile(record_shapes=True) as profiler:
        yield found
    calls = count(1)

    def walk(nodes: list[Any], outer: Surroundings) -> None:
        for node in nodes:
            name, fields = node.name, node.extra_fields
            if name.startswith(_MARK):
                copies = list(_inner_copies(node.children))
                found[int(name[len(_MARK) :])] = Surroundings(
                    outer.call or next(calls), outer.names, outer.backward, outer.sequence, copies
                )
            elif name.startswith(_BACKWARD_NODE):
                walk(node.children, Surroundings(backward=True, sequence=fields.sequence_number))
            elif "::" in name and isinstance(fields, _ExtraFields_TorchOp):
                sequence = outer.sequence if outer.backward else max(outer.sequence, fields.sequence_number)
                inner = Surroundings(outer.call or next(calls), (*outer.names, name), outer.backward, sequence)
                walk(node.children, inner)
            else:
                walk(node.children, outer)

    walk(cast(Any, profiler.kineto_results).experimental_event_tree(), Surroundings())


def _inner_copies(nodes: list[Any], copying: bool = False) -> Iterator[InnerCopy]:
    for node in nodes:
        if not (copying and node.name == "aten::copy_"):
            yield from _inner_copies(node.children, node.name in _LAYOUT_COPIERS)
            continue
        target, source = node.extra_fields.inputs[:2]
        if (
            isinstance(source, _TensorMetadata)
            and (source.dtype, source.device) == (target.dtype, target.device)
            and not same_steps(tuple(source.sizes), tuple(source.strides), target.strides)
        ):
            yield InnerCopy(source.storage_data_ptr or 0, math.prod(source.sizes) * source.dtype.itemsize)
