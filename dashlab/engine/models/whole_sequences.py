"""Recurrent layers as one operator over the whole sequence, as in cuDNN. Only the results' shapes mean anything.

The CPU's kernels loop over the steps, which is slow to trace and fixes the length.
"""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# For each step and unit, the values that backward needs besides the layer's output: the gates, and LSTM's cell or
# GRU's product with the hidden state.
_KEPT = {torch.lstm: 5, torch.gru: 4, torch.rnn_tanh: 1, torch.rnn_relu: 1}
_KEPT |= {getattr(torch.ops.aten, layer.__name__).input: kept for layer, kept in _KEPT.items()}  # in exported graphs


class WholeSequences(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _KEPT or kwargs:
            return func(*args, **(kwargs or {}))
        packed = not isinstance(args[3], bool)
        data, (state, weights, _, layers, _, _, bidirectional) = args[0], args[1 + packed : 8 + packed]
        states, batch_first = [state] if isinstance(state, Tensor) else list(state), not packed and args[8]
        tensors = [(data.transpose(0, 1) if batch_first else data).contiguous(), *states, *weights]
        if torch.is_autocast_enabled("cpu"):
            tensors = [tensor.to(torch.get_autocast_dtype("cpu")) for tensor in tensors]
        directions = 1 + bidirectional
        width = directions * states[0].shape[-1]
        kept = 0
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            kept = layers * directions * _KEPT[func] * states[-1].shape[-1] + (layers - 1) * width
        output, *last = _Layers.apply(width, kept, len(states), *tensors)
        return output.transpose(0, 1) if batch_first else output, *last


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, width: int, kept: int, states: int, data: Tensor, *others: Tensor) -> Any:
        output, reserve = (data.new_empty(*data.shape[:-1], size) for size in (width, kept))
        context.save_for_backward(output, reserve, data, *others)
        return output, *map(torch.empty_like, others[:states])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        given = zip(context.saved_tensors[2:], context.needs_input_grad[3:], strict=True)
        return None, None, None, *(torch.empty_like(tensor) if needed else None for tensor, needed in given)
