"""What a symbolic trace assumed about its sizes, without what torch asks only to choose strides and kernels."""

import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, Self
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_map_only

from dashlab.engine.models.cuda_is_cpu import CudaIsCpu
from dashlab.features.sizing.engine.fake_tensors import masks_without_values
from dashlab.features.sizing.engine.formula_printer import format_size_formula
from dashlab.records.errors import InputError
from dashlab.records.models.formulas import evaluate, names_in
from dashlab.records.trace import Shape

_SIZE_OF_ONE = re.compile(r"!= [01]\b")  # which torch traces apart
_STRIDES_AND_INDEX_TYPES = re.compile(r" or |\d{10}")
_FIXED_SIZE = re.compile(r"[\w()]+ == [\d.]+")
_LARGE_SIZE = 2**20
_ANY_CONVOLUTION = torch._C._ConvBackend.Mkldnn  # type: ignore[attr-defined]
_attention = torch.nn.functional.scaled_dot_product_attention


class ConditionWatcher(CudaIsCpu):
    def __init__(self, environment: ShapeEnv, root: nn.Module) -> None:
        super().__init__()
        self._environment, self._root = environment, root
        self._asked_by_torch: set[int] = set()
        self._patches = ExitStack()

    def __enter__(self) -> Self:
        self._patches.enter_context(patch.object(torch.nn.functional, "scaled_dot_product_attention", _any_attention))
        # The CPU chooses a convolution's kernel by conditions such as `batch < 16`. Any kernel gives the same shape.
        self._patches.enter_context(patch.object(torch._C, "_select_conv_backend", lambda *_, **__: _ANY_CONVOLUTION))
        self._patches.enter_context(masks_without_values())
        scopes = (getattr(type(module).forward, "__globals__", {}) for module in self._root.modules())
        for scope in {id(scope): scope for scope in scopes if "len" not in scope}.values():
            scope["len"] = _symbolic_len
            self._patches.callback(scope.pop, "len")
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._patches.close()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = len(self._environment.guards)
        # This would fix the length, unlike its twin. An exported graph calls it as `max_pool1d.default`.
        if getattr(func, "__name__", "").partition(".")[0] == "max_pool1d":
            options = {name: value for name, value in (kwargs or {}).items() if name != "return_indices"}
            result = torch.nn.functional.max_pool1d_with_indices(*args, **options)[0]
        else:
            result = super().__torch_function__(func, types, args, kwargs)
        self._asked_by_torch.update(range(before, len(self._environment.guards)))
        return result

    def conditions(self, names: dict[Any, str], example: Shape, formulas_hold: Callable[[Shape], bool]) -> list[str]:
        """The model's own branches, and whatever else the formulas cannot do without.

        Leaves out torch's own checks that a size is not too small, which the valid ranges cover.
        """
        large = dict.fromkeys(names, _LARGE_SIZE)
        is_branch: dict[str, bool] = {}
        for index, guard in enumerate(self._environment.guards):
            text, by_torch = format_size_formula(guard.expr, names), index in self._asked_by_torch
            is_lower_bound = not guard.expr.is_Equality and guard.expr.xreplace(large)
            if _SIZE_OF_ONE.search(text) or (by_torch and (is_lower_bound or _STRIDES_AND_INDEX_TYPES.search(text))):
                continue
            # Whatever needs a plain number, such as `math.sqrt`, fixes a size without branching on it.
            is_branch[text] = is_branch.get(text) or not (by_torch or _FIXED_SIZE.fullmatch(text))
        return with_multiples(
            [text for text in is_branch if is_branch[text] or not all(map(formulas_hold, _breaking(text, example)))]
        )


def _breaking(condition: str, example: Shape) -> list[Shape]:
    """For each dimension, the nearest larger size that breaks the condition and one further on, if there are any."""
    numbers = [int(number) for number in re.findall(r"\d+", condition)]
    shapes = []
    for name in example.keys() & names_in(condition):
        sizes = {*range(example[name], example[name] + 256), *(n + 1 for n in numbers), *(2 * n for n in numbers)}
        larger = (example | {name: size} for size in sorted(sizes) if size > example[name])
        breaking = [shape for shape in larger if not _holds(condition, shape)]
        shapes += breaking[:1] + breaking[1:32][-1:]
    return shapes


def _holds(condition: str, shape: Shape) -> bool:
    try:
        return bool(evaluate(condition, shape))
    except InputError:
        return False


def with_multiples(conditions: list[str]) -> list[str]:
    """Halving and doubling leave equations such as `2*(height//8) == height//4`, which may all say one thing."""
    by_name: dict[str, list[str]] = {}
    for text in conditions:
        if len(names := set(names_in(text))) == 1 and "==" in text:
            by_name.setdefault(names.pop(), []).append(text)
    for name, texts in by_name.items():
        with suppress(InputError):
            sizes = [size for size in range(1, 1025) if all(evaluate(text, {name: size}) for text in texts)]
            if len(sizes) > 2 and sizes[0] > 1 and sizes == list(range(sizes[0], 1025, sizes[0])):
                conditions = [f"{name} % {sizes[0]} == 0" if text in texts else text for text in conditions]
    return list(dict.fromkeys(conditions))


def _symbolic_len(value: Any) -> Any:
    """Python's own must return a number, which would fix the dimension."""
    return value.shape[0] if isinstance(value, Tensor) and value.dim() else len(value)


def _any_attention(*args: Any, **kwargs: Any) -> Any:
    """torch's own refuses a symbolic truth value, as in `is_causal=seq > 1`."""
    args, kwargs = tree_map_only(torch.SymBool, bool, (args, kwargs))
    return _attention(*args, **kwargs)
