"""Gives the profiler's tree of calls as plain data: which operator ran inside which.

The profiler's private interfaces are used here and in `profiler.py`, and nowhere else in dashlab.
"""

import math
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, cast

from torch._C._profiler import _ExtraFields_TorchOp, _RecordFunctionFast, _TensorMetadata

from dashlab.engine.recording.profiler import BACKWARD_NODE, dtype_name, new_profile

_MARK = "dashlab-operator@"


class TensorArgument(NamedTuple):
    storage_address: int  # 0 if it has no memory
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: str
    device: str
    bytes: int


class ProfiledCall(NamedTuple):
    name: str
    mark: int | None  # the number given to `marked`, if this is such a block
    is_operator: bool
    is_backward_node: bool
    sequence: int  # autograd's number for the forward operator, in either pass; -1 if there is none
    arguments: list[TensorArgument | None]  # if they were asked for; None for what is not a tensor
    children: list["ProfiledCall"]


def marked(number: int) -> AbstractContextManager[None]:
    """The block becomes a call in the tree, with what ran inside it as its children."""
    return _RecordFunctionFast(f"{_MARK}{number}")


@contextmanager
def operator_tree(with_arguments: Collection[str]) -> Iterator[list[ProfiledCall]]:
    """Profiles a block. The list is filled with the outermost calls on leaving.

    Reading arguments is slow, so it is done only for the operators named.
    """
    roots: list[ProfiledCall] = []
    with new_profile(profile_memory=False) as profiler:
        yield roots
    nodes = cast(Any, profiler.kineto_results).experimental_event_tree()
    roots.extend(_read_call(node, with_arguments) for node in nodes)


def _read_call(node: Any, with_arguments: Collection[str]) -> ProfiledCall:
    name, fields = node.name, node.extra_fields
    is_torch_op = isinstance(fields, _ExtraFields_TorchOp)
    is_backward_node = name.startswith(BACKWARD_NODE)
    return ProfiledCall(
        name=name,
        mark=int(name.removeprefix(_MARK)) if name.startswith(_MARK) else None,
        is_operator=is_torch_op and "::" in name and not is_backward_node,
        is_backward_node=is_backward_node,
        sequence=fields.sequence_number if is_torch_op else -1,
        arguments=list(map(_read_argument, fields.inputs)) if name in with_arguments else [],
        children=[_read_call(child, with_arguments) for child in node.children],
    )


def _read_argument(value: object) -> TensorArgument | None:
    if not isinstance(value, _TensorMetadata):
        return None
    shape = tuple(value.sizes)
    return TensorArgument(
        storage_address=value.storage_data_ptr or 0,
        shape=shape,
        stride=tuple(value.strides),
        dtype=dtype_name(value.dtype),
        device=str(value.device),
        bytes=math.prod(shape) * value.dtype.itemsize,
    )
