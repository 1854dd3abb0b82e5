"""A language model's loss that never holds all the logits. This file needs only torch, so it can be pasted whole."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

CHUNKS, ALIGNMENT = 8, 8


def chunk_loss(head: nn.Module) -> None:
    """In training, the head's logits are then computed by the model's own cross-entropy, a chunk at a time."""
    project, width = head.forward, head.out_features

    def forward(hidden: Tensor) -> Any:
        return LazyLogits(hidden, project, width) if head.training and torch.is_grad_enabled() else project(hidden)

    head.forward = torch.compiler.disable(forward)


@dataclass(eq=False)
class LazyLogits:
    """Stands for `project(hidden)`. It follows scaling, capping and reshaping, and fails at anything else."""

    hidden: Tensor
    project: Callable[[Tensor], Tensor]
    width: Any

    @property
    def device(self) -> torch.device:
        return self.hidden.device

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.hidden.shape[:-1], self.width)

    def then(self, change: Callable[[Tensor], Tensor]) -> "LazyLogits":
        return LazyLogits(self.hidden, lambda rows: change(self.project(rows)), self.width)

    def of(self, hidden: Tensor, keeps_vocabulary: bool) -> "LazyLogits":
        if not keeps_vocabulary:
            raise TypeError("LazyLogits can be rearranged by token, but not along the vocabulary.")
        return LazyLogits(hidden, self.project, self.width)

    def __mul__(self, factor: Any) -> "LazyLogits":
        return self.then(lambda logits: logits * factor)

    def __truediv__(self, divisor: Any) -> "LazyLogits":
        return self.then(lambda logits: logits / divisor)

    def __add__(self, bias: Any) -> "LazyLogits":
        return self.then(lambda logits: logits + bias)

    def to(self, *args: Any, **kwargs: Any) -> "LazyLogits":
        return self.then(lambda logits: logits.to(*args, **kwargs))

    def float(self) -> "LazyLogits":
        return self.to(torch.float32)

    def contiguous(self) -> "LazyLogits":
        return self

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def view(self, *shape: Any) -> "LazyLogits":
        *rows, width = shape[0] if len(shape) == 1 and not isinstance(shape[0], int) else shape
        return self.of(self.hidden.reshape(*rows, self.hidden.shape[-1]), width in (-1, self.width))

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> "LazyLogits":
        return self.of(self.hidden.flatten(start_dim, end_dim), end_dim not in (-1, len(self.shape) - 1))

    def transpose(self, *dims: int) -> "LazyLogits":
        """Cross-entropy takes batch × vocabulary × length as it takes a row for each token."""
        return self.of(self.hidden.flatten(0, 1), len(self.shape) == 3 and {dim % 3 for dim in dims} == {1, 2})

    def __getitem__(self, index: Any) -> "LazyLogits":
        parts = index if isinstance(index, tuple) else (index,)
        reaches_vocabulary = len(parts) == len(self.shape) or any(part is ... for part in parts)
        return self.of(self.hidden[index], not reaches_vocabulary or parts[-1] in (slice(None), ...))

    reshape, __rmul__ = view, __mul__

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if function is torch.tanh:
            return args[0].then(function)
        if function is F.cross_entropy and len(args[0].shape) == 2 and not args[1].is_floating_point():
            return _cross_entropy(*args, **kwargs)
        return NotImplemented


torch.export.register_dataclass(LazyLogits)  # so that code which looks for tensors, as FSDP does, finds `hidden`


@torch.compiler.disable
def _cross_entropy(logits: LazyLogits, labels: Tensor, reduction: str, **options: Any) -> Tensor:
    def loss_of(rows: Tensor, their_labels: Tensor) -> Tensor:
        return F.cross_entropy(logits.project(rows), their_labels, reduction="none", **options)

    # Ignored tokens are added, so that the chunks are aligned and of one size whatever the length.
    tokens, unit = logits.shape[0], CHUNKS * ALIGNMENT
    size = (tokens // unit + 1) * ALIGNMENT
    rows = F.pad(logits.hidden, (0, 0, 0, 2 * unit))[: CHUNKS * size].reshape(CHUNKS, size, -1)
    padded_labels = F.pad(labels.flatten(), (0, 2 * unit), value=options["ignore_index"])[: CHUNKS * size]
    chunks = zip(rows.unbind(), padded_labels.view(CHUNKS, size).unbind(), strict=True)
    losses = torch.cat([checkpoint(loss_of, *chunk, use_reentrant=False) for chunk in chunks])[:tokens]
    if reduction == "none":
        return losses.view_as(labels)
    is_counted = labels != options["ignore_index"]
    weights = is_counted if options["weight"] is None else options["weight"][labels * is_counted] * is_counted
    total = losses.sum(dtype=torch.float32)
    return total / weights.sum() if reduction == "mean" else total
