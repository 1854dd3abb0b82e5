"""Counts a model's FLOPs and notes its matrix products, by watching a predicted step."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from dashlab.analysis.owners import users_first
from dashlab.engine.models.base import Model
from dashlab.engine.prediction.flops import countable_operators, flops_of
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.recording.locator import Locator
from dashlab.engine.recording.profiler import dtype_name
from dashlab.engine.running.stepper import Stepper, one_micro_batch, open_model
from dashlab.features.padding.records.alignment import ListProducts, Product, Products
from dashlab.features.padding.records.studies import CountFlops, FlopCost
from dashlab.records.errors import InputError, NeedsValuesError
from dashlab.records.shapes import format_shape
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Shape

aten = torch.ops.aten
_PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm}
_PROBED_BATCH = 2  # batch normalisation cannot train on one


class _Work(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.flops = 0
        self.calls: Counter[tuple[Any, ...]] = Counter()
        self.product_flops: Counter[tuple[Any, ...]] = Counter()
        self.modules: dict[tuple[Any, ...], str] = {}
        self.locator: Locator | None = None

    def note_module(self, module: nn.Module, _: object) -> None:
        self.locator = self.locator or Locator(module)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if flops := flops_of(func, args, kwargs or {}, result):
            self.flops += flops
            if func.overloadpacket in _PRODUCTS and self.locator:
                *_, left, right = (arg for arg in args if isinstance(arg, Tensor))
                self._note_product(func, left, right, flops, self.locator)
        return result

    def _note_product(self, func: Any, left: Tensor, right: Tensor, flops: int, locator: Locator) -> None:
        site = locator.here()
        lies_along = {"m" if _is_transposed(left) else "k", "k" if _is_transposed(right) else "n", "n"}
        place = users_first(site.stack)[0][:2] if site.stack else ("", 0)
        sizes = (*left.shape[-2:], right.shape[-1])
        key = (func.overloadpacket.__name__, *sizes, dtype_name(left.dtype), tuple(sorted(lies_along)), *place)
        self.calls[key] += 1
        self.product_flops[key] += flops
        self.modules.setdefault(key, site.module)


def _is_transposed(matrix: Tensor) -> bool:
    return matrix.stride(-2) == 1 != matrix.stride(-1)


class _Watcher:
    """A model that cannot be predicted is run for real, unless only a prediction was asked for."""

    def __init__(self, model: Model, spec: Record) -> None:
        spec = one_micro_batch(spec)
        self._model, self._spec = model, spec
        self.predictor = Predictor(model, replace(spec, compile="off")) if model.predictable or spec.predict else None

    @cached_property
    def _stepper(self) -> Stepper:
        return Stepper(self._model, self._spec).place()

    def __call__(self, shape: Shape) -> _Work:
        if predictor := self.predictor:
            try:
                with countable_operators():
                    return _watched(lambda: predictor.predict([shape]))
            except NeedsValuesError:
                if self._spec.predict:
                    raise
                self.predictor = None
        self._model.check_ranges(shape)
        stepper = self._stepper
        with self._model.blamed(f"at {format_shape(shape)}"):
            return _watched(lambda: stepper.step(stepper.inputs(shape)))


def _watched(step: Callable[[], object]) -> _Work:
    work = _Work()
    with nn.modules.module.register_module_forward_pre_hook(work.note_module), work:
        step()
    return work


def fit_cost(spec: CountFlops, progress: ReportProgress) -> FlopCost:
    given = dict.fromkeys(spec.lengths, "1") | ({spec.batch: str(_PROBED_BATCH)} if spec.batch else {})
    stream = replace(spec.run.stream, dimensions=spec.run.stream.dimensions | given)
    model, (shape, *_) = open_model(replace(spec.run, stream=stream))
    watch, counted, failure = _Watcher(model, spec.run), {}, None
    for index, size in enumerate(sizes := _probed_sizes(model, spec.lengths[0])):
        progress(index / len(sizes), f"Counting FLOPs at {spec.lengths[0]}={size}")
        try:
            counted[size] = watch(shape | dict.fromkeys(spec.lengths, size)).flops / shape.get(spec.batch or "", 1)
        except InputError as error:
            failure = error
    if failure and len(counted) < 3:
        raise failure
    if not all(counted.values()):
        return FlopCost(0, 0, 0, predictable=bool(watch.predictor))
    elements = np.array(list(counted), float) ** len(spec.lengths)
    terms, misfit = _fit_quadratic(elements, np.array(list(counted.values())))
    return FlopCost(
        constant=terms[0],
        linear=terms[1],
        quadratic=terms[2],
        counted_at=list(counted),
        misfit=misfit,
        predictable=bool(watch.predictor),
    )


def _probed_sizes(model: Model, name: str) -> list[int]:
    """Multiples of 32 around the model's own default, which suit strides and patches, unless its range is narrower."""
    low, high = model.ranges.get(name, (1, None))
    unit = max(32, (model.dimensions[name] or 0) // 64 * 32)
    sizes = [max(0, low - 1) // unit * unit + unit * step for step in (1, 2, 3, 4)]
    return sizes if high is None or sizes[-1] <= high else sorted({high - (high - low) * i // 4 for i in range(4)})


def _fit_quadratic(elements: Any, flops: Any) -> tuple[list[float], float]:
    """Least relative squares, with no negative term, and with the fewest terms that fit as well."""
    fits = []
    for powers in (powers for count in (1, 2, 3) for powers in itertools.combinations((1, 0, 2), count)):
        basis = (elements[:, None] / elements.max()) ** np.array(powers) / (flops[:, None] / flops.max())
        weights = np.linalg.lstsq(basis, np.ones(len(flops)), rcond=None)[0]
        if (weights >= 0).all():
            terms = {power: w * flops.max() / elements.max() ** power for power, w in zip(powers, weights, strict=True)}
            misfit = round(float(np.abs(basis @ weights - 1).max()), 9)
            fits.append(([float(terms.get(power, 0)) for power in range(3)], misfit))
    return min(fits, key=lambda fit: fit[1])


def list_products(spec: ListProducts, progress: ReportProgress) -> Products:
    model, (shape, *_) = open_model(spec.run)
    progress(0, f"Tracing {format_shape(shape)}")
    work = _Watcher(model, spec.run)(shape)
    products = []
    for key, flops in work.product_flops.most_common():
        op, m, k, n, dtype, along, file, line = key
        products.append(
            Product(
                op=op,
                m=m,
                k=k,
                n=n,
                dtype=dtype,
                contiguous=list(along),
                calls=work.calls[key],
                flops=flops,
                module=work.modules[key],
                file=file,
                line=line,
            )
        )
    return Products(shape, products)
