"""Does each kind of job that needs torch. Imports wait until they are needed, as some take seconds."""

from dashlab.engine.models.load import load_model
from dashlab.engine.stepper import Progress, open_model
from dashlab.records.specs import Describe, Fit, InferShapes, MapFit, Record, Spec


def do_with_torch(spec: Spec, progress: Progress) -> object:
    progress(0, "Loading the model")
    match spec:
        case Describe():
            return load_model(spec.model, spec.setup, {}).describe()
        case Record(predict=True):
            from dashlab.engine.prediction.predictor import Predictor

            model, shapes = open_model(spec)
            progress(0, "Building the model, without its weights")
            return Predictor(model, spec).predict(shapes, progress)
        case Record():
            from dashlab.engine.model_run import record_model
            from dashlab.engine.prediction.preflight import check_fits_here

            progress(0, "Checking that the model fits this machine")
            check_fits_here(spec)
            return record_model(spec, progress)
        case InferShapes():
            from dashlab.engine.shape_inference import infer_shapes

            return infer_shapes(spec, progress)
        case Fit() | MapFit():
            from dashlab.engine.prediction.fit import find_largest, map_fit

            return find_largest(spec, progress) if isinstance(spec, Fit) else map_fit(spec, progress)
    raise TypeError(spec)
