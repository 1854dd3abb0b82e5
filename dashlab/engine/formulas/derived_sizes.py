"""Offers the sizes that torch derives in C++ and that are no product of others, such as a convolution's.

Nothing here needs to be complete. A size that has no formula only makes its shapes be traced.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.patching import UndoablePatches
from dashlab.engine.virtual.operators import OperatorInfo
from dashlab.engine.virtual.tracked import SizeTape, Tracked, listening, offered

_plain_shape = torch._C.TensorBase.shape.__get__  # type: ignore[attr-defined]
# In CPython: the word of a type that is tp_as_sequence, the word there that is sq_item, and Py_sq_item.
_SEQUENCE_METHODS, _ITEM_METHOD, _ITEM_SLOT = 13, 3, 44


def follow_views(patches: UndoablePatches) -> None:
    """Views never reach the dispatcher's Python, and indexing passes over a slice that takes everything."""
    for name in ("__getitem__", "__setitem__"):
        patches.wrap(Tensor, name, _index)
    _keep_from_being_a_sequence(Tensor)
    for owner in (Tensor, torch):
        patches.wrap(owner, "chunk", _deriving(_chunk))
        patches.wrap(owner, "narrow", _deriving(_narrow))
    patches.wrap(Tensor, "split", _deriving(_split))
    patches.wrap(Tensor, "unfold", _deriving(_unfold))


def _keep_from_being_a_sequence(kind: type) -> None:
    """Setting `__getitem__` makes a class a sequence to C for good, and `torch.tensor([scalar])` then fails.

    Python has no call that empties that slot again. It is written only if it holds what Python says that it holds.
    """
    words = ctypes.POINTER(ctypes.c_void_p)
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
    methods = ctypes.cast(ctypes.cast(id(kind), words)[_SEQUENCE_METHODS], words)
    if methods and methods[_ITEM_METHOD] == get_slot(kind, _ITEM_SLOT):
        methods[_ITEM_METHOD] = None
    subclasses: list[type] = kind.__subclasses__()
    for subclass in subclasses:
        if "__getitem__" not in vars(subclass):
            _keep_from_being_a_sequence(subclass)


def _index(index: Callable[..., Any], tensor: Tensor, place: Any, *value: Any) -> Any:
    if not (tape := listening()):
        return index(tensor, _plain_place(place), *offered(value))
    parts = place if type(place) is tuple else (place,)
    widths = [_dimensions_taken(part) for part in parts]
    dimension, shape = 0, _plain_shape(tensor)
    for part, width in zip(parts, widths, strict=True):
        if type(part) is slice and dimension < len(shape) and _are_bounds(part):
            _slice(tape.read(shape[dimension]), part)
        elif type(part) is Tracked and dimension < len(shape):
            size = tape.read(shape[dimension])
            _is_in_range = -size <= part < size  # the test is what counts
        dimension += len(shape) - sum(widths) if part is Ellipsis else width
    return index(tensor, _plain_place(place), *offered(value))


def _dimensions_taken(part: Any) -> int:
    if part is None or part is Ellipsis or type(part) is bool:
        return 0
    return part.dim() if isinstance(part, Tensor) and part.dtype in (torch.bool, torch.uint8) else 1


def _are_bounds(part: slice) -> bool:
    given = [bound for bound in (part.start, part.stop, part.step) if bound is not None]
    return bool(given) and all(isinstance(bound, int) for bound in given)


def _plain_place(place: Any) -> Any:
    """A position is no size, so it is not offered."""
    kind = type(place)
    if kind is Tracked:
        return place.value if place.is_current() else place.pinned()
    if kind is slice:
        return slice(*map(_plain_place, (place.start, place.stop, place.step)))
    return kind(map(_plain_place, place)) if kind in (tuple, list) else place


def _slice(size: Any, part: slice) -> None:
    def within(bound: Any, default: Any) -> Any:
        return default if bound is None else max(0, bound + size) if bound < 0 else min(bound, size)

    span = max(0, within(part.stop, size) - within(part.start, 0))
    _part_of(size, span if part.step is None else -(-span // part.step))


def _part_of(size: Any, length: Any) -> None:
    """A part that takes everything is contiguous, so the test is a branch, although nothing here follows from it."""
    if length != size:
        offered(length)


def _deriving(derive: Callable[..., None]) -> Callable[..., Any]:
    def around(function: Callable[..., Any], tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        result = function(tensor, *offered(args), **offered(kwargs))
        if listening():
            derive(tensor.shape, *args, **kwargs)
        return result

    return around


def _split(shape: Any, split_size: Any, dim: int = 0) -> None:
    if isinstance(split_size, int) and split_size:
        whole_parts = int((shape[dim] - 1) // split_size)
        _part_of(shape[dim], shape[dim] - whole_parts * split_size)


def _chunk(shape: Any, chunks: Any, dim: int = 0) -> None:
    offered(size := -(-shape[dim] // chunks))
    _split(shape, size, dim)


def _narrow(shape: Any, dim: int, start: Any, length: Any) -> None:
    _part_of(shape[dim], length)


def _unfold(shape: Any, dimension: int, size: Any, step: Any) -> None:
    offered((shape[dimension] - size) // step + 1)


def offer_results(tape: SizeTape, operator: OperatorInfo, args: Sequence[Any]) -> None:
    """The sizes of an operator's results, from those of its arguments."""
    if derive := _BY_OPERATOR.get(operator.base):
        offered(derive(*_read_all(tape, args)))


def _read_all(tape: SizeTape, value: Any) -> Any:
    """A tensor becomes its shape."""
    if isinstance(value, Tensor):
        return list(map(tape.read, _plain_shape(value)))
    if isinstance(value, list | tuple):
        return [_read_all(tape, part) for part in value]
    return tape.read(value) if type(value) is int else value


def _joined(shapes: list[Any], dim: Any = 0, *_: Any) -> Any:
    return sum(shape[dim] for shape in shapes if len(shape) > 1 or shape[0])


def _padded(shape: Any, pads: list[Any], *_: Any) -> Any:
    return [size + before + after for size, before, after in zip(shape[::-1], pads[::2], pads[1::2], strict=False)]


def _each(count: int, *settings: Sequence[Any]) -> Any:
    """A setting of one number stands for every dimension."""
    return zip(*(list(values) * (count // len(values)) for values in settings), strict=True)


def _windows(sizes: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, rounds_up: bool = False) -> Any:
    found = []
    for size, width, step, pad, gap in _each(len(sizes), sizes, kernel, stride or kernel, padding, dilation):
        count = (size + 2 * pad - gap * (width - 1) - 1 + (step - 1 if rounds_up else 0)) // step + 1
        found.append(count - 1 if rounds_up and (count - 1) * step >= size + pad else count)
    return found


def _convolved(shape: Any, weight: Any, _bias: Any, *settings: Any) -> Any:
    stride, padding, dilation, is_transposed, extra = settings[:5]
    if not is_transposed:
        return _windows(shape[2:], weight[2:], stride, padding, dilation)
    return [
        (size - 1) * step - 2 * pad + gap * (width - 1) + more + 1
        for size, width, step, pad, gap, more in _each(
            len(shape) - 2, shape[2:], weight[2:], stride, padding, dilation, extra
        )
    ]


def _max_pooled(count: int) -> Callable[..., Any]:
    def derive(shape: Any, kernel: Any, stride: Any = (), pad: Any = (0,), gap: Any = (1,), up: bool = False) -> Any:
        return _windows(shape[-count:], kernel, stride, pad, gap, up)

    return derive


def _averaged(count: int) -> Callable[..., Any]:
    def derive(shape: Any, kernel: Any, stride: Any = (), pad: Any = (0,), up: bool = False, *_: Any) -> Any:
        return _windows(shape[-count:], kernel, stride, pad, (1,), up)

    return derive


def _counted(*bounds: Any) -> Any:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return math.ceil((stop - start) / step) if len(bounds) > 2 else math.ceil(stop - start)


def _patches(shape: Any, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    return _windows(shape[-2:], kernel, stride, padding, dilation)


def _frequencies(shape: Any, dimensions: Any, *_: Any) -> Any:
    return shape[dimensions[-1]] // 2 + 1


def _resampled(shape: Any, sizes: Any, *others: Any) -> Any:
    scales = [scale for scale in others if type(scale) is float]
    return [math.floor(size * scale) for size, scale in zip_longest(shape[2:], scales) if scale]


_UPSAMPLINGS = ("nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "bicubic2d", "trilinear3d")
_BY_OPERATOR: dict[str, Callable[..., Any]] = {
    "cat": _joined,
    "arange": _counted,
    "convolution": _convolved,
    "_convolution": _convolved,
    "im2col": _patches,
    "_fft_r2c": _frequencies,
    "constant_pad_nd": _padded,
    **{f"{kind}_pad{count}d": _padded for kind in ("reflection", "replication") for count in (1, 2, 3)},
    **{f"max_pool{count}d_with_indices": _max_pooled(count) for count in (2, 3)},
    **{f"avg_pool{count}d": _averaged(count) for count in (2, 3)},
    **{f"upsample_{kind}": _resampled for kind in _UPSAMPLINGS},
}
