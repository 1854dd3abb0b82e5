"""Recurrent layers, by cuDNN, and the fused kernels of their cells."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from dashlab.engine.virtual import current
from dashlab.engine.virtual.kernels.buffers import as_written, blank, blank_like, scratch
from dashlab.engine.virtual.kernels.convolutions import assume_no_cudnn_workspace
from dashlab.engine.virtual.rules import composite, kernel
from dashlab.engine.virtual.storage import is_on_device

aten = torch.ops.aten
_MODES = {"rnn_relu": 0, "rnn_tanh": 1, "lstm": 2, "gru": 3}
# By mode, the values for each step and unit that backward needs besides a layer's output: the gates, and LSTM's cell
# or GRU's product with the hidden state.
_KEPT = [1, 1, 5, 4]
_ESTIMATED = "What cuDNN keeps of a recurrent layer for backward is estimated from its gates, as cuDNN does not say."


def flatten_weights(original: Callable[..., None], layers: nn.RNNBase) -> None:
    """In place of `flatten_parameters`: cuDNN wants all the weights in one storage."""
    weights: list[Any] = layers._flat_weights
    if not (torch.backends.cudnn.enabled and all(isinstance(one, Tensor) and is_on_device(one) for one in weights)):
        return
    with torch.no_grad():
        for weight, part in zip(weights, _parts_of_one_buffer(weights, weights[0].dtype), strict=True):
            weight.set_(part.untyped_storage(), part.storage_offset(), part.shape, part.stride())


def _parts_of_one_buffer(weights: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    starts = [0, *accumulate(weight.numel() for weight in weights)]
    buffer = blank((starts[-1],), dtype)
    return [buffer[start : start + one.numel()].view(one.shape) for start, one in zip(starts, weights, strict=False)]


def _layers(name: str, data: Tensor, *args: Any) -> Any:
    kind, _, overload = name.removeprefix("aten::").partition(".")
    if not torch.backends.cudnn.enabled:
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None):
            return as_written(name, data, *args)
    is_packed = overload == "data"
    batch_sizes, is_batch_first = (args[0].tolist(), False) if is_packed else ([], args[7])
    state, weights, has_biases, depth, dropout, is_training, is_bidirectional = args[is_packed : 7 + is_packed]
    hidden, cell = state if kind == "lstm" else (state, None)
    dtype, buffer = data.dtype, None
    if torch.is_autocast_enabled("cuda"):  # the weights are cast into a buffer of their own at every call
        dtype = torch.float16
        buffer = blank((sum(weight.numel() for weight in weights),), dtype)
        cell = None if cell is None else cell.to(dtype)
        hidden, data = hidden.to(dtype), data.to(dtype)
    elif len({weight.untyped_storage().data_ptr() for weight in weights}) == 1:
        buffer = weights[0].detach()
    width = (hidden if cell is None else cell).shape[-1]
    projection = 0 if width == hidden.shape[-1] else hidden.shape[-1]
    sizes = (_MODES[kind], width, projection, depth, is_batch_first, dropout, is_training, is_bidirectional)
    made = aten._cudnn_rnn(data, weights, 4 if has_biases else 2, buffer, hidden, cell, *sizes, batch_sizes, None)
    return made[: 2 if cell is None else 3]


for _name in (f"aten::{kind}.{overload}" for kind in _MODES for overload in ("input", "data")):
    composite(_name)(partial(_layers, _name))


@kernel("aten::_cudnn_rnn")
def cudnn_layers(
    results: Any, data: Tensor, weights: list[Tensor], _: int, buffer: Any, hidden: Tensor, *args: Any
) -> Any:
    cell, mode, width, _projection, depth, is_batch_first, _dropout, is_training, is_bidirectional = args[:9]
    assume_no_cudnn_workspace()
    data = (data.transpose(0, 1) if is_batch_first else data).contiguous()
    directions = 1 + is_bidirectional
    output = blank((*data.shape[:-1], directions * hidden.shape[-1]), data.dtype)
    last = blank_like(hidden), blank((0,), data.dtype) if cell is None else blank_like(cell)
    buffer = blank((sum(weight.numel() for weight in weights),), data.dtype) if buffer is None else buffer.view(-1)
    kept = depth * directions * _KEPT[mode] * width + (depth - 1) * output.shape[-1] if is_training else 0
    if kept:
        current.gpu().assume(_ESTIMATED, with_line=False)
    reserve = scratch(data.shape[:-1].numel() * kept * data.element_size())
    return output.transpose(0, 1) if is_batch_first else output, *last, reserve, buffer


@kernel("aten::_cudnn_rnn_backward")
def cudnn_layers_backward(results: Any, data: Tensor, weights: list[Tensor], _: int, buffer: Any, *args: Any) -> Any:
    hidden, cell, output, grad, grad_hidden, grad_cell = args[:6]
    is_batch_first, wanted = args[10], args[-1]
    grad = blank(output.shape, output.dtype) if grad is None else grad
    pairs = [(grad_hidden, hidden), (grad_cell, cell)]
    _zeros = [blank_like(state) for given, state in pairs if given is None and state is not None]
    data, grad = ((part.transpose(0, 1) if is_batch_first else part).contiguous() for part in (data, grad))
    of_data, of_states = blank_like(data), [None if state is None else blank_like(state) for state in (hidden, cell)]
    del grad
    of_weights = _parts_of_one_buffer(weights, data.dtype) if wanted[3] else []
    return of_data.transpose(0, 1) if is_batch_first else of_data, *of_states, of_weights


@composite("aten::lstm_cell")
def lstm_cell(data: Tensor, state: list[Tensor], of_input: Tensor, of_hidden: Tensor, *biases: Any) -> Any:
    return aten._thnn_fused_lstm_cell(data @ of_input.t(), state[0] @ of_hidden.t(), state[1], *biases)[:2]


@composite("aten::gru_cell")
def gru_cell(data: Tensor, hidden: Tensor, of_input: Tensor, of_hidden: Tensor, *biases: Any) -> Any:
    return aten._thnn_fused_gru_cell(data @ of_input.t(), hidden @ of_hidden.t(), hidden, *biases)[0]


@kernel("aten::_thnn_fused_lstm_cell")
def fused_lstm_cell(results: Any, gates: Tensor, _hidden_gates: Tensor, cell: Tensor, *_: Any) -> Any:
    kept = blank(gates.shape, gates.dtype)
    return blank(cell.shape, cell.dtype), blank(cell.shape, cell.dtype), kept


@kernel("aten::_thnn_fused_lstm_cell_backward_impl")
def fused_lstm_cell_backward(results: Any, *args: Any) -> Any:
    cell, _next_cell, kept, has_biases = args[2:]
    of_gates = blank_like(kept)
    return of_gates, blank(cell.shape, cell.dtype), of_gates.sum(0) if has_biases else None


@kernel("aten::_thnn_fused_gru_cell")
def fused_gru_cell(results: Any, gates: Tensor, _hidden_gates: Tensor, hidden: Tensor, *_: Any) -> Any:
    kept = blank((len(hidden), 5 * hidden.shape[1]), hidden.dtype)
    return blank(hidden.shape, hidden.dtype), kept


@kernel("aten::_thnn_fused_gru_cell_backward")
def fused_gru_cell_backward(results: Any, grad: Tensor, kept: Tensor, has_biases: bool) -> Any:
    of_gates = [blank((len(grad), 3 * grad.shape[1]), grad.dtype) for _ in range(2)]
    return *of_gates, blank(grad.shape, grad.dtype), *(gates.sum(0) if has_biases else None for gates in of_gates)
