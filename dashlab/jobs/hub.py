"""Fetches a Hugging Face model's config.json, and nothing else of it. This happens before any worker or sandbox."""

import contextlib
import json
import re
import tempfile
from http import HTTPStatus
from pathlib import Path

from dashlab.formats.atomic import replacing
from dashlab.formats.cache_files import checksum, discard
from dashlab.jobs.janitor import scratch_folder
from dashlab.records.cache_folder import cache_root
from dashlab.records.errors import InputError
from dashlab.workloads.well_known import known_model

_NAME = re.compile(r"(?:https://huggingface\.co/|hf:)?((?:\w[\w.-]*/)?\w[\w.-]*)/?", re.ASCII)
_FILE_SUFFIXES = (".py", ".zip", ".pt", ".pt2", ".pth", ".onnx", ".json", ".safetensors", ".pickle", ".dashlab", ".bin")


def hub_name(text: str) -> str | None:
    match = _NAME.fullmatch(text.strip())
    return match[1] if match and not match[1].lower().endswith(_FILE_SUFFIXES) else None


def fetch_config(name: str) -> Path:
    """In a folder of its own, since a sandbox is shown the model's whole folder. A well-known one needs no network."""
    place = Path("configs", f"hub--{name.replace('/', '--')}", "config.json")
    known = known_model(name)
    config = json.dumps(known.config, indent=1).encode() if known else b""
    if _is_whole(cached := cache_root() / place, config):
        return cached
    if _is_whole(temporary := scratch_folder() / place, config):
        return temporary
    config = config or _download(name)
    try:
        with contextlib.suppress(OSError):  # the cache is read-only or full
            return _keep(config, cached)
        return _keep(config, temporary)
    except OSError as error:
        raise InputError(f"Cannot keep the config of {name}: {error.strerror}.") from error


def _is_whole(path: Path, expected: bytes) -> bool:
    """Its checksum is the name of an empty file beside it. Only a well-known model's contents are expected."""
    is_intact = bool(found := checksum(path)) and path.with_name(found).exists()
    return is_intact and (not expected or path.read_bytes() == expected)


def _keep(config: bytes, path: Path) -> Path:
    if not path.is_file():
        discard(path)
    if not path.parent.is_dir():
        discard(path.parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(config)
    path.with_name(checksum(path)).touch()
    return path


def _download(name: str) -> bytes:
    from huggingface_hub import errors  # slow to import

    try:
        return _through_any_cache(name)
    except errors.GatedRepoError:
        raise InputError(f"{name} is gated. Log in with `hf auth login`, or give its config.json as a file.") from None
    except (OSError, ValueError, errors.EntryNotFoundError, errors.HfHubHTTPError) as error:
        missing = isinstance(error, errors.HfHubHTTPError | ValueError)
        cause = "Hugging Face has no config.json under that name" if missing else "Hugging Face cannot be reached"
        if isinstance(answer := error.__cause__, errors.HfHubHTTPError):
            status = answer.response.status_code
            is_busy = status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR
            meaning = "try again later" if is_busy else "the name may be misspelt or private"
            cause = f"Hugging Face answered {status}, so {meaning}"
        raise InputError(f"Cannot fetch {name}: {cause}.") from error


def _through_any_cache(name: str) -> bytes:
    """Hugging Face's own cache works offline, but it too may be damaged, read-only or full."""
    from huggingface_hub import hf_hub_download

    try:
        json.loads(config := Path(hf_hub_download(name, "config.json")).read_bytes())
        return config
    except (json.JSONDecodeError, UnicodeDecodeError):
        pass
    except OSError as error:
        if error.errno is None:  # the Hub's answer, or the lack of one
            raise
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as empty:
        return Path(hf_hub_download(name, "config.json", cache_dir=empty)).read_bytes()
