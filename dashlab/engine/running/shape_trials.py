"""Tries a model at the ends and the middle of its shapes: for real where that is quick and fits this machine."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, NoReturn

from torch import nn

from dashlab.engine.models.base import Model
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.recipes.stated_quantization import stated_packing
from dashlab.engine.recording.resident import resident_bytes
from dashlab.engine.running.stepper import Stepper
from dashlab.records import limits
from dashlab.records.errors import InputError, NeedsValuesError
from dashlab.records.messages import Message
from dashlab.records.models.info import Bounds
from dashlab.records.models.trials import Trial, Which
from dashlab.records.shapes import format_shape, varying_dimensions
from dashlab.records.sizes import GIB, format_size
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Shape

_MOST_WEIGHT_BYTES = GIB  # filling more with random numbers would take most of the time allowed
_MOST_SECONDS = 15  # for all the predictions, and again for all the real runs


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


class _OutOfTime(BaseException):
    """Not an `Exception`, which would be blamed on the model, or caught by it."""


class _Forecast(NamedTuple):
    peak_bytes: int  # as far as the prediction got
    error: InputError | None = None
    unknown_because: str = ""  # why it tells neither that the shape runs nor that it fails


class Trials:
    def __init__(self, model: Model, spec: Record) -> None:
        self._model, self._spec = model, spec
        self._forecasts: dict[str, _Forecast] = {}

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self._model, replace(self._spec, compile="off"))

    @cached_property
    def real_stepper(self) -> Stepper:
        return Stepper(self._model, self._spec).place()

    def runs(self, shape: Shape) -> bool:
        """In prediction. Of a shape that cannot be predicted, neither this nor `fails` is true."""
        forecast = self._forecast(shape)
        return not (forecast.error or forecast.unknown_because)

    def fails(self, shape: Shape) -> bool:
        return self._forecast(shape).error is not None

    def why_too_large(self, shape: Shape) -> str:
        """Empty if it fits this machine with a wide margin, as the CPU's kernels borrow memory of their own."""
        needed = self._forecast(shape).peak_bytes
        if 2 * needed < limits.JOB_MEMORY_BYTES.value - resident_bytes():
            return ""
        return f"Its tensors need at least {format_size(needed)}, which is too much for this machine."

    def why_slow_to_build(self) -> str:
        """Empty if it is not, or if that cannot be known without building it."""
        if stated_packing(self._model):
            return "Its quantized weights can only be predicted."
        with suppress(InputError):
            weights = [weight for weight in self.predictor.module.parameters() if not nn.parameter.is_lazy(weight)]
            if (size := sum(weight.nbytes for weight in weights)) > _MOST_WEIGHT_BYTES:
                most = format_size(_MOST_WEIGHT_BYTES)
                return f"Its weights take {format_size(size)}, and real trials are for models of up to {most}."
        return ""

    def try_each(self, shapes: dict[Which, Shape], progress: ReportProgress) -> list[Trial]:
        slow_to_build, deadline = self.why_slow_to_build(), time.monotonic() + _MOST_SECONDS
        for index, (which, shape) in enumerate(shapes.items()):
            progress(index / len(shapes) / 2, f"Predicting the {which} shape, {format_shape(shape)}")
            self._forecast(shape, deadline)
        reasons = {which: slow_to_build or self.why_too_large(shape) for which, shape in shapes.items()}

        measured: dict[Which, Trial] = {}
        with suppress(_OutOfTime), _time_limit():
            for index, (which, shape) in enumerate(shapes.items()):
                if not reasons[which]:
                    progress(0.5 + index / len(shapes) / 2, f"Running the {which} shape, {format_shape(shape)}")
                    error = self._error_at(shape)
                    measured[which] = Trial(which, shape, f"measured on {self._spec.device.upper()}", error)
        too_slow = f"The {_MOST_SECONDS} seconds for real trials ran out."
        return [
            measured.get(which) or self._not_run(which, shape, reasons[which] or too_slow)
            for which, shape in shapes.items()
        ]

    def _not_run(self, which: Which, shape: Shape, reason: str) -> Trial:
        forecast = self._forecast(shape)
        if forecast.unknown_because:
            return Trial(which, shape, "skipped", None, f"{reason} {forecast.unknown_because}")
        return Trial(which, shape, "predicted", Message(forecast.error.parts) if forecast.error else None, reason)

    def _forecast(self, shape: Shape, deadline: float = math.inf) -> _Forecast:
        if (key := format_shape(shape)) not in self._forecasts:
            self._forecasts[key] = self._predict(shape, deadline)
        return self._forecasts[key]

    def _predict(self, shape: Shape, deadline: float) -> _Forecast:
        peak_bytes = 0

        def watch(live_bytes: int) -> None:
            nonlocal peak_bytes
            peak_bytes = max(peak_bytes, live_bytes)
            if time.monotonic() > deadline:
                raise _OutOfTime

        try:
            self.predictor.predict([shape], watch=watch)
        except _OutOfTime:
            return _Forecast(peak_bytes, unknown_because=f"The {_MOST_SECONDS} seconds for predictions ran out.")
        except NeedsValuesError:
            return _Forecast(peak_bytes, unknown_because="It cannot be predicted.")
        except InputError as error:
            return _Forecast(peak_bytes, InputError(*error.parts))  # without the traceback, which holds its tensors
        return _Forecast(peak_bytes)

    def _error_at(self, shape: Shape) -> Message | None:
        stepper = self.real_stepper
        try:
            self._model.check_ranges(shape)
            with self._model.blamed(f"at {format_shape(shape)}"):
                stepper.step(stepper.inputs(shape))
        except InputError as error:
            return Message(error.parts)
        return None


@contextmanager
def _time_limit() -> Iterator[None]:
    """Ends the block between two of torch's operators. Without timers, as on Windows, only the job's limit applies."""

    def interrupt(*_: object) -> NoReturn:
        raise _OutOfTime

    if not hasattr(signal, "setitimer"):
        yield
        return
    handler = signal.signal(signal.SIGALRM, interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, _MOST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
