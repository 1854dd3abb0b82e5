"""The job that tries a model at telling shapes. It is apart from the formulas, which need not wait for it."""

from dashlab.engine.running.shape_trials import Trials, shapes_to_try
from dashlab.engine.running.stepper import one_micro_batch, open_model
from dashlab.features.sizing.records import TryShapes
from dashlab.records.models.trials import Trial
from dashlab.records.tasks import ReportProgress


def try_shapes(spec: TryShapes, progress: ReportProgress) -> list[Trial]:
    model, shapes = open_model(spec.run, shapes_only=True)
    return Trials(model, one_micro_batch(spec.run)).try_each(shapes_to_try(shapes, spec.ranges), progress)
