"""Recurrent layers, in the variants that torch's fused kernels compute."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

Direction = Literal["forward", "reverse", "bidirectional"]
_KERNELS: dict[str, Callable[..., Any]] = {
    "LSTM": torch.lstm, "GRU": torch.gru, "Tanh": torch.rnn_tanh, "Relu": torch.rnn_relu,
}  # fmt: skip
# Where ONNX keeps each of torch's gates.
_GATES = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "Tanh": (0,), "Relu": (0,)}


def _in_torch_order(weight: Tensor, gates: Sequence[int]) -> Tensor:
    parts = weight.chunk(len(gates))
    return torch.cat([parts[gate] for gate in gates]) if len(gates) > 1 else weight


def _run(
    kind: str, x: Tensor, w: Tensor, r: Tensor, bias: Tensor | None, initial: list[Tensor | None], direction: Direction,
    layout: int,
) -> tuple[Tensor, ...]:  # fmt: skip
    x = x.transpose(0, 1) if layout else x
    count, hidden = r.shape[0], r.shape[2]
    states = [
        x.new_zeros((count, x.shape[1], hidden)) if state is None else state.transpose(0, layout).contiguous()
        for state in initial
    ]
    weights = [
        _in_torch_order(weight, _GATES[kind])
        for side in range(count)
        for weight in (w[side], r[side], *(() if bias is None else bias[side].chunk(2)))
    ]
    backwards, training = direction == "reverse", torch.is_grad_enabled()
    # By position, which is how `WholeSequences` reads them in a prediction.
    settings = (bias is not None, 1, 0.0, training, direction == "bidirectional", False)
    y, *last = _KERNELS[kind](
        x.flip(0) if backwards else x, states if kind == "LSTM" else states[0], weights, *settings
    )
    y = (y.flip(0) if backwards else y).unflatten(2, (count, hidden))
    return y.transpose(0, 1) if layout else y.transpose(1, 2), *[state.transpose(0, layout) for state in last]


def _lstm(
    x: Tensor, w: Tensor, r: Tensor, bias: Tensor | None = None, sequence_lens: None = None, h: Tensor | None = None,
    c: Tensor | None = None, peepholes: None = None, *, activations: Any = None, direction: Direction = "forward",
    hidden_size: int = 0, input_forget: Literal[0] = 0, layout: Literal[0, 1] = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    return _run("LSTM", x, w=w, r=r, bias=bias, initial=[h, c], direction=direction, layout=layout)


def _gru(
    x: Tensor, w: Tensor, r: Tensor, bias: Tensor | None = None, sequence_lens: None = None, h: Tensor | None = None, *,
    activations: Any = None, direction: Direction = "forward", hidden_size: int = 0, layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    return _run("GRU", x, w=w, r=r, bias=bias, initial=[h], direction=direction, layout=layout)


def _rnn(
    x: Tensor, w: Tensor, r: Tensor, bias: Tensor | None = None, sequence_lens: None = None, h: Tensor | None = None, *,
    activations: Sequence[str] = ("Tanh",), direction: Direction = "forward", hidden_size: int = 0,
    layout: Literal[0, 1] = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    return _run(activations[0], x, w=w, r=r, bias=bias, initial=[h], direction=direction, layout=layout)


OPERATORS: dict[str, Callable[..., Any]] = {"GRU": _gru, "LSTM": _lstm, "RNN": _rnn}


def _for_each_direction(*activations: str) -> list[tuple[str, ...]]:
    return [activations, activations * 2]


# Attribute values that a `Literal` cannot list: tuples, or without the default.
IMPLEMENTED: dict[tuple[str, str], list[Any]] = {
    ("GRU", "activations"): [None, *_for_each_direction("Sigmoid", "Tanh")],
    ("GRU", "linear_before_reset"): [1],
    ("LSTM", "activations"): [None, *_for_each_direction("Sigmoid", "Tanh", "Tanh")],
    ("RNN", "activations"): [*_for_each_direction("Tanh"), *_for_each_direction("Relu")],
}
