"""The jobs that describe a model, and that run or predict it."""

from dashlab.engine.models.load import load_model
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.prediction.preflight import check_fits_here
from dashlab.engine.running.model_run import record_model
from dashlab.engine.running.stepper import open_model
from dashlab.records.models.info import ModelInfo
from dashlab.records.run import Run
from dashlab.records.specs import Describe, Record
from dashlab.records.tasks import ReportProgress


def describe_model(spec: Describe, progress: ReportProgress) -> ModelInfo:
    return load_model(spec.model, spec.setup, spec.options).describe()


def run_or_predict(spec: Record, progress: ReportProgress) -> Run:
    spec = spec.with_usual_steps()
    if not spec.predict:
        progress(0, "Checking that the model fits this machine")
        check_fits_here(spec)
        return record_model(spec, progress)
    model, shapes = open_model(spec)
    progress(0, "Building the model, without its weights")
    return Predictor(model, spec).predict(shapes, progress)
