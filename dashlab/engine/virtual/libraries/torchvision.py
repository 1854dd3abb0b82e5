"""Builds torchvision's pretrained models without downloading their weights."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from dashlab.engine.virtual.patches import Patches


class _AnyWeights(OrderedDict[str, Tensor]):
    """Fits every model. Loading weights that are on the host allocates nothing on the device, so it is passed over."""


def support_torchvision(patches: Patches) -> None:
    patches.on_import("torchvision.models._api", partial(_skip_downloads, patches))


def _skip_downloads(patches: Patches, api: ModuleType) -> None:
    patches.set(api, "load_state_dict_from_url", lambda *_, **__: _AnyWeights())
    patches.wrap(nn.Module, "load_state_dict", _load)


def _load(load: Callable[..., Any], module: nn.Module, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(state_dict, _AnyWeights):
        return nn.modules.module._IncompatibleKeys([], [])
    return load(module, state_dict, *args, **kwargs)
