"""Answers a request for weights on the Hugging Face Hub with a file that lists them, made from their header.

Such files stay out of the Hub's cache, where a real run would find them.
"""

import tempfile
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from dashlab.engine.virtual import current
from dashlab.engine.virtual.libraries.aliases import Aliases
from dashlab.engine.virtual.libraries.safetensors import write_listing
from dashlab.engine.virtual.patches import Patches

# Weights that a snapshot goes without. They have no header, and `from_pretrained` can do without them.
_OTHER_FORMATS = ("pytorch_model*.bin", "consolidated*.pth", "*.h5", "*.msgpack", "*.ot", "*.tflite")
_LISTING = "listing"


def support_hub(patches: Patches, aliases: Aliases) -> None:
    snapshots: list[dict[str, str]] = []  # for each in progress, the listing that stands for each of its files
    patches.on_import(
        "transformers.utils.hub", lambda module: patches.wrap(module, "_get_cache_file_to_return", _find_in_cache)
    )
    patches.on_import(
        "huggingface_hub.file_download",
        lambda module: aliases.wrap(module, "hf_hub_download", partial(_download, snapshots)),
    )
    patches.on_import(
        "huggingface_hub._snapshot_download",
        lambda module: aliases.wrap(module, "snapshot_download", partial(_download_snapshot, snapshots)),
    )


def new_folder() -> Path:
    """One that is removed with the virtual GPU."""
    return Path(current.gpu().patches.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))


def _download(snapshots: list[dict[str, str]], download: Any, repo_id: str, filename: str, **options: Any) -> Any:
    if options.get("repo_type") not in (None, "model") or options.get("dry_run"):
        return download(repo_id, filename, **options)
    if snapshots and any(fnmatch(Path(filename).name, pattern) for pattern in _OTHER_FORMATS):
        return None
    if not filename.endswith(".safetensors"):
        return download(repo_id, filename, **options)
    from huggingface_hub import HfApi, constants

    try:
        return download(repo_id, filename, **options | {"local_files_only": True, "force_download": False})
    except FileNotFoundError:
        if options.get("local_files_only") or constants.HF_HUB_OFFLINE:
            raise
    name = "/".join(filter(None, (options.get("subfolder"), filename)))
    header = HfApi(options.get("endpoint")).parse_safetensors_file_metadata(
        repo_id, name, revision=options.get("revision"), token=options.get("token")
    )
    path = new_folder() / Path(name).name
    write_listing(path, {key: (tensor.dtype, tensor.shape) for key, tensor in header.tensors.items()})
    current.gpu().kept[_LISTING, repo_id, name] = str(path)
    for listings in snapshots:
        listings[name] = str(path)
    return str(path)


def _find_in_cache(find: Callable[..., Any], repo_id: str, name: str, *args: Any, **kwargs: Any) -> Any:
    """transformers looks for a file there after downloading it."""
    return find(repo_id, name, *args, **kwargs) or current.gpu().kept.get((_LISTING, repo_id, name))


def _download_snapshot(snapshots: list[dict[str, str]], download: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    listings: dict[str, str] = {}
    snapshots.append(listings)
    try:
        snapshot = download(*args, **kwargs)
    finally:
        snapshots.pop()
    if not listings:
        return snapshot
    files = {str(path.relative_to(snapshot)): str(path) for path in Path(snapshot).rglob("*") if path.is_file()}
    folder = new_folder()
    for name, target in (files | listings).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target)
    return str(folder)
