"""Operators on the host. They run for real, except that large weights are left hollow, so that they take no memory."""

import sys
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from dashlab.engine.virtual import current
from dashlab.engine.virtual.layouts import Written, layouts_of
from dashlab.engine.virtual.operators import OperatorInfo
from dashlab.engine.virtual.skipped_draws import FILLS, keeping_debt, pay_debt, skip_fill
from dashlab.engine.virtual.storage import TensorLayout, backing_of, hollow, is_hollow, make_hollow
from dashlab.engine.virtual.values import made_up

MOST_KEPT_FLOATS = 2**18
_MOST_KEPT_INTEGERS = 2**23
_FEWEST_HOLLOW_FLOATS = 2**14
_FEWEST_HOLLOW_INTEGERS = 2**22  # smaller ones are masks and positions, and larger ones are packed weights
_FEWEST_SKIPPED_DRAWS = 2**24  # outside a module, as in a large synthetic data set
_INITIALISERS = ("reset_parameters", "init_weights")
_UNREACHED_DEVIATIONS = 7
_OTHER_DRAWS = (
    "Random numbers for a large tensor on the host were not drawn, so torch's later draws there, such as a seeded "
    "shuffle, can differ from a real run's."
)


def run_on_host(
    operator: OperatorInfo, args: Any, kwargs: dict[str, Any], tensors: list[Tensor], skips_all_large: bool
) -> Any:
    """`skips_all_large` leaves hollow whatever follows from any large tensor, and not only from weights."""
    if operator.is_random and operator.ignores_self and operator.written_positions and _is_noise(args[0]):
        make_hollow(args[0])
    is_skipped = any(map(backing_of, tensors)) or (skips_all_large and _meets_huge(operator, args, kwargs, tensors))
    if operator.only_rearranges or any(tensor.is_meta for tensor in tensors):
        return operator.overload(*args, **kwargs)
    if operator.is_random:
        return _draw(operator, args, kwargs, is_skipped)
    return _run_or_skip(operator, args, kwargs) if is_skipped else operator.overload(*args, **kwargs)


def _draw(operator: OperatorInfo, args: Any, kwargs: dict[str, Any], is_skipped: bool) -> Any:
    given = (value for value in (*args, *kwargs.values()) if isinstance(value, torch._C.Generator))
    generator = next(given, torch.default_generator)
    if generator.device.type != "cpu":
        raise RuntimeError(f"Expected a 'cpu' device type for generator but found '{generator.device.type}'")
    if operator.base in FILLS and is_skipped and is_large(args[0].shape, args[0].dtype):
        skip_fill(generator, operator.base, args[0])
    elif operator.base in FILLS and (is_skipped or isinstance(args[0], nn.Parameter) or is_building_a_module()):
        with keeping_debt(generator):
            return operator.overload(*args, **kwargs)
    else:
        pay_debt(generator)
        if is_skipped and not operator.takes_only_layout and "attention" not in operator.base and current.in_use:
            current.gpu().assume(_OTHER_DRAWS)
    return _run_or_skip(operator, args, kwargs) if is_skipped else operator.overload(*args, **kwargs)


def note_redraws(
    draw: Any, tensor: Tensor, mean: float, std: float, a: float, b: float, *args: Any, **kwargs: Any
) -> Any:
    """Around `trunc_normal_`, which can draw again while any value is out of bounds. A hollow tensor has none."""
    result = draw(tensor, mean, std, a, b, *args, **kwargs)
    if is_hollow(tensor) and min(mean - a, b - mean) < _UNREACHED_DEVIATIONS * std:
        current.gpu().assume(_OTHER_DRAWS)
    return result


def _run_or_skip(operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> Any:
    if operator.reads_a_value or operator.size_needs_values or operator.takes_only_layout:
        return operator.overload(*args, **kwargs)  # on the zeros that untouched pages hold
    return _skip(operator, args, kwargs)


def is_large(shape: Any, dtype: torch.dtype) -> bool:
    return torch.Size(shape).numel() >= (_FEWEST_HOLLOW_FLOATS if dtype.is_floating_point else _FEWEST_HOLLOW_INTEGERS)


def is_huge(shape: Any, dtype: torch.dtype) -> bool:
    """Too large for the device to keep its values."""
    return torch.Size(shape).numel() > (MOST_KEPT_FLOATS if dtype.is_floating_point else _MOST_KEPT_INTEGERS)


def is_building_a_module() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        if code.co_name.endswith(_INITIALISERS) or frame.f_globals is vars(nn.init):
            return True
        # Not by `self`: reading a frame's variables would keep their tensors alive.
        kind = frame.f_globals.get(code.co_qualname.partition(".")[0]) if code.co_name == "__init__" else None
        if isinstance(kind, type) and issubclass(kind, nn.Module):
            return True
        frame = frame.f_back
    return False


def leave_unwritten(tensor: Tensor) -> bool:
    """Leaves a large host tensor hollow, in place of writing unknown values to it. False for a small one."""
    if backing_of(tensor):
        return True
    if not is_large(tensor.shape, tensor.dtype):
        return False
    if tensor.nbytes == tensor.untyped_storage().nbytes():
        make_hollow(tensor)
    return True


def _is_noise(tensor: Tensor) -> bool:
    """Whether a tensor that is being filled at random is too large for its values to matter."""
    if not tensor.is_floating_point() or not is_large(tensor.shape, tensor.dtype) or tensor.is_meta:
        return False
    if backing_of(tensor) or tensor.nbytes != tensor.untyped_storage().nbytes():
        return False
    return tensor.numel() >= _FEWEST_SKIPPED_DRAWS or isinstance(tensor, nn.Parameter) or is_building_a_module()


def _meets_huge(operator: OperatorInfo, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> bool:
    """Among its arguments or its results."""
    if any(is_huge(tensor.shape, tensor.dtype) for tensor in tensors):
        return True
    try:
        layouts = None if operator.only_rearranges else layouts_of(operator, args, kwargs)
    except Exception:  # the real kernel will say so in its own words, or needs the values
        return False
    parts = layouts if type(layouts) is list else [layouts]
    return any(type(part) is TensorLayout and is_huge(part.shape, part.dtype) for part in parts)


def _skip(operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> Any:
    written = operator.written(args, kwargs)
    if written and operator.ignores_self and not leave_unwritten(written[0]):
        return operator.overload(*args, **kwargs)
    try:
        layouts = layouts_of(operator, args, kwargs)
    except NotImplementedError:
        return operator.overload(*args, **kwargs)
    return _make(layouts, operator, args, kwargs)


def _make(part: Any, operator: OperatorInfo, args: Any, kwargs: dict[str, Any]) -> Any:
    """Not nested in `_skip`: a closure that calls itself is a cycle, which would keep the arguments alive."""
    if type(part) is list:
        return [_make(item, operator, args, kwargs) for item in part]
    if type(part) is Written:
        tensor = operator.written(args, kwargs)[part.position]
        return tensor.resize_(part.layout.shape) if part.layout else tensor
    if type(part) is not TensorLayout:
        return part
    if kwargs.get("device") == torch.device("meta"):
        return torch.empty_strided(part.shape, part.stride, dtype=part.dtype, device="meta")
    # A mask of weights stays hollow too, so that `all` and `any` can each give their usual answer.
    if is_large(part.shape, torch.float32 if part.dtype == torch.bool else part.dtype):
        return hollow(part)
    result = torch.empty_strided(part.shape, part.stride, dtype=part.dtype)
    made_up.make_up(operator, args, kwargs, result)
    return result
