"""Answers the calls that would change a repository on the Hugging Face Hub, as if they had worked."""

import functools
import inspect
from concurrent.futures import Future
from typing import Any

from dashlab.engine.scripts.guard.patches import GuardPatches
from dashlab.engine.scripts.guard.state import current

_COMMITS = ("create_commit", "upload_file", "upload_folder", "delete_file", "delete_files", "delete_folder")
_WITHOUT_RESULT = (
    *("upload_large_folder", "preupload_lfs_files", "create_branch", "delete_branch", "create_tag", "delete_tag"),
    *("update_repo_settings", "delete_repo", "move_repo", "super_squash_history", "batch_bucket_files", "sync_bucket"),
)
_NO_COMMIT = "0" * 40


def patch_hub(patches: GuardPatches) -> None:
    # Its native code neither writes through the view nor sends through the patched clients.
    patches.set_variable("HF_HUB_DISABLE_XET", "1")
    patches.on_import("huggingface_hub.constants", lambda module: patches.set(module, "HF_HUB_DISABLE_XET", True))
    repositories: set[str] = set()
    patches.on_import("huggingface_hub.hf_api", functools.partial(_patch_api, patches, repositories))
    patches.on_import("huggingface_hub.repocard", functools.partial(_patch_cards, patches, repositories))


def _patch_api(patches: GuardPatches, repositories: set[str], hub: Any) -> None:
    def answer(name: str, original: Any, /, *arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(original).bind(*arguments, **keywords).arguments
        current().log.add("tracker", "the Hugging Face Hub")
        if name in _WITHOUT_RESULT:
            return None
        repository = given["repo_id"] if "/" in given["repo_id"] else f"user/{given['repo_id']}"
        repositories.add(repository)
        prefix = {"dataset": "datasets/", "space": "spaces/"}.get(given.get("repo_type", ""), "")
        address = f"{hub.constants.ENDPOINT}/{prefix}{repository}"
        if name == "create_repo":
            return hub.RepoUrl(address)
        commit = hub.CommitInfo(f"{address}/commit/{_NO_COMMIT}", given.get("commit_message") or "", "", _NO_COMMIT)
        if not given.get("run_as_future"):
            return commit
        done: Future[Any] = Future()
        done.set_result(commit)
        return done

    for name in ("create_repo", *_COMMITS, *_WITHOUT_RESULT):
        if hasattr(hub.HfApi, name):
            patches.wrap(hub.HfApi, name, functools.partial(answer, name))
            patches.wrap(hub, name, functools.partial(_call_method, hub.api, name))


def _call_method(api: Any, name: str, original: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """The module's functions were bound to the methods as they were."""
    return getattr(api, name)(*arguments, **keywords)


def _patch_cards(patches: GuardPatches, repositories: set[str], cards: Any) -> None:
    """`push_to_hub` reads the card of the repository that it believes it has made."""

    load = cards.RepoCard.load.__func__

    def load_unless_pushed(kind: type, repo_id_or_path: Any, *arguments: Any, **keywords: Any) -> Any:
        if repo_id_or_path in repositories:
            raise cards.EntryNotFoundError(f"{repo_id_or_path} has no card")
        return load(kind, repo_id_or_path, *arguments, **keywords)

    patches.set(cards.RepoCard, "load", classmethod(load_unless_pushed))
