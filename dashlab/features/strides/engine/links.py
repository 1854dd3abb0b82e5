"""Applies a chain's links to tensors, without ever allocating a large one."""

import math
import operator
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dashlab.engine.recording.profiler import dtype_name
from dashlab.features.strides.analysis.arithmetic import span
from dashlab.features.strides.formats.chain import check_shape
from dashlab.features.strides.formats.chain_links import ATTRIBUTES, SPLITS, ChainLink, Operand
from dashlab.features.strides.formats.chain_values import Constant
from dashlab.features.strides.records.chains import Chain, Layout, Outcome
from dashlab.records.errors import InputError
from dashlab.records.plurals import count_of

MOST_REAL_ELEMENTS = 2**22
MOST_PARTS = 4096  # each is a Python object, even where it has no data
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}  # by the number of dimensions
_TORCH_ERRORS = (RuntimeError, IndexError, TypeError, ValueError, AssertionError, ArithmeticError)


class _NeedsTooMuch(Exception):
    """A link was about to make, or to compute on, a large real tensor."""


class Steps(NamedTuple):
    tensors: list[Tensor]  # x, then the result of each link that ran
    error: str | None
    parts: dict[int, tuple[Tensor, ...]]  # all the results of each link that gave several

    def copied(self, link: int) -> bool:
        return link > 0 and self.tensors[link].untyped_storage() is not self.tensors[link - 1].untyped_storage()

    def outcome(self, link: int) -> Outcome:
        return "fails" if link >= len(self.tensors) else "copy" if self.copied(link) else "view"

    def new_bytes(self, link: int) -> int:
        return sum(part.nbytes for part in self.parts.get(link, [self.tensors[link]])) if self.copied(link) else 0

    @property
    def copied_bytes(self) -> int:
        return sum(map(self.new_bytes, range(len(self.tensors))))


def layout_of(tensor: Tensor) -> Layout:
    last = CHANNELS_LAST.get(tensor.dim())
    return Layout(
        shape=tuple(tensor.shape),
        stride=tensor.stride(),
        offset=int(tensor.storage_offset()),
        dtype=dtype_name(tensor.dtype),
        element_bytes=tensor.element_size(),
        contiguous=tensor.is_contiguous(),
        channels_last=last is not None and tensor.is_contiguous(memory_format=last),
    )


def storage_elements(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def taken_for_channels_last(layout: Layout) -> bool:
    """`to` returns its input exactly when torch's guess at the format, which convolutions follow, is the one asked."""
    if len(layout.shape) not in CHANNELS_LAST:
        return False
    probe = torch.empty_strided(layout.shape, layout.stride, device="meta")
    return probe.to(memory_format=CHANNELS_LAST[probe.dim()]) is probe


def run_links(chain: Chain, links: list[ChainLink], device: str = "meta") -> Steps:
    """Only the chain's x is used, not its expression. Meta tensors have a shape, strides and a storage, but no data."""
    memory_format = CHANNELS_LAST[len(chain.size)] if chain.memory_format == "channels_last" else None
    x = torch.empty(chain.size, dtype=getattr(torch, chain.dtype), device=device, memory_format=memory_format)
    if not x.is_meta:
        x.as_strided([x.numel()], [1]).copy_(torch.arange(x.numel(), dtype=torch.int32))
    return _run_from(x, chain, links)


def run_for_real_if_small(chain: Chain, links: list[ChainLink]) -> Steps:
    return _run_for_real(chain, links) or run_links(chain, links)


def _run_for_real(chain: Chain, links: list[ChainLink]) -> Steps | None:
    try:
        return run_links(chain, links, "cpu") if math.prod(chain.size) <= MOST_REAL_ELEMENTS else None
    except _NeedsTooMuch:
        return None


def _run_from(x: Tensor, chain: Chain, links: list[ChainLink]) -> Steps:
    tensors = [x]
    parts: dict[int, tuple[Tensor, ...]] = {}
    for number, link in enumerate(links, 1):
        given = tensors[-1]
        runs = [
            _mask(chain, each) if link.selects_by_mask else _run_from(x, chain, each.links) for each in link.operands
        ]
        if error := next((run.error for run in runs if run.error), None):
            return Steps(tensors, error, parts)
        if link.operation in SPLITS and (count := _parts_asked_for(link, given)) > MOST_PARTS:
            advice = "Use narrow or select for one of them."
            raise InputError(f"{link.text} asks for {count:,} tensors, and the limit is {MOST_PARTS:,}. {advice}")
        try:
            result = _apply_safely(link, given, [run.tensors[-1] for run in runs])
        except _TORCH_ERRORS as failure:
            return Steps(tensors, " ".join(str(failure).partition("\nException raised from")[0].split())[:500], parts)
        if isinstance(result, tuple):
            parts[number], result = result, _chosen_part(link, result)
        check_shape(tuple(result.shape), f"The result of {link.text}")
        tensors.append(result)
    return Steps(tensors, None, parts)


def _apply_safely(link: ChainLink, given: Tensor, operands: list[Tensor]) -> Any:
    """Tries it without data first, which tells how much memory it takes."""
    if link.operation in ("view", "as_strided") and not given.is_meta:  # they never allocate, and fail in other words
        return apply(link, given, operands)
    twin = _without_data(given)
    twins = operands if link.selects_by_mask else list(map(_without_data, operands))
    planned = apply(link, twin, twins)
    result = _chosen_part(link, planned) if isinstance(planned, tuple) else planned
    _check_without_data(link, twin, twins, result)
    if given.is_meta:
        return planned
    if result.untyped_storage() is not twin.untyped_storage():
        shapes = [given.shape, result.shape]
        if link.operation == "masked_select":
            shapes.append(torch.broadcast_shapes(given.shape, operands[0].shape))
        # An expanded or an empty tensor has a small storage, but a kernel may need room for each of its indices.
        if any(math.prod(filter(None, shape)) > MOST_REAL_ELEMENTS for shape in shapes):
            raise _NeedsTooMuch
    return apply(link, given, operands)


def _without_data(tensor: Tensor) -> Tensor:
    if tensor.is_meta:
        return tensor
    storage = torch.empty(storage_elements(tensor), dtype=tensor.dtype, device="meta")
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _mask(chain: Chain, operand: Operand) -> Steps:
    """Always real, since its values decide the size of what it selects."""
    steps = _run_for_real(chain, operand.links)
    if steps is None or steps.tensors[-1].numel() > MOST_REAL_ELEMENTS:
        raise InputError(
            f"The values of the mask {operand} decide the size of the result, and it is too large to make here: "
            f"the limit is {MOST_REAL_ELEMENTS:,} elements, for the mask and for x."
        )
    if steps.error is None and (dtype := steps.tensors[-1].dtype) != torch.bool:
        raise InputError(f"{operand} is {dtype_name(dtype)}. Select with a mask, such as x > 5, or with a list.")
    return steps


def masks_of(chain: Chain, link: ChainLink) -> list[Tensor]:
    return [_mask(chain, operand).tensors[-1] for operand in link.operands]


def apply(link: ChainLink, tensor: Tensor, operands: list[Tensor]) -> Any:
    """A tensor, or a tuple of them. `operands` has a tensor for each of the link's."""
    args, kwargs = _in_torch(link, operands)
    with warnings.catch_warnings(action="ignore"):  # such as for T of more than two dimensions
        if link.operation == "index":
            return tensor[args]
        if link.operation in ATTRIBUTES:
            return getattr(tensor, link.operation)
        if link.operation == "torch.where":
            return torch.where(tensor, *args)
        if link.operation == "masked_select" and tensor.is_meta and len(operands) == len(args) + len(kwargs) == 1:
            return _masked_select_without_data(tensor, operands[0])
        if link.is_operator:
            return getattr(operator, link.operation)(*((*args, tensor) if link.reflected else (tensor, *args)))
        return getattr(tensor, link.operation)(*args, **kwargs)


def _in_torch(link: ChainLink, operands: list[Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    unused = iter(operands)

    def convert(value: Any) -> Any:
        if isinstance(value, Operand):
            return next(unused)
        if isinstance(value, list) and value and isinstance(value[0], bool):  # a meta tensor would drop its values
            return torch.tensor(value)
        return getattr(torch, value.name) if isinstance(value, Constant) else value

    return tuple(map(convert, link.args)), {name: convert(value) for name, value in link.kwargs.items()}


def _parts_asked_for(link: ChainLink, tensor: Tensor) -> int:
    """Arguments that make no sense count as none, and are left to torch to refuse."""
    names = ["dim"] if link.operation == "unbind" else ["split_size", "dim"]
    given = dict(zip(names, link.args, strict=False)) | link.kwargs
    if link.operation not in ("split", "unbind"):  # these take the count itself
        return max((value for name, value in given.items() if name != "dim" and type(value) is int), default=0)
    dim, each = given.get("dim", 0), given.get("split_size", 1)
    if not (isinstance(dim, int) and isinstance(each, int) and -tensor.dim() <= dim < tensor.dim() and each > 0):
        return 0
    return math.ceil(tensor.shape[dim] / each)


def _chosen_part(link: ChainLink, parts: tuple[Tensor, ...]) -> Tensor:
    if not -len(parts) <= (link.part or 0) < len(parts):
        raise IndexError(
            f"{link.operation} gives {count_of(len(parts), 'tensor')} here, so there is no [{link.part or 0}]."
        )
    return parts[link.part or 0]


def _masked_select_without_data(tensor: Tensor, mask: Tensor) -> Tensor:
    repeats = math.prod(torch.broadcast_shapes(tensor.shape, mask.shape)) // max(1, mask.numel())
    return tensor.new_empty(repeats * int(mask.count_nonzero()))


def _check_without_data(link: ChainLink, given: Tensor, operands: list[Tensor], result: Tensor) -> None:
    """Checks of dtypes and bounds, which torch skips where there is no data."""
    if link.is_elementwise:
        small, *others = (torch.ones([1] * each.dim(), dtype=each.dtype) for each in (given, *operands))
        apply(link, small, others)
    if link.operation == "as_strided" and result.numel():
        needed = result.storage_offset() + span(layout_of(result))
        if needed > storage_elements(given):
            raise IndexError(f"It would read {needed:,} elements of a storage that has {storage_elements(given):,}.")
    items, _ = _in_torch(link, operands)
    if link.operation == "index" and not result.numel():
        torch.empty(()).expand(given.shape)[items]  # which allocates nothing
    elif link.operation == "index":
        whole = [slice(None) if isinstance(other, list | tuple) else other for other in items]
        for position, item in enumerate(items):
            if isinstance(item, list | tuple) and item:
                for end in (min(item), max(item)):
                    given[(*whole[:position], end, *whole[position + 1 :])]
