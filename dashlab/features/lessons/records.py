"""Jobs that measure a few lines of a lesson's own code, so that the code shown is the code that ran."""

from dataclasses import dataclass
from typing import Literal

from dashlab.records.tasks import Result, Task
from dashlab.records.timings import Timing


@dataclass(frozen=True)
class Snippets(Task[Result]):
    """The code is run as it is, so it must never come from a visitor."""

    setup: str  # run once, with `torch` imported
    variants: dict[str, str]  # by name

    @property
    def code(self) -> str:
        return "\n\n".join([self.setup, *(f"# {name}\n{code}" for name, code in self.variants.items())])


@dataclass(frozen=True)
class SnippetMemory:
    """What a variant asked for on the CPU, beyond what the setup holds."""

    peak_requested_bytes: int
    allocations: int
    peak_reserved_bytes: int  # replayed through the caching allocator


Weights = dict[str, SnippetMemory]
Timings = dict[str, Timing]


@dataclass(frozen=True)
class WeighSnippets(Snippets[Weights]):
    """Returns a `SnippetMemory` for each variant, by name."""

    done_by = "dashlab.features.lessons.engine:weigh_snippets"


@dataclass(frozen=True)
class TimeSnippets(Snippets[Timings]):
    """Returns a `Timing` for each variant, by name."""

    done_by = "dashlab.features.lessons.engine:time_snippets"
    timed = True
    device: Literal["cpu", "cuda"] = "cpu"
