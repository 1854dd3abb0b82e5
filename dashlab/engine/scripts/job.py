"""What a worker calls for a `RunScript`."""

import gc
import importlib

from dashlab.engine.scripts.interpreter import enter_surroundings
from dashlab.records.run import Run
from dashlab.records.specs import RunScript
from dashlab.records.tasks import ReportProgress


def run_script(spec: RunScript, progress: ReportProgress) -> Run:
    enter_surroundings(spec)
    progress(0, "Loading libraries")
    # Only now, since torch reads some of the environment when it is imported.
    importlib.import_module("torch._dynamo")
    gc.freeze()  # torch's own objects need not be searched for models
    progress(0, f"Starting {spec.name}")
    if spec.predict:
        from dashlab.engine.scripts.predicted import predict_script

        return predict_script(spec, progress)
    from dashlab.engine.scripts.real import record_script

    return record_script(spec, progress)
