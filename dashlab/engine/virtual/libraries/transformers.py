"""Makes transformers see the virtual card, and act the same whatever the host is."""

from functools import partial
from types import ModuleType

from dashlab.engine.virtual.libraries.pretrained import load_without_weights
from dashlab.engine.virtual.patches import Patches

_SETTINGS = {
    "USE_HUB_KERNELS": "0",
    "HF_DEACTIVATE_ASYNC_LOAD": "1",  # threads would race, and allocate in another order each time
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # which asks the Hub to open a pull request
}
_OTHER_DEVICES = ("mps", "xpu", "npu")


def support_transformers(patches: Patches) -> None:
    for name, value in _SETTINGS.items():
        patches.set_variable(name, value)
    patches.on_import("transformers.utils.import_utils", partial(_forget_answers, patches))
    patches.on_import("transformers.integrations.sdpa_attention", partial(_choose_attention_for_cuda, patches))
    patches.on_import("transformers.modeling_utils", partial(load_without_weights, patches))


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
