"""Makes accelerate place a model in the same way whatever the host is, and forget the virtual GPU afterwards."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from dashlab.engine.virtual import current
from dashlab.engine.virtual.libraries.aliases import Aliases
from dashlab.engine.virtual.patches import Patches

_AMPLE_BYTES = 2**50
_OFFLOADED = (
    "The device map leaves {} of the model's {} parts off the GPU, and copies each in when it runs. "
    "The peak is not that of the whole model. The host was taken to have room for those parts."
)


def support_accelerate(patches: Patches, aliases: Aliases) -> None:
    patches.on_import("accelerate.state", partial(_keep_state_apart, patches))
    patches.on_import(
        "accelerate.utils.modeling", lambda module: aliases.wrap(module, "get_max_memory", _get_max_memory)
    )
    patches.on_import("accelerate.big_modeling", lambda module: aliases.wrap(module, "dispatch_model", _dispatch))


def _keep_state_apart(patches: Patches, state: ModuleType) -> None:
    """It chooses its device once for the whole process."""
    for shared in (state.PartialState, state.AcceleratorState, state.GradientState):
        patches.set(shared, "_shared_state", type(shared._shared_state)())


def _get_max_memory(get: Callable[..., dict[Any, int]], max_memory: Any = None) -> dict[Any, int]:
    return get(max_memory) if max_memory is not None else get() | {"cpu": _AMPLE_BYTES}


def _dispatch(dispatch: Callable[..., Any], model: Any, device_map: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
    if offloaded := [part for part, device in device_map.items() if str(device) in ("cpu", "disk")]:
        current.gpu().assume(_OFFLOADED.format(len(offloaded), len(device_map)))
    return dispatch(model, device_map, *args, **kwargs)
