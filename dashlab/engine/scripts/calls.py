"""Judges a call of an outermost module: whether it begins a call of the model, and with what."""

import inspect
import re
import sys
import traceback
from collections.abc import Mapping
from enum import Enum, auto
from types import FrameType
from typing import Any

from torch import Tensor, nn

from dashlab.analysis.owners import is_library_file
from dashlab.engine.recording.storages import tensors_in
from dashlab.records.trace import Shape

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# Functions that stand for one call of the model, though they call its submodules themselves.
_WHOLE_CALLS = {"forward", "training_step", "validation_step", "test_step", "predict_step"}
_MAIN_INPUTS = ("input_ids", "inputs_embeds", "pixel_values", "input_features", "input_values", "decoder_input_ids")
_CACHE_ARGUMENT = re.compile(r"past|past_(key_values?|kvs?)|(kv_?)?caches?")


def is_model(module: nn.Module) -> bool:
    """Losses, transforms and metrics have no parameters. A quantised model keeps its own in other objects."""
    if next(module.parameters(), None) is not None:
        return True
    return any(type(part).__module__.startswith("torch.ao.nn.") for part in module.modules())


def _stack() -> list[FrameType]:
    """From the innermost out. With the caller's own frame, the list would be a cycle that keeps tensors alive."""
    return [frame for frame, _ in traceback.walk_stack(sys._getframe(2))]


class Standing(Enum):
    ALONE = auto()
    FIRST_PART = auto()  # of a call of `generate`, or of a `forward` that was called directly
    LATER_PART = auto()
    TRIAL = auto()  # by a constructor, to learn a size


def standing_of_the_call() -> Standing:
    frames = _stack()
    if any(map(_constructs_a_module, frames)):
        return Standing.TRIAL
    if (whole := _whole_call(frames)) is None:
        return Standing.ALONE
    # Keeping the frame would keep its tensors alive, and its id is reused. So it is marked, by a flag that is idle.
    is_first, whole.f_trace_opcodes = not whole.f_trace_opcodes, True
    return Standing.FIRST_PART if is_first else Standing.LATER_PART


def _constructs_a_module(frame: FrameType) -> bool:
    """By its class's name, since reading a frame's variables would keep them alive."""
    if frame.f_code.co_name != "__init__":
        return False
    kind = frame.f_globals.get(frame.f_code.co_qualname.partition(".")[0])
    return isinstance(kind, type) and issubclass(kind, nn.Module)


def _whole_call(frames: list[FrameType]) -> FrameType | None:
    generating = [frame for frame in frames if frame.f_code.co_name == "generate"]
    # A library's `generate` may call another, and a function of the user's by that name may loop over prompts.
    in_library = [frame for frame in generating if is_library_file(frame.f_code.co_filename)]
    outermost_last = in_library or generating[:1] or [f for f in frames if f.f_code.co_name in _WHOLE_CALLS]
    return outermost_last[-1] if outermost_last else None


def main_input(arguments: Arguments) -> Tensor | None:
    """A batch that is given by keywords or as a dictionary may list its labels first."""
    positional, keywords = arguments
    batches = [batch for batch in (keywords, *positional[:1]) if isinstance(batch, Mapping)]
    named = [batch[name] for batch in batches for name in _MAIN_INPUTS if name in batch]
    return next((tensor for tensor in tensors_in([named, arguments]) if not tensor.is_nested and tensor.dim()), None)


def input_shape(arguments: Arguments) -> Shape:
    tensor = main_input(arguments)
    sizes = () if tensor is None else tensor.shape
    return {f"shape[{i}]": size for i, size in enumerate(sizes) if isinstance(size, int)}


def fresh_inputs(arguments: Arguments) -> list[Tensor]:
    """Those that no differentiated operator made."""
    return [t for t in tensors_in(arguments) if t.grad_fn is None and not isinstance(t, nn.Parameter)]


def caches_among(module: nn.Module, arguments: Arguments) -> list[Any]:
    """The keys and values of earlier tokens, where they are passed under a usual name."""
    positional, keywords = arguments
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    names = code.co_varnames[1 : code.co_argcount] if code else ()
    named = (*zip(names, positional, strict=False), *keywords.items())
    return [value for name, value in named if value is not None and _CACHE_ARGUMENT.fullmatch(name)]
