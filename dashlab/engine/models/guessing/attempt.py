"""Runs a module once on a guess, and notes how far it got and which inputs were involved when it went wrong."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from dashlab.engine.models.guessing.likely import inputs_of_convolution, inputs_of_embedding, inputs_of_linear
from dashlab.engine.models.imports import is_import_error
from dashlab.engine.recording.storages import tensors_in
from dashlab.records.models.inputs import TensorSpec
from dashlab.records.trace import Shape

_CONVOLUTIONS = {torch.conv1d: 1, torch.conv2d: 2, torch.conv3d: 3}
_TRANSPOSED = {torch.conv_transpose1d: 1, torch.conv_transpose2d: 2, torch.conv_transpose3d: 3}
_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_MAY_BE_A_LIST = re.compile(r"batch|data|inputs|sample|example|args|xs|pair")
_IN_PLACE = (Tensor.add_, Tensor.sub_, Tensor.mul_, Tensor.div_, Tensor.masked_fill_)


@dataclass
class Trouble:
    progress: int  # the tensors that were computed from the inputs before it
    suspects: list[int]  # the inputs that the last of those calls depended on
    error: BaseException | None = None  # None for a doubt: the module ran, but not as modules are meant to
    mistakes_batch: bool = False
    layer_takes: list[TensorSpec] = field(default_factory=list)
    sizes: tuple[int, int] | None = None  # of features or channels: what a layer got, and what it takes
    entry: tuple[int, str] | None = None  # an input that was read as a dict or a list, and the key


@dataclass
class Attempt:
    ran: bool
    trouble: Trouble | None


def attempt(run: Callable[[], Any], specs: Sequence[TensorSpec], inputs: list[Any], shape: Shape) -> Attempt:
    watcher = _Watcher(specs, inputs, shape)
    try:
        with watcher:
            output = run()
    except (Exception, SystemExit) as error:
        if _is_beyond_inputs(error):
            return Attempt(True, None)
        trouble = watcher.doubt or watcher.latest
        trouble.error = error
        if recurrent := re.search(r"input_size\. Expected (\d+), got (\d+)", str(error)):
            trouble.sizes = int(recurrent[2]), int(recurrent[1])
        if isinstance(error, AttributeError) and (index := watcher.index_of(error.obj)) is not None:
            trouble.entry = index, f".{error.name}"
        trouble.progress = trouble.progress if watcher.doubt else watcher.progress
        return Attempt(False, trouble)
    first = next(tensors_in(output), None)
    if first is not None and first.dim() and not watcher.keeps_batch(first):
        return Attempt(True, watcher.doubt or watcher.latest)
    return Attempt(True, watcher.doubt)


def _is_beyond_inputs(error: BaseException) -> bool:
    """A missing package or file, or a lack of memory, says nothing against the guess. The run will report it."""
    return is_import_error(error) or isinstance(error, OSError | MemoryError) or "can't allocate memory" in str(error)


class _Watcher(TorchFunctionMode):
    """Also makes the checks that torch leaves out for tensors without values."""

    def __init__(self, specs: Sequence[TensorSpec], inputs: list[Any], shape: Shape) -> None:
        super().__init__()
        self._specs, self._inputs, self._batch = specs, inputs, shape.get("batch")
        self._lengths = {size for name, size in shape.items() if name != "batch"}
        self._origins = WeakIdKeyDictionary({x: {index} for index, x in enumerate(inputs) if isinstance(x, Tensor)})
        self.progress = 0
        self.latest = Trouble(0, [])
        self.doubt: Trouble | None = None

    def index_of(self, value: object) -> int | None:
        return next((i for i, each in enumerate(self._inputs) if each is value and isinstance(each, Tensor)), None)

    def keeps_batch(self, output: Tensor) -> bool:
        """`x.view(-1, 400)` takes images of the wrong size, and makes more rows of them."""
        return not self._batch or any(self._batch * length in output.shape for length in (1, *self._lengths))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.cuda.is_initialized():  # what the file's top level put on a GPU is out of this process's reach
            args, kwargs = tree_map_only(Tensor, _off_gpu, (args, kwargs))
        origins = set[int]().union(*(self._origins.get(tensor, ()) for tensor in tensors_in([args, kwargs])))
        self.latest = Trouble(self.progress, sorted(origins) or self.latest.suspects)
        if self._is_doubtful(func, args) and not self.doubt:
            self.doubt, self.latest.mistakes_batch = self.latest, True
        self._check(func, args)
        result = func(*args, **kwargs)
        for tensor in tensors_in(result) if origins else ():
            self._origins[tensor] = origins
            self.progress += 1
        return result

    def _is_doubtful(self, func: Any, args: Any) -> bool:
        """Whether it takes the batch for something else, which torch allows."""
        if func in (Tensor.__getitem__, Tensor.unbind) and (index := self.index_of(args[0])) is not None:
            key = args[1] if func is Tensor.__getitem__ else 1 if args[1:] in ((), (0,)) else None
            if isinstance(key, str) or (type(key) is int and key >= 0 and args[0].shape[:1] == (self._batch,)):
                self.latest.entry = index, f"[{key}]"
                spec = self._specs[index]
                return not isinstance(key, str) and not spec.path and bool(_MAY_BE_A_LIST.fullmatch(spec.name))
        if func is functional.multi_head_attention_forward:
            return bool(args[0].dim() == 2 or self._are_swapped(*args[0].shape[:2]))
        if func in _RECURRENT and len(args) == 9 and isinstance(args[3], bool):
            return self._are_swapped(*args[0].shape[:2][:: -1 if args[8] else 1])
        return func in _CONVOLUTIONS and args[0].dim() == _CONVOLUTIONS[func] + 1

    def _is_raw_indices(self, tensor: Tensor) -> bool:
        return self.index_of(tensor) is not None and not tensor.is_floating_point()

    def _are_swapped(self, length: int, batch: int) -> bool:
        return length == self._batch and batch in (1, *self._lengths)

    def _check(self, func: Any, args: Any) -> None:
        if func is functional.linear and len(args) > 1:
            self._check_size(args[0], -1, args[1].shape[-1], inputs_of_linear(args[1].shape[-1]))
        elif func in _CONVOLUTIONS and len(args) == 7:
            channels, rank = args[1].shape[1] * args[6], _CONVOLUTIONS[func]
            self._check_size(args[0], -rank - 1, channels, inputs_of_convolution(channels, rank))
        elif func in _TRANSPOSED and len(args) > 1:
            channels, rank = args[1].shape[0], _TRANSPOSED[func]
            self._check_size(args[0], -rank - 1, channels, inputs_of_convolution(channels, rank))
        elif func is functional.one_hot and args and args[0].dtype != torch.int64:
            self.latest.layer_takes = inputs_of_embedding()[::-1]
            raise TypeError("one_hot takes whole numbers")
        elif func is torch.cat and args and any(self._is_raw_indices(part) for part in args[0]):
            if any(part.is_floating_point() for part in args[0]):  # indices are seldom joined to features
                self.doubt = self.doubt or self.latest
        elif func is functional.embedding:
            indices, rows = args[0], len(args[1])
            if indices.is_floating_point() or indices.dtype == torch.bool:
                self.latest.layer_takes = inputs_of_embedding()
                raise TypeError("An embedding takes whole numbers")
            if indices.numel() and indices.max() >= rows:
                raise IndexError(f"An embedding has only {rows} rows")
        elif func in _IN_PLACE and isinstance(args[1], Tensor):
            args[1].expand(args[0].shape)

    def _check_size(self, data: Tensor, axis: int, size: int, takes: list[TensorSpec]) -> None:
        self.latest.layer_takes = takes
        if not data.is_floating_point() or data.dim() < -axis:
            raise TypeError("A layer takes another kind of tensor")
        if data.shape[axis] != size:
            self.latest.sizes = data.shape[axis], size
            raise ValueError(f"A layer takes {size}, not {data.shape[axis]}")


def _off_gpu(tensor: Tensor) -> Tensor:
    return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu") if tensor.is_cuda else tensor
