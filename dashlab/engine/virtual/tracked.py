"""Sizes that note on a tape all that Python does with them, so that no branch on a size goes unseen.

A tracked size is not an `int`, as C code would read one of those without asking. Whatever needs the plain number
*pins* it: the trace then holds only where it has that value.
"""

import math
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Operand = int | tuple[int | float]  # an earlier entry of the tape, or a constant
READ, OFFER, TEST = "read", "offer", "test"
_LARGEST = 2**62  # formulas are worked out in 64 bits


class SizeTape:
    """Two traces that take the same path have the same `entries`, and differ only in their `values`.

    An entry is `(READ,)`, `(OFFER, entry, is_a_pad)`, `(TEST, comparison, left, right, outcome)`, or an operation with
    its operands.
    """

    def __init__(self, most_entries: int = sys.maxsize) -> None:
        self.entries: list[tuple[Any, ...]] = []
        self.values: list[int | float] = []  # of each READ and OFFER
        self.is_listening = True  # off while dashlab itself looks at sizes
        self.has_used_old_sizes = False  # those of another tape, which the model must have kept
        self._most_entries = most_entries
        self._last_pins: tuple[object, int, int] = (None, 0, 0)  # a call, and the stretch of entries that it pinned

    def read(self, value: int) -> Any:
        """A size whose formula is still to be found, among the products of those that were offered."""
        self.values.append(value)
        return self.result((READ,), value)

    def result(self, entry: tuple[Any, ...], value: int | float) -> Any:
        self.entries.append(entry)
        if len(self.entries) > self._most_entries:
            raise TapeFullError
        return Tracked(value, len(self.entries) - 1, self)

    def pin_for(self, call: object, size: "Tracked") -> None:
        last_call, start, end = self._last_pins
        start = start if (last_call, end) == (call, len(self.entries)) else len(self.entries)
        size.pinned()
        self._last_pins = call, start, len(self.entries)

    def unpin_for(self, call: object) -> None:
        """torch asks for a size's value merely to choose an overload, before it hands the call to the size."""
        last_call, start, end = self._last_pins
        if (last_call, end) == (call, len(self.entries)):
            del self.entries[start:]
        self._last_pins = None, 0, 0


class TapeFullError(BaseException):
    """Not an `Exception`, which the traced code might catch."""


tape: SizeTape | None = None  # the one in use


@contextmanager
def using(new: SizeTape) -> Iterator[SizeTape]:
    global tape
    before, tape = tape, new
    try:
        yield new
    finally:
        tape = before


def listening() -> SizeTape | None:
    return tape if tape and tape.is_listening else None


def _arithmetic(name: str, function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Tracked", other: Any) -> Any:
        return combine(name, function, other, self) if is_reflected else combine(name, function, self, other)

    return method


def _comparison(name: str, function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Tracked", other: Any) -> Any:
        left, right = (other, self) if is_reflected else (self, other)
        if (operands := _operands(left, right)) is None:
            return NotImplemented if other is None or type(other) is str else _plainly(function, left, right)
        outcome = function(value_of(left), value_of(right))
        self.tape.entries.append((TEST, name, *operands, outcome))
        return outcome

    return method


def _unary(name: str, function: Callable[[Any], Any]) -> Callable[..., Any]:
    def method(self: "Tracked") -> Any:
        value = function(self.value)
        return self.tape.result((name, self.entry), value) if self.is_current() else value

    return method


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(self.pinned(), *args)


class Tracked:
    __slots__ = ("entry", "tape", "value")

    def __init__(self, value: Any, entry: int, on: SizeTape) -> None:
        self.value, self.entry, self.tape = value, entry, on

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def is_current(self) -> bool:
        if tape and self.tape is not tape:
            tape.has_used_old_sizes = True
        return self.tape is tape

    def pinned(self) -> Any:
        if self.is_current():
            self.tape.entries.append((TEST, "eq", self.entry, (self.value,), True))
        return self.value

    def offered(self, is_a_pad: bool = False) -> Any:
        """The value, for torch, which may make it a tensor's size."""
        if self.is_current():
            self.tape.entries.append((OFFER, self.entry, is_a_pad))
            self.tape.values.append(self.value)
        return self.value

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if tape:
            tape.unpin_for(_calling_place())
        if function is torch._C._nn.pad:
            args = (args[0], [size.offered(True) if type(size) is Tracked else size for size in args[1]], *args[2:])
        return function(*offered(args), **offered(kwargs or {}))

    def __index__(self) -> int:
        if self.is_current():
            self.tape.pin_for(_calling_place(), self)
        return operator.index(self.value)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Any:
        return self

    def __invert__(self) -> Any:
        return -1 - self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is int and 0 < exponent <= 8:
            return math.prod([self] * exponent)
        if type(exponent) is float and self > 0:
            return combine("pow", operator.pow, self, exponent)
        return _plainly(operator.pow, self, exponent)

    def __rpow__(self, base: Any) -> Any:
        if type(base) is int and base == 2 and type(self.value) is int and self >= 0:
            return 1 << self
        return _plainly(operator.pow, base, self)

    def __round__(self, digits: int | None = None) -> Any:
        return _unary("round", round)(self) if digits is None else round(self.pinned(), digits)

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)  # a look for an attribute that numbers lack pins nothing
        return getattr(self.pinned(), name)

    def __deepcopy__(self, memo: object = None) -> Any:
        return self

    def __reduce_ex__(self, protocol: object) -> Any:
        return type(self.value), (self.pinned(),)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return sys.modules["numpy"].array(self.pinned(), *args)

    __copy__ = __deepcopy__
    __add__, __radd__ = (_arithmetic("add", operator.add, flag) for flag in (False, True))
    __sub__, __rsub__ = (_arithmetic("sub", operator.sub, flag) for flag in (False, True))
    __mul__, __rmul__ = (_arithmetic("mul", operator.mul, flag) for flag in (False, True))
    __floordiv__, __rfloordiv__ = (_arithmetic("floordiv", operator.floordiv, flag) for flag in (False, True))
    __truediv__, __rtruediv__ = (_arithmetic("truediv", operator.truediv, flag) for flag in (False, True))
    __mod__, __rmod__ = (_arithmetic("mod", operator.mod, flag) for flag in (False, True))
    __lshift__, __rlshift__ = (_arithmetic("lshift", operator.lshift, flag) for flag in (False, True))
    __rshift__, __rrshift__ = (_arithmetic("rshift", operator.rshift, flag) for flag in (False, True))
    __and__, __rand__ = (_arithmetic("and", operator.and_, flag) for flag in (False, True))
    __or__, __ror__ = (_arithmetic("or", operator.or_, flag) for flag in (False, True))
    __xor__, __rxor__ = (_arithmetic("xor", operator.xor, flag) for flag in (False, True))
    __lt__, __gt__ = (_comparison("lt", operator.lt, flag) for flag in (False, True))
    __le__, __ge__ = (_comparison("le", operator.le, flag) for flag in (False, True))
    __eq__, __ne__ = _comparison("eq", operator.eq), _comparison("ne", operator.ne)
    __abs__, __trunc__ = _unary("abs", abs), _unary("trunc", math.trunc)
    __floor__, __ceil__ = _unary("floor", math.floor), _unary("ceil", math.ceil)
    bit_length, square_root = _unary("bit_length", int.bit_length), _unary("sqrt", math.sqrt)
    __int__, __float__, __hash__ = _pinning(int), _pinning(float), _pinning(hash)
    __repr__, __format__ = _pinning(repr), _pinning(format)


class TrackedShape(tuple[Any, ...]):
    """Stands in for `torch.Size`, which would pin its members."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return torch.Size

    def __getitem__(self, place: Any) -> Any:
        part = tuple.__getitem__(self, place)
        return TrackedShape(part) if type(place) is slice else part

    def __add__(self, other: Any) -> Any:
        return TrackedShape(tuple.__add__(self, other))

    def __radd__(self, other: Any) -> Any:
        return TrackedShape(tuple.__add__(other, self))

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"

    def numel(self) -> Any:
        return math.prod(self)


def value_of(number: Any) -> Any:
    return number.value if type(number) is Tracked else number


def combine(name: str, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """`name` is the operation's in a formula."""
    if (operands := _operands(left, right)) and abs(value := function(value_of(left), value_of(right))) < _LARGEST:
        return cast(SizeTape, tape).result((name, *operands), value)
    return _plainly(function, left, right)


def _operands(left: Any, right: Any) -> list[Operand] | None:
    operands: list[Operand] = []
    for number in (left, right):
        if (kind := type(number)) is Tracked and number.is_current():
            operands.append(number.entry)
        elif kind in (int, float, bool) and abs(number) < _LARGEST:
            operands.append((number + 0,))
        else:
            return None
    return operands


def _plainly(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if isinstance(left, Tensor) or isinstance(right, Tensor):
        return function(offered(left), offered(right))
    return function(*(number.pinned() if type(number) is Tracked else number for number in (left, right)))


def _calling_place() -> object:
    frame = sys._getframe(2)
    return id(frame), frame.f_lasti


def offered(value: Any) -> Any:
    """Arguments for torch, with plain numbers in place of tracked ones."""
    kind = type(value)
    if kind is Tracked:
        return value.offered()
    if kind is tuple or kind is list:
        return kind(map(offered, value))
    if kind is TrackedShape:
        return torch.Size(map(offered, value))
    if kind is dict:
        return {name: offered(part) for name, part in value.items()}
    return value


def untracked(function: Function) -> Function:
    """For dashlab's own functions that kernels' rules call. Such a function sees only plain numbers."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (current := listening()) is None:
            return function(*args, **kwargs)
        args, kwargs, current.is_listening = offered(args), offered(kwargs), False
        try:
            return function(*args, **kwargs)
        finally:
            current.is_listening = True

    return cast(Function, wrapper)


def cached_unless_tracked(function: Function) -> Function:
    """A cache would pin the sizes that it is asked about."""
    cached = lru_cache(maxsize=4096)(function)
    return cast(Function, wraps(function)(lambda *args: (function if listening() else cached)(*args)))
