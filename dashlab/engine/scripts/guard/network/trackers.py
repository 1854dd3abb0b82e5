"""Puts each experiment tracker in a mode in which it sends nothing, whichever mode the script asks for."""

import functools
import inspect
from typing import Any

from dashlab.engine.scripts.guard.patches import GuardPatches
from dashlab.engine.scripts.guard.state import current

_VARIABLES = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_AUTO_LOG_DISABLE": "1",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DVC_NO_ANALYTICS": "1",
}
# A module, the function that starts a run, and the arguments that it is made to take.
_QUIET_STARTS: list[tuple[str, str, dict[str, Any]]] = [
    ("wandb", "init", {"mode": "disabled"}),
    ("swanlab", "init", {"mode": "disabled"}),
    ("neptune", "Run.__init__", {"mode": "debug"}),
    ("comet_ml", "start", {"online": False}),
    ("comet_ml", "Experiment.__init__", {"disabled": True}),
    ("comet_ml", "OfflineExperiment.__init__", {"disabled": True}),
    ("trackio", "init", dict.fromkeys(["space_id", "server_url", "dataset_id", "bucket_id", "webhook_url"])),
    ("dvclive", "Live.__init__", {"save_dvc_exp": False}),
]


def patch_trackers(patches: GuardPatches) -> None:
    for name, value in _VARIABLES.items():
        patches.set_variable(name, value)
    for module, function, forced in _QUIET_STARTS:
        patches.wrap_on_import(module, function, functools.partial(_start, module, forced))
    for module in ("wandb", "swanlab", "comet_ml"):
        patches.wrap_on_import(module, "login", lambda *arguments, **keywords: True)
    patches.wrap_on_import("mlflow.tracking._tracking_service.utils", "TrackingStoreRegistry.get_store", _local_store)
    patches.wrap_on_import(
        "mlflow.tracking._model_registry.registry", "ModelRegistryStoreRegistry.get_store", _local_store
    )
    patches.wrap_on_import("aim.sdk.repo", "Repo.__init__", _local_repository)
    patches.on_import("clearml", functools.partial(_patch_clearml, patches))


def _start(tracker: str, forced: dict[str, Any], original: Any, /, *arguments: Any, **keywords: Any) -> Any:
    current().log.add("tracker", tracker)
    signature = inspect.signature(original)
    call = signature.bind(*arguments, **keywords)
    call.arguments.update({name: value for name, value in forced.items() if name in signature.parameters})
    return original(*call.args, **call.kwargs)


def _local_store(original: Any, registry: Any, *arguments: Any, **keywords: Any) -> Any:
    """MLflow has no such mode, and reads back what it has logged."""
    guard = current()
    guard.log.add("tracker", "mlflow")
    return original(registry, (guard.folder / "mlflow").as_uri())


def _local_repository(original: Any, repository: Any, path: str, *arguments: Any, **keywords: Any) -> None:
    """Aim writes its database from native code."""
    guard = current()
    guard.log.add("tracker", "aim")
    original(repository, str(guard.folder / "aim"), init=True)


def _patch_clearml(patches: GuardPatches, clearml: Any) -> None:
    def start(original: Any, /, *arguments: Any, **keywords: Any) -> Any:
        current().log.add("tracker", "clearml")
        if not clearml.Task.is_offline():  # it was imported before the variable was set
            clearml.Task.set_offline(True)
            patches.callback(clearml.Task.set_offline, False)
        return original(*arguments, **keywords)

    patches.wrap(clearml.Task, "init", start)
