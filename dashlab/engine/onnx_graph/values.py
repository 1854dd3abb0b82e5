"""What flows between nodes: tensors, and small arrays of Python numbers for shape arithmetic."""

import math
from typing import Any, NamedTuple

import torch
from onnx import TensorProto
from torch import Tensor

DTYPES: dict[int, torch.dtype] = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.BFLOAT16: torch.bfloat16,
    TensorProto.INT64: torch.int64,
    TensorProto.INT32: torch.int32,
    TensorProto.INT16: torch.int16,
    TensorProto.INT8: torch.int8,
    TensorProto.UINT8: torch.uint8,
    TensorProto.BOOL: torch.bool,
}


class RefusedError(Exception):
    """Why a file cannot be converted, worded to follow its name."""


class Small(NamedTuple):
    """An array in row-major order. Its items are symbolic while tracing, so `int()` must never be called on one."""

    items: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: torch.dtype


Value = Tensor | Small
Operand = Tensor | float  # a number where that broadcasts alike, which saves making a tensor of it


class ValuePlace(NamedTuple):
    """Where one call of the model makes its tensors."""

    device: torch.device
    floating: torch.dtype | None  # replaces the file's floating types, once the module is cast to another

    def dtype(self, declared: torch.dtype) -> torch.dtype:
        return self.floating if self.floating is not None and declared.is_floating_point else declared

    def numbers(self, value: Value) -> list[Any]:
        if isinstance(value, Tensor):
            return value.reshape(-1).tolist()
        if self.floating is None or not value.dtype.is_floating_point:
            return list(value.items)
        # Attention masks use float32's lowest value, which overflows narrower types.
        limit = torch.finfo(self.floating).max
        return [math.copysign(limit, item) if limit < abs(item) < math.inf else item for item in value.items]

    def tensor(self, value: Value) -> Tensor:
        if not isinstance(value, Small):
            return value
        items, dtype = self.numbers(value), self.dtype(value.dtype)
        if len(items) == 1:
            return torch.full(value.shape, items[0], dtype=dtype, device=self.device)
        if all(isinstance(item, (int, float)) for item in items):
            return torch.tensor(items, dtype=dtype, device=self.device).view(value.shape)
        # torch.tensor would fix a symbolic size at its present value.
        return torch.stack([torch.full((), item, dtype=dtype, device=self.device) for item in items]).view(value.shape)


def torch_dtype(code: int) -> torch.dtype:
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise RefusedError(f"has tensors of type {name}, which dashlab does not support.")
    return DTYPES[code]
