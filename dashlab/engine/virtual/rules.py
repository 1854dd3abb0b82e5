"""Declares where CUDA does more than allocate an operator's results. Operators are named as `aten::add.Tensor`.

A rule follows the CUDA source with ordinary calls on device tensors, so that its temporaries live as long as they do
there. As in any kernel, trailing arguments that have their default values are left out of the call.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = Callable[..., Any]
AnyRule = TypeVar("AnyRule", bound=Rule)

KERNELS: dict[str, Rule] = {}
COMPOSITES: dict[str, Rule] = {}


def kernel(*names: str) -> Callable[[AnyRule], AnyRule]:
    """A kernel runs below autograd. Its first argument, `results`, allocates the results of any arguments."""
    return _adding_to(KERNELS, names)


def composite(*names: str) -> Callable[[AnyRule], AnyRule]:
    """A composite runs above autograd, in place of one that chooses its path by the device in C++."""
    return _adding_to(COMPOSITES, names)


def _adding_to(table: dict[str, Rule], names: tuple[str, ...]) -> Callable[[AnyRule], AnyRule]:
    def add(rule: AnyRule) -> AnyRule:
        table.update(dict.fromkeys(names, rule))
        return rule

    return add
