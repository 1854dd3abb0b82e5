"""Lets code that was written for CUDA run on the CPU, in the same way whether or not this machine has a GPU."""

import ast
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor

from dashlab.engine.models.cuda_is_cpu import CudaIsCpu, is_cuda_device, on_cpu
from dashlab.engine.models.imports import is_users_file
from dashlab.engine.recording.storages import tensors_in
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


class CudaRedirect:
    def __init__(self, predicts: bool = False, target: str = "") -> None:
        self._card_name = target if target in CARDS else _USUAL_CARD
        self.claims_gpu = predicts  # whether the user's code is told that there is one
        self.names_several = False
        self._predicts, self._sent = predicts, _SentToGpu()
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
        return self._active(CudaIsCpu(), in_step=True) if self._names_cuda else _patched(self._availability())

    def while_building(self) -> AbstractContextManager[None]:
        return self._active(self._sent if self._predicts else CudaIsCpu(), in_step=False)

    @property
    def cuda_is_default(self) -> bool:
        return self._sent.cuda_is_default

    def sent_to_gpu(self, root: nn.Module) -> list[Tensor]:
        """What the model's files sent there as they were loaded, among their globals and their layers' attributes."""
        kinds = dict.fromkeys(type(layer) for layer in root.modules() if not isinstance(layer, torch.jit.ScriptModule))
        files = [getattr(inspect.unwrap(kind.forward), "__globals__", {}) for kind in kinds]
        scopes = [*map(vars, root.modules()), *files]
        held = [value for scope in scopes for name, value in scope.items() if not name.startswith("__")]
        held += [item for value in held if isinstance(value, list | tuple) for item in value]
        held += [item for value in held if type(value) is dict for item in value.values()]
        return list({value.untyped_storage(): value for value in held if self._sent.has(value)}.values())

    @contextmanager
    def _active(self, mode: CudaIsCpu, in_step: bool) -> Iterator[None]:
        patches = self._availability() | self._cuda_functions() | _device_takers(mode)
        if in_step:
            patches |= _around_mode(mode)
        if self.claims_gpu:
            patches |= _tensor_properties()
        with _patched(patches), mode:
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


class _SentToGpu(CudaIsCpu):
    """Also notes the tensors that would be on the GPU."""

    def __init__(self) -> None:
        super().__init__()
        self._storages = WeakSet[torch.UntypedStorage]()

    def has(self, tensor: Any) -> bool:
        return (
            type(tensor) in (Tensor, nn.Parameter)
            and not tensor.is_sparse
            and tensor.untyped_storage() in self._storages
        )

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        made = [tensor for tensor in tensors_in(result) if type(tensor) is Tensor and not tensor.is_sparse]
        if made and self._gives_gpu_tensors(func, args, kwargs or {}):
            self._storages.update(tensor.untyped_storage() for tensor in made)
        return result

    def _gives_gpu_tensors(self, func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        if func in (Tensor.cuda, Tensor.cpu):
            return func is Tensor.cuda
        device = args[1] if func is Tensor.to and len(args) > 1 else kwargs.get("device")
        if isinstance(device, str | int | torch.device):
            return is_cuda_device(device)
        given = list(tensors_in([args, kwargs]))
        return any(map(self.has, given)) if given else self.cuda_is_default


def _device_takers(mode: CudaIsCpu) -> Patches:
    """torch's functions that take a device, and that a function mode does not see."""
    start_autocast = torch.autocast.__init__
    set_default_device, set_default_type = torch.set_default_device, torch.set_default_tensor_type

    @wraps(start_autocast)
    def autocast(self: torch.autocast, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if is_cuda_device(device_type):
            device_type, dtype = "cpu", dtype or torch.float16
        start_autocast(self, device_type, dtype, *args, **kwargs)

    def default_device(device: Any) -> None:
        set_default_device(None if is_cuda_device(device) else device)
        mode.cuda_is_default = is_cuda_device(device)

    def default_type(kind: Any) -> None:
        set_default_type(on_cpu(kind))
        mode.cuda_is_default = on_cpu(kind) != kind

    return {
        (torch.autocast, "__init__"): autocast,
        (torch.amp, "custom_fwd"): partial(_decorate_for_cpu, torch.amp.custom_fwd),
        (torch.amp, "custom_bwd"): partial(_decorate_for_cpu, torch.amp.custom_bwd),
        (torch, "set_default_device"): default_device,
        (torch, "set_default_tensor_type"): default_type,
        (torch, "Generator"): _Generator,
        (torch, "load"): partial(_load_on_cpu, torch.load),
        (torch.jit, "load"): partial(_load_on_cpu, torch.jit.load),
    }


def _around_mode(mode: CudaIsCpu) -> Patches:
    """Mends two ways in which a function mode changes a step."""
    has_torch_function, run_backward = torch.overrides.has_torch_function, torch.autograd._engine_run_backward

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

    return {(torch.overrides, "has_torch_function"): is_overridden, (torch.autograd, "_engine_run_backward"): backward}


def _decorate_for_cpu(decorator: Callable[..., Any], /, *args: Any, device_type: str, **kwargs: Any) -> Any:
    return decorator(*args, device_type=on_cpu(device_type), **kwargs)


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

    stream_id = 0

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
