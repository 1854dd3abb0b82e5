"""What a lesson is made of. Its texts are Markdown."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal, NamedTuple

import plotly.graph_objects as go

from dashlab.records.errors import InputError
from dashlab.records.run import Run
from dashlab.records.specs import Record, Replay
from dashlab.records.tasks import Task

Verdict = Literal["True", "False", "It depends", "Undecided"]
ControlValues = dict[str, Any]  # the controls' values, by name


@dataclass(frozen=True)
class Control:
    """It has few options, so that every combination can be computed ahead."""

    name: str  # of the parameter that receives its value
    label: str
    options: list[Any]
    default: Any = None  # None for the first option
    show: Callable[[Any], str] = str

    @property
    def start(self) -> Any:
        return self.options[0] if self.default is None else self.default

    def parse(self, text: str) -> Any:
        for option in self.options:
            if self.show(option) == text:
                return option
        raise InputError("This setting does not take that value.")


class Evidence(NamedTuple):
    """One piece of evidence."""

    text: str
    holds: bool | None = None  # whether the claim held; None for what is only there to compare with


class PageLink(NamedTuple):
    page: str
    label: str
    spec: Record | Replay | None = None
    state: Mapping[str, object] | None = None
    view: str = ""


@dataclass(frozen=True)
class Conclusion:
    sentence: str  # on the case that is pictured
    cases: list[Evidence]
    charts: dict[str, go.Figure]  # by what each shows
    provenance: list[str]
    code: str
    link: PageLink
    unmeasured: str = ""  # what this machine could not measure
    run: Run | None = None  # one that no link can reproduce, to save

    @property
    def tests(self) -> list[bool]:
        return [case.holds for case in self.cases if case.holds is not None]

    @property
    def verdict(self) -> Verdict:
        if not self.tests:
            return "Undecided"
        return "True" if all(self.tests) else "It depends" if any(self.tests) else "False"

    @property
    def reason(self) -> str:
        """How the cases add up to the verdict."""
        held, tests = sum(self.tests), len(self.tests)
        if not tests:
            return "Nothing has tested the claim yet."
        if 0 < held < tests:
            return f"The claim holds in {held} of {tests} cases."
        where = {1: "", 2: " in both cases"}.get(tests, f" in all {tests} cases")
        return f"The claim {'holds' if held else 'fails'}{where}."


def _no_jobs(**settings: Any) -> list[Task[Any]]:
    return []


@dataclass(frozen=True, eq=False)
class Lesson:
    """`jobs` is called with the settings. `conclude` is called with those jobs' results and the settings."""

    slug: str
    title: str
    claim: str
    setup: str  # what the experiment does. It is read before the guess, so it must not give the answer away
    why: str  # the mechanism, never the outcome
    conclude: Callable[..., Conclusion]
    controls: list[Control] = field(default_factory=list)
    jobs: Callable[..., Iterable[Task[Any]]] = _no_jobs
    by_hand: bool = False  # its one setting is `moves`: the reader's requests to the allocator
    uses_gpu: bool = False  # it has a further setting, `cuda`: whether there is one
    needs: str = ""  # an optional package, without which its jobs fail

    @property
    def defaults(self) -> ControlValues:
        return {control.name: control.start for control in self.controls}

    def every_setting(self) -> list[ControlValues]:
        choices = product(*(control.options for control in self.controls))
        return [dict(zip(self.defaults, values, strict=True)) for values in choices]
