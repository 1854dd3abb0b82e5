"""Makes transformers see the virtual card, and act the same whatever the host is."""

from collections.abc import Callable
from functools import partial, wraps
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from dashlab.engine.virtual import current
from dashlab.engine.virtual.libraries.pretrained import load_without_weights
from dashlab.engine.virtual.patches import Patches

_SETTINGS = {
    "USE_HUB_KERNELS": "0",
    "HF_DEACTIVATE_ASYNC_LOAD": "1",  # threads would race, and allocate in another order each time
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # which asks the Hub to open a pull request
}
_NO_HUB_KERNELS = (
    "No kernels were fetched from the Hub, so the model runs as with use_kernels=False. "
    "Where the kernels package is installed, transformers may fetch fused ones that take less."
)
_NEVER_ENDS = "Generation was taken to run to its length limit, as made-up tokens do not end a text."
_OTHER_DEVICES = ("mps", "xpu", "npu")


def support_transformers(patches: Patches) -> None:
    for name, value in _SETTINGS.items():
        patches.set_variable(name, value)
    patches.on_import("transformers.utils.import_utils", partial(_forget_answers, patches))
    patches.on_import("transformers.integrations.sdpa_attention", partial(_choose_attention_for_cuda, patches))
    patches.on_import("transformers.modeling_utils", partial(_change_loading, patches))
    patches.on_import(
        "transformers.generation.stopping_criteria",
        lambda criteria: patches.wrap(criteria.EosTokenCriteria, "__init__", _watch_for_the_end),
    )


def _watch_for_the_end(begin: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    current.gpu().assume(_NEVER_ENDS)
    begin(*args, **kwargs)


def _change_loading(patches: Patches, modeling: ModuleType) -> None:
    load_without_weights(patches, modeling)
    load = modeling.PreTrainedModel.from_pretrained.__func__

    @wraps(load)
    def from_pretrained(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("use_kernels") is not False and find_spec("kernels"):
            current.gpu().assume(_NO_HUB_KERNELS, with_line=False)
        return load(*args, **kwargs)

    patches.set(modeling.PreTrainedModel, "from_pretrained", classmethod(from_pretrained))


def _forget_answers(patches: Patches, checks: ModuleType) -> None:
    """It remembers which devices there are."""
    for check in list(vars(checks).values()):
        if hasattr(check, "cache_clear") and check.__name__.startswith(("is_torch_", "is_flash_", "is_cuda_")):
            check.cache_clear()
            patches.callback(check.cache_clear)


def _choose_attention_for_cuda(patches: Patches, attention: ModuleType) -> None:
    """On other devices it passes `enable_gqa` together with a mask, which takes another kernel on CUDA."""
    for device in _OTHER_DEVICES:
        patches.set(attention, f"_is_torch_{device}_available", False)
