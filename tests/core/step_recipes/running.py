"""Training runs in this process."""

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from dashlab.records.tasks import no_progress


def training(model, shape=None, steps=None, **options):
    stream = ShapeStream({name: str(size) for name, size in (shape or {}).items()}, steps=steps)
    return Record(str(model), stream, **{"train": True, "predict": True, "target": "a100-80gb"} | options)


def predicted(*args, **options):
    return AnalysedRun(run_or_predict(training(*args, **options), no_progress))


def gradients(model, shape=None, **options):
    """Of one real step on the CPU, by name, and the step's output."""
    spec = training(model, shape, predict=False, target="", **options)
    loaded, (first, *_) = open_model(spec)
    stepper, found = Stepper(loaded, spec).place(), {}
    stepper.optimizer.register_step_pre_hook(
        lambda *_: found.update({name: w.grad for name, w in stepper.module.named_parameters() if w.grad is not None})
    )
    output = stepper.step(stepper.inputs(first))
    return found, output


def model_file(folder, code):
    path = folder / "model.py"
    path.write_text(f"import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n{code}")
    return path
