"""Lets transformers' `from_pretrained` do without weights. Its own loader still runs, so it allocates as usual.

The checkpoint is the first of these that exists: files on the disk, listings made from the headers on the Hub, or a
listing of the weights that the model has by its config.
"""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual import current
from dashlab.engine.virtual.libraries.bitsandbytes import quantized_entries
from dashlab.engine.virtual.libraries.hub import new_folder
from dashlab.engine.virtual.libraries.safetensors import write_listing
from dashlab.engine.virtual.libraries.weights import hollow_tensor, lacks_values
from dashlab.engine.virtual.patches import Patches

Checkpoint = tuple[list[str], dict[str, Any] | None]  # its files, and what the index of a sharded one says

_FROM_CONFIG = "from-config.safetensors"
_NO_HEADERS = (
    "No safetensors headers were found for {}. Its checkpoint was taken to hold every weight of the model, "
    "of the type that its config names, or else float32."
)
_OTHER_QUANTIZATION = (
    "Quantisation by {} is not covered. Without that method's kernels, transformers may hold the weights unpacked."
)
_GGUF = "A GGUF file is not covered. It is downloaded, and read on the host."
_GIT_LFS_POINTER = b"version https://git-lfs"


def load_without_weights(patches: Patches, modeling: ModuleType) -> None:
    patches.wrap(modeling, "_get_resolved_checkpoint_files", _find_checkpoint)
    load = modeling.PreTrainedModel._load_pretrained_model
    patches.set(modeling.PreTrainedModel, "_load_pretrained_model", staticmethod(partial(_load, load)))


def _find_checkpoint(resolve: Callable[..., Checkpoint], /, **request: Any) -> Checkpoint:
    name, options = request["pretrained_model_name_or_path"], request.get("download_kwargs") or {}
    if request.get("gguf_file"):
        current.gpu().assume(_GGUF)
    if name is None or request.get("gguf_file"):
        return resolve(**request)
    try:
        on_disk = resolve(
            **request | {"download_kwargs": options | {"local_files_only": True, "force_download": False}}
        )
        if all(map(_is_there, on_disk[0])):
            return on_disk
    except OSError:
        pass
    if not Path(name).exists() and (on_hub := _listed_on_hub(str(name), request, options)):
        return on_hub
    if (request.get("transformers_explicit_filename") or "").startswith("adapter_"):  # which no config describes
        return resolve(**request)
    current.gpu().assume(_NO_HEADERS.format(name))
    path = new_folder() / _FROM_CONFIG
    write_listing(path, {"any": ("F32", [1])})  # from which `dtype="auto"` takes its type if the config has none
    return [str(path)], None


def _is_there(path: str) -> bool:
    with Path(path).open("rb") as file:
        return file.read(len(_GIT_LFS_POINTER)) != _GIT_LFS_POINTER


def _listed_on_hub(name: str, request: dict[str, Any], options: dict[str, Any]) -> Checkpoint | None:
    from huggingface_hub import errors, hf_hub_download
    from transformers.modeling_utils import _add_variant

    passed_on = ("revision", "token", "cache_dir", "subfolder", "local_files_only")
    fetch = partial(hf_hub_download, name, **{key: options[key] for key in passed_on if key in options})
    usual = [
        _add_variant(file, request.get("variant")) for file in ("model.safetensors", "model.safetensors.index.json")
    ]
    named = request.get("transformers_explicit_filename")
    for file in [named] if named else usual:
        try:
            if file.endswith(".bin"):
                return None
            if file.endswith(".safetensors"):
                return [fetch(file)], None
            index = json.loads(Path(fetch(file)).read_bytes())
            with ThreadPoolExecutor() as pool:
                files = list(pool.map(fetch, sorted(set(index["weight_map"].values()))))
        except errors.RemoteEntryNotFoundError:
            continue
        except Exception:  # no network or no access, which each version of the client reports in its own way
            return None
        keys = {"all_checkpoint_keys": list(index["weight_map"]), "weight_map": index["weight_map"]}
        return files, index.get("metadata", {}) | keys
    return None


def _load(load: Callable[..., Any], model: Any, state_dict: Any, checkpoint_files: Any, *args: Any, **kw: Any) -> Any:
    quantizer = getattr(args[0] if args else kw.get("load_config"), "hf_quantizer", None)
    method = quantizer and quantizer.quantization_config.quant_method
    if method and method != "bitsandbytes":
        current.gpu().assume(_OTHER_QUANTIZATION.format(getattr(method, "value", method)))
    is_packed = method == "bitsandbytes" and quantizer.pre_quantized  # type: ignore[union-attr]
    if state_dict is None and checkpoint_files:
        if Path(checkpoint_files[0]).name == _FROM_CONFIG:
            state_dict = _state_by_config(model, is_packed)
        elif is_packed and checkpoint_files[0].endswith(".safetensors"):
            state_dict = _state_with_settings(model, checkpoint_files)
    return load(model, state_dict, checkpoint_files, *args, **kw)


def _state_by_config(model: Any, is_packed: bool) -> dict[str, Tensor]:
    """What `save_pretrained` would have written. Experts, for one, are saved apart and joined as they are loaded."""
    from transformers.core_model_loading import revert_weight_conversion

    tied = model.all_tied_weights_keys
    state = {name: hollow_tensor(one.shape, one.dtype) for name, one in model.state_dict().items() if name not in tied}
    if is_packed:
        state |= quantized_entries(model)
    return revert_weight_conversion(model, state)


def _state_with_settings(model: Any, files: list[str]) -> dict[str, Tensor] | None:
    """bitsandbytes keeps each layer's settings in a tensor, whose values a header does not have."""
    from safetensors.torch import load_file

    state = {name: tensor for file in files for name, tensor in load_file(file).items()}
    settings = [one for name, one in state.items() if one.dtype == torch.uint8 and ".quant_state." in name]
    if not any(lacks_values(tensor.untyped_storage()) for tensor in settings):
        return None
    return _state_by_config(model, is_packed=True)
