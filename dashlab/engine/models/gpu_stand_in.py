"""Lets code that was written for CUDA run on the CPU, in the same way whether or not this machine has a GPU."""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._device import DeviceContext

from dashlab.engine.models.imports import is_users_file
from dashlab.engine.running.weightless import CudaIsCpu, is_cuda_device, on_cpu
from dashlab.records.cards import CARDS

_MENTION = re.compile(r"cuda|accelerator|pin_memory|\b(gpu|rank|local_rank)(_ids?)?\b|(device[=(]|\.to\()\d", re.I)
_ASKS_FIRST = re.compile(r"'cuda(:\d+)?' if torch\.cuda\.is_available\(\) else")
_USUAL_CARD = "a100-80gb"
_WITHOUT_EFFECT = (
    "init", "synchronize", "empty_cache", "ipc_collect", "set_device", "set_stream", "set_per_process_memory_fraction",
    "reset_peak_memory_stats", "reset_accumulated_memory_stats", "reset_max_memory_allocated",
    "set_device_index",
)  # fmt: skip
_ZERO = (
    "current_device", "current_device_index", "memory_allocated", "max_memory_allocated", "memory_reserved",
    "max_memory_reserved", "memory_cached", "max_memory_cached",
)  # fmt: skip
_TENSOR_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
_ABSENT = object()

Patches = dict[tuple[object, str], object]  # a replacement for each object's attribute


class GpuStandIn:
    def __init__(self, predicts: bool = False, target: str = "") -> None:
        self._card_name = target if target in CARDS else _USUAL_CARD
        self.claims_gpu = predicts  # whether the user's code is told that there is one
        self.names_several = False
        self._names_cuda = False

    def read(self, trees: Iterable[ast.Module], options: Iterable[str] = ()) -> None:
        """Notes how the model's files and options speak of CUDA."""
        trees = list(trees)
        self.claims_gpu |= any(_insists_on_cuda(node) for tree in trees for node in ast.walk(tree))
        text = "\n".join([*map(ast.unparse, trees), *options])
        self._names_cuda |= bool(_MENTION.search(text if self.claims_gpu else _ASKS_FIRST.sub("", text)))
        self.names_several |= len(set(re.findall(r"(?:'cuda:|\.cuda\()(\d+)", text))) > 1

    def where_needed(self) -> AbstractContextManager[None]:
        """For steps, which may be timed. Code that names no GPU runs at its own speed."""
        return self.active() if self._names_cuda else _patched(self._availability())

    @contextmanager
    def active(self) -> Iterator[None]:
        mode = CudaIsCpu()
        patches = self._availability() | self._cuda_functions() | _torch_functions(mode)
        with _patched(patches | (_tensor_properties() if self.claims_gpu else {})), mode:
            yield
        self._names_cuda |= mode.met_cuda  # as from a file of settings

    def _availability(self) -> Patches:
        """Libraries are always told that there is no GPU, since they would go on to use its driver."""

        def answer(with_gpu: object, without: object) -> Callable[..., object]:
            return _answering_user(with_gpu, _returning(without)) if self.claims_gpu else _returning(without)

        patches: Patches = {
            (torch.accelerator, "current_accelerator"): answer(torch.device("cuda"), None),
            (torch.backends.mps, "is_available"): _returning(False),
        }
        for owner in (torch.cuda, torch.accelerator):
            patches |= {(owner, "is_available"): answer(True, False), (owner, "device_count"): answer(1, 0)}
        return patches

    def _cuda_functions(self) -> Patches:
        card = CARDS[self._card_name]
        properties = SimpleNamespace(
            name=self._card_name, major=card.compute_capability, minor=0, total_memory=card.capacity_bytes
        )
        answers = dict.fromkeys(_WITHOUT_EFFECT) | dict.fromkeys(_ZERO, 0)
        answers |= {
            "get_device_name": properties.name,
            "get_device_capability": (properties.major, properties.minor),
            "get_device_properties": properties,
            "is_bf16_supported": properties.major >= 8,
            "mem_get_info": (card.capacity_bytes, card.capacity_bytes),
            "memory_stats": defaultdict(int),
            "memory_summary": "",
            "is_current_stream_capturing": False,
        }
        answers |= dict.fromkeys(("stream", "current_stream", "default_stream"), _Idle())
        patches: Patches = {
            (owner, name): _answering_user(value, getattr(owner, name))
            for owner in (torch.cuda, torch.accelerator)
            for name, value in answers.items()
            if hasattr(owner, name)
        }
        patches |= {(torch.cuda, name): _Idle for name in ("device", "device_of", "Stream", "Event")}
        patches |= {(torch.cuda.nvtx, name): _returning(0) for name in ("range_push", "range_pop", "mark")}
        return patches | {(torch.cuda, f"{kind}Tensor"): getattr(torch, f"{kind}Tensor") for kind in _TENSOR_TYPES}


def _insists_on_cuda(node: ast.AST) -> bool:
    """Whether it is a check that stops the program when there is no GPU."""
    if not isinstance(node, ast.Assert | ast.If):
        return False
    test = ast.unparse(node.test)
    if not re.search(r"cuda\.(is_available|device_count)\(|\.is_cuda\b|\.type [!=]= 'cuda'", test):
        return False
    negated = bool(re.search(r"^not |!= 'cuda'|== 0|< 1", test))
    if isinstance(node, ast.Assert):
        return not negated
    without_gpu = node.body if negated else node.orelse
    return any(re.match(r"raise\b|(sys\.)?exit\(", ast.unparse(statement)) for statement in without_gpu)


def _torch_functions(mode: CudaIsCpu) -> Patches:
    """Those that take a device, or bear on the function mode, and that a function mode does not see."""
    start_autocast, start_context = torch.autocast.__init__, DeviceContext.__init__
    set_default_device, set_default_type = torch.set_default_device, torch.set_default_tensor_type
    has_torch_function, run_backward = torch.overrides.has_torch_function, torch.autograd._engine_run_backward

    @wraps(start_autocast)
    def autocast(self: torch.autocast, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if is_cuda_device(device_type):
            device_type, dtype = "cpu", dtype or torch.float16
        start_autocast(self, device_type, dtype, *args, **kwargs)

    def is_overridden(tensors: Any) -> bool:
        """torch's attention layers would leave their fast paths under any function mode."""
        if torch.compiler.is_compiling() or torch.overrides._get_current_function_mode_stack() != [mode]:
            return has_torch_function(tensors)
        with torch.overrides._pop_mode_temporarily():
            return has_torch_function(tensors)

    def backward(*args: Any, **kwargs: Any) -> Any:
        """Checkpointing runs the user's code again in here, where the mode has been left."""
        with mode:
            return run_backward(*args, **kwargs)

    return {
        (torch.autocast, "__init__"): autocast,
        (torch.overrides, "has_torch_function"): is_overridden,
        (torch.autograd, "_engine_run_backward"): backward,
        (DeviceContext, "__init__"): lambda self, device: start_context(self, on_cpu(device)),
        (torch, "set_default_device"): lambda device: set_default_device(None if is_cuda_device(device) else device),
        (torch, "set_default_tensor_type"): lambda kind: set_default_type(on_cpu(kind)),
        (torch, "Generator"): _Generator,
        (torch, "load"): partial(_load_on_cpu, torch.load),
        (torch.jit, "load"): partial(_load_on_cpu, torch.jit.load),
    }


def _load_on_cpu(load: Callable[..., Any], /, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    """A checkpoint also names the device that it was saved from."""
    return load(f, "meta" if str(map_location) == "meta" else "cpu", *args, **kwargs)


def _tensor_properties() -> Patches:
    """Makes the user's `if x.is_cuda` take the branch that it takes on a GPU."""

    def answer(real: Any, on_gpu: object) -> property:
        def get(tensor: Tensor) -> object:
            return on_gpu if _called_by_user() and tensor.device.type == "cpu" else real.__get__(tensor)

        return property(get)

    patches: Patches = {(Tensor, "is_cuda"): answer(Tensor.is_cuda, True)}
    return patches | {(kind, "device"): answer(kind.device, torch.device("cuda:0")) for kind in (Tensor, FakeTensor)}


def _called_by_user() -> bool:
    return torch.compiler.is_dynamo_compiling() or is_users_file(sys._getframe(2).f_code.co_filename)


def _answering_user(value: object, for_libraries: Callable[..., object]) -> Callable[..., object]:
    return lambda *args, **kwargs: value if _called_by_user() else for_libraries(*args, **kwargs)


def _returning(value: object) -> Callable[..., object]:
    return lambda *_, **__: value


@contextmanager
def _patched(patches: Patches) -> Iterator[None]:
    """Faster than `mock.patch`, as this is done in every step."""
    originals = {(owner, name): vars(owner).get(name, _ABSENT) for owner, name in patches}
    for (owner, name), replacement in patches.items():
        setattr(owner, name, replacement)
    try:
        yield
    finally:
        for (owner, name), original in originals.items():
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


class _Idle(nullcontext[None]):
    """A stream, an event or a choice of device. The CPU has always finished what it was given."""

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def synchronize(self, *_: Any, **__: Any) -> None:
        pass

    record = wait = wait_stream = wait_event = synchronize

    def record_event(self, event: object = None) -> "_Idle":
        return self

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: object) -> float:
        return float("nan")


class _AnyGenerator(type):
    def __call__(cls, device: object = "cpu") -> torch.Generator:
        return torch._C.Generator(on_cpu(device))

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


class _Generator(metaclass=_AnyGenerator):
    """Makes CPU generators, and still serves in `isinstance`."""
