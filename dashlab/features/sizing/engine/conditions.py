"""What a symbolic trace assumed about its sizes, without what torch asks only to choose strides and kernels."""

import re
from contextlib import ExitStack, suppress
from typing import Any, Self
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_map_only

from dashlab.engine.running.weightless import CudaIsCpu
from dashlab.features.sizing.engine.formula_printer import format_size_formula
from dashlab.records.errors import InputError
from dashlab.records.models.formulas import evaluate, names_in

_INCIDENTAL = re.compile(r"!= [01]\b|\d{5}| or ")
_CONVOLUTIONS = {getattr(torch, f"conv{kind}{rank}d") for kind in ("", "_transpose") for rank in (1, 2, 3)}
_LARGE_SIZE = 2**20
_attention = torch.nn.functional.scaled_dot_product_attention


class ConditionWatcher(CudaIsCpu):
    def __init__(self, environment: ShapeEnv, root: nn.Module) -> None:
        super().__init__()
        self._environment, self._root = environment, root
        self._asked_by_torch: set[int] = set()
        self._patches = ExitStack()

    def __enter__(self) -> Self:
        self._patches.enter_context(patch.object(torch.nn.functional, "scaled_dot_product_attention", _any_attention))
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
        if func in _CONVOLUTIONS:
            result = _convolve_on_meta(func, args, kwargs or {})
        elif getattr(func, "__name__", "") == "max_pool1d":  # which would fix the length, unlike this twin
            options = {name: value for name, value in (kwargs or {}).items() if name != "return_indices"}
            result = torch.nn.functional.max_pool1d_with_indices(*args, **options)[0]
        else:
            result = super().__torch_function__(func, types, args, kwargs)
        self._asked_by_torch.update(range(before, len(self._environment.guards)))
        return result

    def conditions(self, names: dict[Any, str]) -> list[str]:
        """Leaves out torch's own checks that a size is not too small, which the valid ranges cover."""
        large = dict.fromkeys(names, _LARGE_SIZE)
        kept = (
            format_size_formula(guard.expr, names)
            for index, guard in enumerate(self._environment.guards)
            if index not in self._asked_by_torch or guard.expr.is_Equality or not guard.expr.xreplace(large)
        )
        return with_multiples([text for text in dict.fromkeys(kept) if not _INCIDENTAL.search(text)])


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


def _convolve_on_meta(func: Any, args: Any, kwargs: Any) -> Tensor:
    """The CPU chooses its kernel by conditions such as `batch < 16`."""
    args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to("meta"), (args, kwargs))
    output = func(*args, **kwargs)
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else output.dtype
    return torch.empty(output.shape, dtype=dtype)
