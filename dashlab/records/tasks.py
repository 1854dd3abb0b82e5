"""What every job is: a serialisable description of work, which knows its function and the type of its result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, get_args

Result = TypeVar("Result", covariant=True)
T = TypeVar("T")


class Progress(NamedTuple):
    fraction: float
    text: str
    so_far: str = ""  # of a task whose result comes in parts: what there is of it, as JSON


ReportProgress = Callable[[float, str], None]  # takes a fraction and a text


def no_progress(fraction: float, text: str) -> None:
    """For callers that nobody is watching."""


@dataclass(frozen=True)
class Task(Generic[Result]):
    """A worker calls the function that `done_by` names, with the task and a `ReportProgress`."""

    done_by: ClassVar[str]  # as "module:function", since only a worker may import an engine
    timed: ClassVar[bool] = False  # whether it measures time, which other jobs would disturb
    comes_in_parts: ClassVar[bool] = False  # if so, its function also takes one to call with the result so far

    @classmethod
    def result_type(cls) -> Any:
        """What stands in the brackets of the class's base, as in `class Fit(Study[LargestFit])`."""
        bases = (base for kind in cls.__mro__ for base in vars(kind).get("__orig_bases__", ()))
        return next(get_args(base)[0] for base in bases if get_args(base))

    def data_files(self) -> dict[str, str]:
        """Each data file that it reads, by path, with the user's name for it. A change to one outdates its result."""
        return {}

    def model_to_load(self) -> str | None:
        """The model whose code it runs, if it runs any."""
        return None

    def parts(self, kind: type[T]) -> Iterator[T]:
        """Every value of that kind in the task: itself, its fields, their fields, and so on."""
        return _values_in(self, kind)


def _values_in(value: object, kind: type[T]) -> Iterator[T]:
    if isinstance(value, kind):
        yield value
    elif is_dataclass(value):
        for part in fields(value):
            yield from _values_in(getattr(value, part.name), kind)
    elif isinstance(value, list) and value and is_dataclass(value[0]):
        for item in value:
            yield from _values_in(item, kind)
