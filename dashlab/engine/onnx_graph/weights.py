"""Reads stored tensors as weights or as Python numbers, and stands in for those whose data file is absent."""

import math
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto
from torch import Tensor

from dashlab.engine.onnx_graph.values import RefusedError, Small, torch_dtype
from dashlab.records.sizes import MIB

_MOST_SMALL_INTEGERS = 16
_MOST_SHAPE_ITEMS = 4096
_FILLED_STAND_IN_BYTES = 256 * MIB


class Weights:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stand_in_bytes = 0
        self.absent_files: dict[str, None] = {}

    def read(self, proto: TensorProto, decides_a_shape: bool) -> Tensor | Small:
        dtype, array = torch_dtype(proto.data_type), self._array(proto)
        if array is None:
            location = next((entry.value for entry in proto.external_data if entry.key == "location"), "")[:100]
            if decides_a_shape:
                raise RefusedError(f"needs its data file {location} beside it: a tensor in that file decides a shape.")
            self.absent_files[location] = None
            return self._stand_in(list(proto.dims), dtype)
        most = _MOST_SHAPE_ITEMS if decides_a_shape else 1 if dtype.is_floating_point else _MOST_SMALL_INTEGERS
        if array.size <= most and dtype not in (torch.int16, torch.int8, torch.uint8):  # Python's ints do not wrap
            return _small(array, dtype)
        # A copy, so that the weight comes from torch's allocator and is seen by the recorder.
        return torch.tensor(array.view(np.int16)).view(dtype) if dtype == torch.bfloat16 else torch.tensor(array)

    def _array(self, proto: TensorProto) -> np.ndarray | None:
        try:
            return onnx.numpy_helper.to_array(proto, str(self._folder))
        except onnx.checker.ValidationError:  # absent, or a link, or outside the folder
            return None

    def _stand_in(self, shape: list[int], dtype: torch.dtype) -> Tensor:
        if not dtype.is_floating_point:
            return torch.zeros(shape, dtype=dtype)  # they may be indices
        tensor = torch.empty(shape, dtype=dtype)
        self._stand_in_bytes += tensor.nbytes
        if tensor.nbytes > MIB and self._stand_in_bytes > _FILLED_STAND_IN_BYTES:
            return tensor  # pages that are never written take no memory
        if len(shape) < 2:
            return tensor.fill_(1)  # it may be a variance
        bound = 1 / math.sqrt(max(1, shape[0], math.prod(shape[1:])))
        return tensor.uniform_(-bound, bound)


def small_attribute(proto: TensorProto) -> Small:
    dtype = torch_dtype(proto.data_type)
    return _small(onnx.numpy_helper.to_array(proto), dtype)


def _small(array: np.ndarray, dtype: torch.dtype) -> Small:
    items: list[Any] = (array.astype(np.float64) if dtype.is_floating_point else array).ravel().tolist()
    return Small(tuple(map(_unrounded, items) if dtype == torch.float32 else items), array.shape, dtype)


def _unrounded(number: float) -> float:
    """The simple fraction that a float32 stands for, or a size of 10 scaled by 0.7 would be rounded down to 6."""
    if not math.isfinite(number) or number == 0:
        return number
    fraction = float(Fraction(number).limit_denominator(1000))
    return fraction if float(np.float32(fraction)) == number else number
