"""A function mode for running on the CPU what was written for CUDA."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_TAKE_A_DEVICE = (Tensor.to, Tensor.type, torch._C._nn._parse_to)


class CudaIsCpu(TorchFunctionMode):
    """Keeps on the CPU the tensors that code sends to a CUDA device."""

    met_cuda = False
    cuda_is_default = False  # as the code has asked

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (Tensor.cuda, Tensor.pin_memory, Tensor.record_stream):
            return args[0]
        if func is torch.device:  # by its number alone, torch would look for the machine's accelerator
            return func("cuda", *args) if args and type(args[0]) is int else func(*args, **kwargs)
        if func in _TAKE_A_DEVICE:  # first, or after the tensor
            place = 0 if func is torch._C._nn._parse_to else 1
            args = tuple(self._moved(value) if index == place else value for index, value in enumerate(args))
        if "device" in kwargs:
            kwargs = kwargs | {"device": self._moved(kwargs["device"])}
        if "pin_memory" in kwargs:
            kwargs = kwargs | {"pin_memory": False}
        return func(*args, **kwargs)

    def _moved(self, device: Any) -> Any:
        if is_cuda_device(device):
            self.met_cuda = True
        return on_cpu(device)


def is_cuda_device(value: Any) -> bool:
    return type(value) is int or (isinstance(value, str | torch.device) and str(value).startswith("cuda"))


def on_cpu(value: Any) -> Any:
    """The CPU's counterpart of a device, or of a type's name such as `torch.cuda.FloatTensor`."""
    if is_cuda_device(value):
        return "cpu"
    return value.replace("torch.cuda.", "torch.") if isinstance(value, str) else value
