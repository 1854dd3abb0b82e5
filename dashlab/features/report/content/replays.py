"""The jobs that a report needs beyond the run itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from dashlab.analysis.explored import Explored
from dashlab.analysis.what_if import usual_choices
from dashlab.jobs.runner import Job
from dashlab.records.errors import DashlabError
from dashlab.records.outcomes import Comparison, Report
from dashlab.records.specs import Advise, Compare, Open, Record, Spec

T = TypeVar("T")


@dataclass(frozen=True)
class Replays:
    advice: Report | None
    comparison: Comparison | None
    warnings: list[str]  # why either is missing


def run_replays(explored: Explored, source: Record | Open, finish: Callable[[Spec], Job]) -> Replays:
    """A replay that fails, say at the time limit, costs the report one section and not the rest."""
    choice, warnings = explored.placement.choice, []

    def result(what: str, spec: Spec, kind: type[T]) -> T | None:
        try:
            return finish(spec).read(kind)
        except DashlabError as error:
            warnings.append(f"The report has no {what}. {error}")
            return None

    advice = result("advice", Advise(source, choice), Report)
    if not explored.has_history:  # a replay would only pack the live tensors anew
        return Replays(advice, None, warnings)
    usual = Compare(source, usual_choices(choice), find_capacity=False)
    return Replays(advice, result("comparison of allocators", usual, Comparison), warnings)
