"""Tries a model at the ends and the middle of its shapes: for real where they fit this machine."""

from functools import cached_property

from dashlab.analysis.usage import floor_bytes
from dashlab.engine.models.base import Model
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.recording.resident import resident_bytes
from dashlab.engine.running.stepper import Stepper
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.messages import Message
from dashlab.records.models.info import Bounds
from dashlab.records.models.trials import Trial, Which
from dashlab.records.shapes import format_shape, varying_dimensions
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Shape


def shapes_to_try(shapes: list[Shape], ranges: dict[str, Bounds]) -> dict[Which, Shape]:
    """Across the stream if it varies. Otherwise from each dimension's lower bound to twice its size."""
    low = {name: min(shape[name] for shape in shapes) for name in shapes[0]}
    high = {name: max(shape[name] for shape in shapes) for name in shapes[0]}
    middle = {name: (low[name] + high[name]) // 2 for name in low}
    if not varying_dimensions(shapes):
        for name, size in middle.items():
            low[name], most = ranges.get(name, (1, None))
            high[name] = max(size, most if most and most <= 8 * size else 2 * size)
    odd = {name: size | 1 if size < high[name] else max(low[name], (size - 1) | 1) for name, size in middle.items()}
    return {"smallest": low, "middle": middle, "odd": odd, "largest": high}


class Trials:
    def __init__(self, model: Model, spec: Record, progress: ReportProgress) -> None:
        self._model, self._spec, self._progress = model, spec, progress
        self._predictions: dict[str, int | InputError] = {}

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._model, self._spec)

    @cached_property
    def _stepper(self) -> Stepper:
        return Stepper(self._model, self._spec).place()

    def _predict(self, shape: Shape) -> int | InputError:
        """The bytes that a step needs, or why it failed."""
        if (key := format_shape(shape)) not in self._predictions:
            try:
                self._predictions[key] = floor_bytes(self._predictor.predict([shape]).trace)
            except InputError as error:
                self._predictions[key] = error
        return self._predictions[key]

    def runs(self, shape: Shape) -> bool:
        return isinstance(self._predict(shape), int)

    def _fits_here(self, shape: Shape) -> bool:
        """With a wide margin, as the CPU's kernels borrow memory of their own. What cannot be predicted is tried."""
        known = [size for size in self._predictions.values() if isinstance(size, int)]
        needed = size if isinstance(size := self._predict(shape), int) else min(known, default=0)
        return 2 * needed < limits.JOB_MEMORY_BYTES.value - resident_bytes()

    def real_stepper(self, shape: Shape, otherwise: InputError) -> Stepper:
        if not self._fits_here(shape):
            raise otherwise
        return self._stepper

    def try_ends(self, shapes: list[Shape], ranges: dict[str, Bounds]) -> list[Trial]:
        trials = []
        for index, (which, shape) in enumerate(shapes_to_try(shapes, ranges).items()):
            self._progress(0.4 + 0.15 * index, f"Trying the {which} shape, {format_shape(shape)}")
            if self._fits_here(shape):
                trials.append(Trial(which, shape, f"measured on {self._spec.device.upper()}", self._error_at(shape)))
            else:
                needed = self._predict(shape)
                error = Message(needed.parts) if isinstance(needed, InputError) else None
                trials.append(Trial(which, shape, "predicted", error))
        return trials

    def _error_at(self, shape: Shape) -> Message | None:
        stepper = self._stepper
        try:
            self._model.check_ranges(shape)
            with self._model.blamed(f"at {format_shape(shape)}"):
                stepper.step(stepper.inputs(shape))
        except InputError as error:
            return Message(error.parts)
        return None
