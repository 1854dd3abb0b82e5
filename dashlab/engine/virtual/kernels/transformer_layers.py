"""The fused path that torch's own transformer layers take for inference. With a mask, it holds the scores twice."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend

from dashlab.engine.virtual import current
from dashlab.engine.virtual.kernels.attention_choice import Inputs, choose
from dashlab.engine.virtual.kernels.buffers import blank, blank_like, scratch
from dashlab.engine.virtual.results import for_real
from dashlab.engine.virtual.rules import kernel
from dashlab.engine.virtual.storage import Values, host_alias
from dashlab.engine.virtual.values.known import values_of

_LONGEST_FUSED_ROW = 1024
_NO_PADDING = "A padding mask depends on values that are not computed. Every position was taken to be in use."


@kernel("aten::_transformer_encoder_layer_fwd")
def encoder_layer(results: Any, source: Tensor, width: int, heads: int, *args: Any) -> Tensor:
    projections, norms_first, (widen, widen_bias, narrow, narrow_bias), masking = (
        args[:4],
        args[5],
        args[11:15],
        args[15:],
    )
    x = F.layer_norm(source, (width,)) if norms_first else source
    x = attention_layer(None, x, x, x, width, heads, *projections, masking[0] if masking else None, False)[0]
    residual = x = x if norms_first else F.layer_norm(x, (width,))
    x = F.layer_norm(x, (width,)) if norms_first else x
    x = F.linear(F.linear(x, widen, widen_bias), narrow, narrow_bias)
    x = x if norms_first else F.layer_norm(x, (width,))
    del residual
    return x


@kernel("aten::_native_multi_head_attention")
def attention_layer(results: Any, x: Tensor, _key: Tensor, _value: Tensor, width: int, heads: int, *args: Any) -> Any:
    """The fused path is only for attention of a tensor to itself."""
    project_in, bias_in, project_out, bias_out = args[:4]
    mask = args[4] if len(args) > 4 else None
    needs_weights, averages_weights = (len(args) <= position or args[position] for position in (5, 6))
    by_head = x.unflatten(-1, (heads, -1)).transpose(1, 2)
    if (
        mask is None
        and not needs_weights
        and width // heads % 8 == 0
        and choose(Inputs(*[by_head] * 3)) != SDPBackend.MATH
    ):
        projected = F.linear(x, project_in, bias_in).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*projected.unbind())
        return F.linear(mixed.transpose(1, 2).flatten(2), project_out, bias_out), None
    projected = F.linear(x, project_in)
    projected = blank((3, *by_head.shape), x.dtype)
    scores = projected[0] @ projected[1].mT
    if mask is not None:
        scores = _masked_softmax(scores, mask)
    weights = scores if needs_weights else None
    del scores
    output = F.linear(projected[0].transpose(1, 2).flatten(2), project_out, bias_out)
    return output, weights.sum(1) if weights is not None and averages_weights else weights


def _masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Its one kernel takes only short rows. Longer ones are masked in a copy first."""
    _flags, result = scratch(mask.numel()), blank_like(scores)
    if scores.shape[-1] <= _LONGEST_FUSED_ROW and scores.shape[-1] * scores.element_size() <= 4096:
        return result
    return blank_like(scores).softmax(-1)


@kernel("aten::_nested_tensor_from_mask_left_aligned")
def has_padding_last(results: Any, source: Tensor, mask: Tensor) -> bool:
    if values_of(mask) is not Values.TRUE:
        return True
    with for_real():
        flags = host_alias(mask)
        return bool((flags[:, :-1] >= flags[:, 1:]).all())


@kernel("aten::_nested_tensor_from_mask")
def without_padding(results: Any, source: Tensor, mask: Tensor, *_: Any) -> Tensor:
    """A nested tensor is stood in for by one long sequence of its positions, which takes the same memory."""
    if values_of(mask) is Values.TRUE:
        with for_real():
            positions = int(host_alias(mask).sum())
    else:
        current.gpu().assume(_NO_PADDING)
        positions = mask.numel()
    return blank((1, positions, source.shape[-1]), source.dtype)


@kernel("aten::to_padded_tensor")
def with_padding(results: Any, packed: Tensor, padding: float, shape: list[int]) -> Tensor:
    return blank(shape, packed.dtype)
