"""What a worker calls for a `RunScript`."""

import atexit
import gc
import importlib
import weakref

from dashlab.engine.scripts.interpreter import enter_surroundings
from dashlab.records.run import Run
from dashlab.records.specs import RunScript
from dashlab.records.tasks import ReportProgress


def run_script(spec: RunScript, progress: ReportProgress) -> Run:
    enter_surroundings(spec)
    progress(0, "Loading libraries")
    # Only now, since torch reads some of the environment when it is imported.
    importlib.import_module("torch._dynamo")
    _skip_torchs_exit()
    gc.freeze()  # torch's own objects need not be searched for models
    progress(0, f"Starting {spec.name}")
    if spec.predict:
        from dashlab.engine.scripts.predicted import predict_script

        return predict_script(spec, progress)
    from dashlab.engine.scripts.real import record_script

    return record_script(spec, progress)


def _skip_torchs_exit() -> None:
    """The script's exit handlers are run. With them, torch would take longer to tidy up than a small script runs."""
    from torch._dynamo.utils import dump_compile_times
    from torch.library import Library

    atexit.unregister(dump_compile_times)
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        if (held := finalizer.peek()) and type(held[0]) is Library:
            finalizer.atexit = False
