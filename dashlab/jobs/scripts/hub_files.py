"""Gives a sandboxed script the config and tokenizer of each Hugging Face model that it names.

The sandbox has no network. Its worker writes the model's name in the job's folder, and the server fetches the small
files into a Hugging Face cache that the sandbox can only read. Weights and code are never fetched.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dashlab.formats.atomic import replacing
from dashlab.jobs.folder import JobFolder
from dashlab.jobs.hub import hub_name
from dashlab.records.sizes import MIB, format_size

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_MOST_MODELS = 8  # for one job
_MOST_BYTES = 64 * MIB  # of one model's files
_POLL_SECONDS = 0.05


@contextlib.contextmanager
def answering_requests(job: JobFolder) -> Iterator[Path]:
    """For the server, while the job runs. Gives the folder that the sandbox is to be shown."""
    hub, ended = JobFolder.new().path, threading.Event()
    threading.Thread(target=_answer_until, args=(ended, job, hub), daemon=True).start()
    try:
        yield hub
    finally:
        ended.set()


def _answer_until(ended: threading.Event, job: JobFolder, hub: Path) -> None:
    answered: set[str] = set()
    try:
        while not ended.wait(_POLL_SECONDS) and len(answered) < _MOST_MODELS:
            if (name := job.read("wanted_model", str)) and name not in answered:
                answered.add(name)
                refusal = _fetch(name, hub)
                with replacing(_answer_file(hub, name)) as file:
                    file.write(refusal.encode())
        ended.wait()
    finally:
        shutil.rmtree(hub, ignore_errors=True)


def _answer_file(hub: Path, name: str) -> Path:
    return hub / f"answer-{hashlib.sha256(name.encode()).hexdigest()}"


def _fetch(name: str, hub: Path) -> str:
    """Returns why it could not, or nothing. The host's own login is not used, so only public models are reached."""
    from huggingface_hub import errors, snapshot_download, utils  # slow to import

    if hub_name(name) != name:
        return f"{name[:80]!r} is neither a folder nor the name of a Hugging Face model."
    chosen: dict[str, Any] = {"allow_patterns": _SMALL_FILES, "ignore_patterns": ["*/*/*"], "token": False}
    instead = "Put its config.json and tokenizer in a folder of your zip, and give the script that folder."
    utils.disable_progress_bars()  # they would fill the host's terminal
    try:
        files = snapshot_download(name, cache_dir=hub, dry_run=True, **chosen)
        if (size := sum(file.file_size or 0 for file in files)) > _MOST_BYTES:
            return f"The files of {name} come to {format_size(size)} without its weights, which is too much. {instead}"
        snapshot_download(name, cache_dir=hub, **chosen)
    except errors.GatedRepoError:
        return f"{name} is gated, and a shared server fetches only public models. {instead}"
    except Exception:  # the script waits for an answer, whatever went wrong
        return f"The server cannot fetch {name}: there is no such public model, or no network. {instead}"
    return ""


def ask_server_for_models(job: JobFolder, hub: Path) -> None:
    """For the sandboxed worker, before any library has imported Hugging Face's download functions."""
    os.environ |= {"HF_HUB_CACHE": str(hub), "HF_HUB_OFFLINE": "1"}
    import huggingface_hub

    def asking_first(download: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(download)
        def ask_and_download(repo_id: str, *arguments: Any, **options: Any) -> Any:
            if options.get("repo_type") in (None, "model"):
                _ask(job, hub, str(repo_id))
            return download(repo_id, *arguments, **options | {"cache_dir": hub})  # whichever the script names

        return ask_and_download

    for function in ("hf_hub_download", "snapshot_download", "try_to_load_from_cache"):
        setattr(huggingface_hub, function, asking_first(getattr(huggingface_hub, function)))


def _ask(job: JobFolder, hub: Path, name: str) -> None:
    """Raises ValueError, since transformers passes on the words of no other error."""
    if not (answer := _answer_file(hub, name)).exists():
        if len(list(hub.glob("answer-*"))) >= _MOST_MODELS:
            raise ValueError(f"A shared server fetches at most {_MOST_MODELS} Hugging Face models for one script.")
        job.write("wanted_model", name)
        while not answer.exists():
            time.sleep(_POLL_SECONDS)
    if refusal := answer.read_text():
        raise ValueError(refusal)
