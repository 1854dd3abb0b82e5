"""Fetches a Hugging Face model's config.json, and nothing else of it. This happens before any worker or sandbox."""

import re
from pathlib import Path

from dashlab.formats.atomic import write_atomically
from dashlab.records.cache_folder import cache_root
from dashlab.records.errors import InputError

_NAME = re.compile(r"(?:https://huggingface\.co/|hf:)?((?:\w[\w.-]*/)?\w[\w.-]*)/?", re.ASCII)
_FILE_SUFFIXES = (".py", ".zip", ".pt", ".pt2", ".pth", ".onnx", ".json", ".safetensors", ".pickle", ".dashlab", ".bin")


def hub_name(text: str) -> str | None:
    match = _NAME.fullmatch(text.strip())
    return match[1] if match and not match[1].lower().endswith(_FILE_SUFFIXES) else None


def fetch_config(name: str) -> Path:
    """In a folder of its own, since a sandbox is shown the model's whole folder."""
    from huggingface_hub import errors, hf_hub_download  # slow to import

    path = cache_root() / "configs" / f"hub--{name.replace('/', '--')}" / "config.json"
    if not path.exists():
        try:
            fetched = Path(hf_hub_download(name, "config.json")).read_bytes()
        except errors.GatedRepoError:
            raise InputError(
                f"{name} is gated. Log in with `hf auth login`, or give its config.json as a file."
            ) from None
        except (OSError, ValueError, errors.EntryNotFoundError, errors.HfHubHTTPError) as error:
            missing = isinstance(error, errors.HfHubHTTPError | ValueError)
            cause = "Hugging Face has no config.json under that name" if missing else "Hugging Face cannot be reached"
            raise InputError(f"Cannot fetch {name}: {cause}.") from error
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as file:
            file.write(fetched)
    return path
