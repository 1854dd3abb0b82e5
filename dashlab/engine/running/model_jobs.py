"""The jobs that describe a model, that run or predict it, and that find its law."""

from dashlab.analysis.opening.kv_cache import with_kv_cache
from dashlab.engine.formulas.spans import law_across
from dashlab.engine.formulas.steadiness import NoLawError
from dashlab.engine.formulas.tracing import StepTracer
from dashlab.engine.prediction.preflight import check_fits_here
from dashlab.engine.prediction.streams import StreamPredictor, why_no_law
from dashlab.engine.running.model_run import record_model
from dashlab.engine.running.stepper import load_seeded, open_stream
from dashlab.records.law import FoundLaw
from dashlab.records.models.info import ModelInfo
from dashlab.records.run import Run
from dashlab.records.specs import Describe, FindLaw, Record
from dashlab.records.tasks import ReportProgress


def describe_model(spec: Describe, progress: ReportProgress) -> ModelInfo:
    return load_seeded(Record(spec.model, options=spec.options, setup=spec.setup, generate=spec.generate)).describe()


def run_or_predict(spec: Record, progress: ReportProgress) -> Run:
    spec = spec.with_usual_steps()
    if not spec.predict:
        progress(0, "Checking that the model fits this machine")
        check_fits_here(spec)
        run = record_model(spec, progress)
        return with_kv_cache(run) if spec.generate else run
    return predictor_for(spec, progress).predict(spec.stream, spec.placed_under, progress)


def predictor_for(spec: Record, progress: ReportProgress) -> StreamPredictor:
    model, _ = open_stream(spec)
    progress(0, "Building the model, without its weights")
    return StreamPredictor(model, spec)


def find_law(task: FindLaw, progress: ReportProgress) -> FoundLaw:
    if reason := why_no_law(task.run):
        return FoundLaw(None, reason)
    model, stream = open_stream(task.run)
    model.complete_dimensions(dict.fromkeys(task.spans, "") | stream.dimensions)  # refuses a name that it lacks
    progress(0, "Building the model, without its weights")
    try:
        return FoundLaw(law_across(StepTracer(model, task.run), task.run, task.spans, stream.columns(), progress))
    except NoLawError as error:
        return FoundLaw(None, str(error))
