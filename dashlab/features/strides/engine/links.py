"""Applies a chain's links to tensors, without ever allocating a large one."""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dashlab.engine.recording.profiler import dtype_name
from dashlab.features.strides.analysis.arithmetic import span
from dashlab.features.strides.formats.chain import ChainLink, check_shape
from dashlab.features.strides.formats.chain_values import Constant
from dashlab.features.strides.records.chains import Chain, Layout, Outcome

MOST_REAL_ELEMENTS = 2**22
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}  # by the number of dimensions
_TORCH_ERRORS = (RuntimeError, IndexError, TypeError, ValueError, AssertionError)


class Steps(NamedTuple):
    tensors: list[Tensor]  # x, then the result of each link that ran
    error: str | None

    def copied(self, link: int) -> bool:
        return link > 0 and self.tensors[link].untyped_storage() is not self.tensors[link - 1].untyped_storage()

    def outcome(self, link: int) -> Outcome:
        return "fails" if link >= len(self.tensors) else "copy" if self.copied(link) else "view"

    @property
    def copied_bytes(self) -> int:
        return sum(tensor.nbytes for link, tensor in enumerate(self.tensors) if self.copied(link))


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
    tensors = [torch.empty(chain.size, dtype=getattr(torch, chain.dtype), device=device, memory_format=memory_format)]
    for link in links:
        try:
            result = apply(link, tensors[-1])
            if result.is_meta:
                _check_bounds(link, tensors[-1], result)
        except _TORCH_ERRORS as error:
            return Steps(tensors, " ".join(str(error).partition("\nException raised from")[0].split())[:500])
        check_shape(tuple(result.shape), f"The result of {link.text}")
        tensors.append(result)
    return Steps(tensors, None)


def run_for_real_if_small(chain: Chain, links: list[ChainLink]) -> Steps:
    planned = run_links(chain, links)
    if max(map(storage_elements, planned.tensors)) > MOST_REAL_ELEMENTS:
        return planned
    # Of the links that fail, only these find out before they allocate. Their messages are then the CPU's own.
    tried = len(planned.tensors) - 1
    if planned.error is None or links[tried].operation in ("view", "as_strided"):
        return run_links(chain, links[: tried + 1], "cpu")
    real = run_links(chain, links[:tried], "cpu")
    return Steps(real.tensors, real.error or planned.error)


def apply(link: ChainLink, tensor: Tensor) -> Tensor:
    result: Tensor
    with warnings.catch_warnings(action="ignore"):  # such as for T of more than two dimensions
        if link.operation == "index":
            return tensor[link.args]
        if link.operation == "T":
            return tensor.T
        kwargs = {name: _in_torch(value) for name, value in link.kwargs.items()}
        result = getattr(tensor, link.operation)(*map(_in_torch, link.args), **kwargs)
    return result


def _in_torch(value: Any) -> Any:
    return getattr(torch, value.name) if isinstance(value, Constant) else value


def _check_bounds(link: ChainLink, given: Tensor, result: Tensor) -> None:
    """Two checks that torch skips where there is no data."""
    if link.operation == "as_strided" and result.numel():
        needed = result.storage_offset() + span(layout_of(result))
        if needed > storage_elements(given):
            raise IndexError(f"It would read {needed:,} elements of a storage that has {storage_elements(given):,}.")
    if link.operation == "index" and not result.numel():
        torch.empty(()).expand(given.shape)[link.args]  # which allocates nothing
    elif link.operation == "index":
        for position, item in enumerate(link.args):
            for end in (min(item), max(item)) if isinstance(item, list | tuple) and item else ():
                others = [slice(None) if isinstance(other, list | tuple) else other for other in link.args]
                given[(*others[:position], end, *others[position + 1 :])]
