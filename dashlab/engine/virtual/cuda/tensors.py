"""Makes device tensors and their storages behave in Python as those on `cuda` do."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from dashlab.engine.virtual import current
from dashlab.engine.virtual.cuda.devices import CUDA, internal
from dashlab.engine.virtual.patches import Patches
from dashlab.engine.virtual.storage import DEVICE, HOST, Backing

_Base = torch._C.TensorBase
_LEGACY_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
_NO_NUMPY = (
    "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the tensor to host memory first."
)


def behave_as_cuda(patches: Patches) -> None:
    patches.set(Tensor, "device", property(lambda tensor: _shown(_Base.device.__get__(tensor))))
    patches.set(Tensor, "is_cuda", property(lambda tensor: tensor.device.type == "cuda"))
    patches.set(Tensor, "is_cpu", property(lambda tensor: tensor.device.type == "cpu"))
    patches.set(Tensor, "cuda", _cuda)
    patches.set(Tensor, "pin_memory", _pin)
    patches.set(
        Tensor, "is_pinned", lambda tensor, device=None: hasattr(tensor.untyped_storage(), "is_virtually_pinned")
    )
    patches.set(Tensor, "record_stream", lambda tensor, stream: None)  # streams finish at once
    for name, around in {"to": _to, "type": _type, "tolist": _tolist, "numpy": _numpy}.items():
        patches.wrap(Tensor, name, around)
    for name in ("new", "new_tensor"):
        patches.wrap(Tensor, name, _new)
    patches.set(Tensor, "__new__", staticmethod(_construct))
    patches.set(Tensor, "_make_wrapper_subclass", staticmethod(_make_wrapper_subclass))
    for kind in _LEGACY_TYPES:
        on_host = getattr(torch, f"{kind}Tensor")
        patches.set(torch.cuda, f"{kind}Tensor", _LegacyType(f"{kind}Tensor", (), {"on_host": on_host}))
    patches.wrap(torch, "set_default_tensor_type", _set_default_type)

    storage_device = torch._C.StorageBase.device  # type: ignore[attr-defined]
    patches.set(UntypedStorage, "device", property(lambda storage: _shown(storage_device.__get__(storage))))
    patches.set(UntypedStorage, "cuda", lambda storage, *_, **__: _storage_to(UntypedStorage.to, storage, device=CUDA))
    patches.wrap(UntypedStorage, "to", _storage_to)
    patches.wrap(UntypedStorage, "clone", _clone_storage)
    patches.wrap(UntypedStorage, "resize_", _resize_storage)
    for name in ("size", "nbytes"):
        patches.wrap(UntypedStorage, name, _storage_bytes)


def _shown(device: torch.device) -> torch.device:
    return CUDA if device == DEVICE else device


def _to(to: Callable[..., Tensor], tensor: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    if args:
        args = (internal(args[0]), *args[1:])
    if "device" in kwargs:
        kwargs["device"] = internal(kwargs["device"])
    return to(tensor, *args, **kwargs)


def _cuda(tensor: Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Tensor:
    return _Base.to(tensor, internal(CUDA if device is None else device), **kwargs)


def _pin(tensor: Tensor, device: Any = None) -> Tensor:
    pinned = tensor if tensor.is_pinned() or tensor.is_cuda else tensor.clone()
    pinned.untyped_storage().is_virtually_pinned = True  # type: ignore[attr-defined]
    return pinned


def _tolist(tolist: Callable[[Tensor], Any], tensor: Tensor) -> Any:
    return tolist(tensor.detach().cpu() if tensor.is_cuda and type(tensor) in (Tensor, torch.nn.Parameter) else tensor)


def _numpy(numpy: Callable[..., Any], tensor: Tensor, *, force: bool = False) -> Any:
    force = force or (tensor.is_cuda and current.gpu().takes_users_tensors)
    if tensor.is_cuda and not force:
        raise TypeError(_NO_NUMPY)
    return numpy(tensor.detach().cpu() if force else tensor, force=force)


def _new(new: Callable[..., Tensor], tensor: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """These take only the kind of device from their tensor."""
    device = kwargs.pop("device", None)
    made = new(tensor, *args, **kwargs).detach().to(tensor.device if device is None else device)
    return made.requires_grad_(kwargs.get("requires_grad", False))


def _construct(kind: type[Tensor], /, *args: Any, **kwargs: Any) -> Tensor:
    """The tensor that it starts from has passed through our `empty`, and so is already a plain one to Python."""
    plain: Tensor = _Base.__new__(Tensor, *args, **kwargs)
    return plain if kind is Tensor else plain.as_subclass(kind)


def _make_wrapper_subclass(*args: Any, **kwargs: Any) -> Tensor:
    if "device" in kwargs:
        kwargs["device"] = internal(kwargs["device"])
    return _Base._make_wrapper_subclass(*args, **kwargs)


class _LegacyType(type):
    """Such as `torch.cuda.FloatTensor`."""

    on_host: Any

    @property
    def dtype(cls) -> torch.dtype:
        return cls.on_host.dtype

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        return cls.on_host(*args).cuda()

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and value.is_cuda and value.dtype == cls.dtype


def _read_legacy_type(kind: Any) -> tuple[torch.device, torch.dtype]:
    if isinstance(kind, str):
        kind = getattr(torch.cuda if kind.startswith("torch.cuda.") else torch, kind.rpartition(".")[2])
    if kind is Tensor:
        return HOST, torch.get_default_dtype()
    return CUDA if isinstance(kind, _LegacyType) else HOST, kind.dtype


def _type(original: Callable[..., Any], tensor: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        return original(tensor).replace("torch.", "torch.cuda.") if tensor.is_cuda else original(tensor)
    return tensor.to(dtype) if isinstance(dtype, torch.dtype) else tensor.to(*_read_legacy_type(dtype))


def _set_default_type(_: Any, kind: Any) -> None:
    device, dtype = _read_legacy_type(kind)
    torch.set_default_dtype(dtype)
    torch.set_default_device(None if device == HOST else device)


def _device_backing(storage: UntypedStorage) -> Backing | None:
    backing: Backing | None = vars(storage).get("backing")
    return backing if backing and backing.on_death else None


def _copy_to_device(storage: UntypedStorage) -> UntypedStorage:
    return torch.empty(storage.nbytes(), dtype=torch.uint8, device=DEVICE).untyped_storage().copy_(storage)


def _storage_to(to: Callable[..., Any], storage: UntypedStorage, *, device: Any, non_blocking: bool = False) -> Any:
    if internal(device) != DEVICE:
        return to(storage, device=device)
    return storage if _device_backing(storage) else _copy_to_device(storage)


def _clone_storage(clone: Callable[..., Any], storage: UntypedStorage) -> Any:
    return _copy_to_device(storage) if _device_backing(storage) else clone(storage)


def _resize_storage(resize: Callable[..., Any], storage: UntypedStorage, size: int) -> Any:
    """FSDP frees and restores its weights in this way. The pages stay, and only the allocation comes and goes."""
    if not (backing := _device_backing(storage)):
        return resize(storage, size)
    journal, old = current.gpu().journal, Backing(0)
    old.number, old.allocated_bytes = backing.number, backing.allocated_bytes
    backing.number = backing.allocated_bytes = 0
    with journal.operator("UntypedStorage.resize_"):
        journal.allocate(backing, size=size)
    journal.free(old)
    return storage


def _storage_bytes(nbytes: Callable[..., int], storage: UntypedStorage) -> int:
    backing = _device_backing(storage)
    return backing.allocated_bytes if backing else nbytes(storage)
