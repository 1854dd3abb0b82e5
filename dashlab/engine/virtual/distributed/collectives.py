"""Answers each collective as if every rank held what this one holds, and allocates what torch does around NCCL.

Each function takes the arguments of its operator in `torch.ops.c10d`. The object collectives, the functional ones and
DDP's reducer all come down to these.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _create_work_from_future  # type: ignore[attr-defined]
from torch.library import fallthrough_kernel

from dashlab.engine.virtual import current
from dashlab.engine.virtual.operators import overload_named, tensors_among
from dashlab.engine.virtual.patches import Patches
from dashlab.engine.virtual.results import KEY_NAME
from dashlab.engine.virtual.storage import DEVICE, is_on_device

_Kind: Any = dist.ReduceOp.RedOpType
_POINT_TO_POINT = (
    "Messages between ranks, as in pipeline parallelism, are not covered. Nothing was sent or received, and other "
    "ranks may need more memory than this one."
)


def answer_collectives(patches: Patches) -> None:
    library = patches.library("c10d")
    for name, collective in _COLLECTIVES.items():
        overload = overload_named(f"c10d::{name}")
        library.impl(name, partial(_run, overload._schema, collective), KEY_NAME)
    run_as_written(patches, "_c10d_functional", "_c10d_functional_autograd", "_dtensor")
    for owner in (dist, dist.distributed_c10d):
        for name in ("broadcast_object_list", "recv_object_list"):
            patches.wrap(owner, name, _receive_objects)


def run_as_written(patches: Patches, *namespaces: str) -> None:
    """Their operators are made of others, and those are counted."""
    libraries = {namespace: patches.library(namespace) for namespace in namespaces}
    for name in torch._C._dispatch_get_all_op_names():
        if library := libraries.get(name.partition("::")[0]):
            library.impl(name, fallthrough_kernel, KEY_NAME)


def _run(schema: torch.FunctionSchema, collective: Callable[..., None], *args: Any) -> Any:
    args = tuple(map(_unboxed, args))
    with (
        torch._C.DisableTorchFunction(),
        torch._C._AutoDispatchBelowADInplaceOrView(),
        current.gpu().journal.operator(schema.name),
    ):
        collective(*args)
        _pass_objects_through_device(args)
    if not schema.returns:
        return None
    future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
    future.set_result(tensors_among(args[:1]))
    work = _create_work_from_future(future).boxed()
    return work if len(schema.returns) == 1 else (args[0], work)


def _unboxed(value: Any) -> Any:
    if not isinstance(value, torch.ScriptObject):
        return value
    boxed: Any = value
    return dist.ProcessGroup.unbox(boxed) if boxed._type().name() == "ProcessGroup" else _Kind(boxed.op())


def _pass_objects_through_device(args: tuple[Any, ...]) -> None:
    """Pickles stay on the host here, where their bytes are kept. NCCL alone would need them on the GPU."""
    pickles = [tensor for tensor in tensors_among(args) if tensor.dtype == torch.uint8 and not is_on_device(tensor)]
    group = next(value for value in args if isinstance(value, dist.ProcessGroup))
    if pickles and "cpu" not in dist.get_backend_config(group):
        torch.empty(sum(map(Tensor.numel, pickles)), dtype=torch.uint8, device=DEVICE)


def _receive_objects(
    receive: Callable[..., Any], objects: Any = None, src: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Those of another rank cannot be made up, so the list is left as it is."""
    is_sender = receive.__name__ == "broadcast_object_list" and src in (None, dist.get_rank())
    if is_sender and not kwargs.get("group_src"):
        return receive(kwargs.pop("object_list", objects), src, *args, **kwargs)
    current.gpu().assume("Objects from another rank cannot be made up, so this list was left as it was.")
    return None


def _reduce(tensors: list[Tensor], group: dist.ProcessGroup, kind: Any, *_: Any) -> None:
    """The other reductions of equal values give that value."""
    for tensor in tensors:
        if kind == _Kind.SUM and tensor.dtype != torch.bool:
            tensor.mul_(group.size())
        elif kind == _Kind.PRODUCT and tensor.dtype != torch.bool:
            tensor.pow_(group.size())
        elif kind == _Kind.BXOR and group.size() % 2 == 0:
            tensor.zero_()


def _gather_flat(output: Tensor, own: Tensor, group: dist.ProcessGroup, *_: Any) -> None:
    _check_sizes(output, own, group)
    rows, row = output.view(group.size(), own.numel()), own.reshape(-1)
    rows[1:].copy_(row)  # apart from the first, which may be `own` itself
    rows[0].copy_(row)


def _gather(outputs: list[list[Tensor]], inputs: list[Tensor], *_: Any) -> None:
    for parts, own in zip(outputs, inputs, strict=False):  # only the receiver has outputs
        for part in parts:
            _copy_what_fits(part, own)


def _all_gather(outputs: list[list[Tensor]], inputs: list[Tensor], *_: Any) -> None:
    staging = _staging_for(outputs[0])
    _gather(outputs, inputs)
    del staging


def _gather_several(outputs: list[list[Tensor]], inputs: list[Tensor], *_: Any) -> None:
    for of_one_rank in outputs:
        _exchange(of_one_rank, inputs)


def _scatter(outputs: list[Tensor], inputs: list[list[Tensor]], group: dist.ProcessGroup, *_: Any) -> None:
    for output, parts in zip(outputs, inputs, strict=False):  # only the sender has inputs
        _copy_what_fits(output, parts[group.rank()])


def _reduce_scatter(
    outputs: list[Tensor], inputs: list[list[Tensor]], group: dist.ProcessGroup, kind: Any, *_: Any
) -> None:
    staging = _staging_for(inputs[0])
    _scatter(outputs, inputs, group)
    _reduce(outputs, group, kind)
    del staging


def _reduce_scatter_flat(output: Tensor, whole: Tensor, group: dist.ProcessGroup, kind: Any, *_: Any) -> None:
    _check_sizes(whole, output, group)
    _copy_what_fits(output, whole.reshape(group.size(), output.numel())[group.rank()])
    _reduce([output], group, kind)


def _for_each(collective: Callable[..., None], outputs: list[Tensor], inputs: list[Tensor], *rest: Any) -> None:
    for output, own in zip(outputs, inputs, strict=True):
        collective(output, own, *rest)


def _exchange(outputs: list[Tensor], inputs: list[Tensor], *_: Any) -> None:
    """This rank gets back what it sends, so that the sizes which it is told add up to those that it has."""
    for output, sent in zip(outputs, inputs, strict=True):
        _copy_what_fits(output, sent)


def _message(*_: Any) -> None:
    current.gpu().assume(_POINT_TO_POINT)


def _nothing(*_: Any) -> None:
    pass


def _copy_what_fits(output: Tensor, source: Tensor, *_: Any) -> None:
    if output.numel() == source.numel():
        output.copy_(source.reshape(output.shape))
    else:
        output.zero_()


def _staging_for(parts: list[Tensor]) -> Tensor | None:
    """NCCL takes one flat buffer, so torch copies a list of equal parts through one."""
    if is_on_device(parts[0]) and all(part.shape == parts[0].shape for part in parts):
        return parts[0].new_empty((len(parts), *parts[0].shape))
    return None


def _check_sizes(whole: Tensor, part: Tensor, group: dist.ProcessGroup) -> None:
    if whole.numel() != part.numel() * group.size():
        raise ValueError(f"{whole.numel():,} elements are not {part.numel():,} for each of {group.size()} ranks.")


_COLLECTIVES: dict[str, Callable[..., None]] = {
    **dict.fromkeys(["allreduce_", "allreduce_coalesced_", "reduce_"], _reduce),
    **dict.fromkeys(["broadcast_", "barrier", "monitored_barrier_"], _nothing),
    **dict.fromkeys(["send", "recv_", "recv_any_source_"], _message),
    "_allgather_base_": _gather_flat,
    "allgather_into_tensor_coalesced_": partial(_for_each, _gather_flat),
    "allgather_": _all_gather,
    "allgather_coalesced_": _gather_several,
    "gather_": _gather,
    "scatter_": _scatter,
    "reduce_scatter_": _reduce_scatter,
    "_reduce_scatter_base_": _reduce_scatter_flat,
    "reduce_scatter_tensor_coalesced_": partial(_for_each, _reduce_scatter_flat),
    "alltoall_": _exchange,
    "alltoall_base_": _copy_what_fits,
}
