"""The jobs that a report needs beyond the run itself."""

from dataclasses import dataclass
from typing import Protocol

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.features.diagnosis.analysis.advice import advise
from dashlab.features.diagnosis.analysis.side_by_side import compare, usual_choices
from dashlab.features.diagnosis.records.advice import Advise, Compare, Comparison, Report
from dashlab.records.errors import DashlabError
from dashlab.records.specs import Open, Record, RunScript
from dashlab.records.tasks import Result, Task, no_progress


@dataclass(frozen=True)
class Replays:
    advice: Report | None
    comparison: Comparison | None
    warnings: list[str]  # why either is missing


class Finish(Protocol):
    """Runs a task to its end, as a command or a page does."""

    def __call__(self, spec: Task[Result]) -> Result: ...


def run_replays(analysed: AnalysedRun, source: Record | RunScript | Open, finish: Finish) -> Replays:
    """A replay that fails, say at the time limit, costs the report one section and not the rest."""
    choice, warnings = analysed.placement.choice, []

    def result(what: str, spec: Task[Result]) -> Result | None:
        try:
            return finish(spec)
        except DashlabError as error:
            warnings.append(f"The report has no {what}. {error}")
            return None

    advice = result("advice", Advise(source, choice))
    if not analysed.has_history:  # a replay would only pack the live tensors anew
        return Replays(advice, None, warnings)
    usual = Compare(source, usual_choices(choice), find_capacity=False)
    return Replays(advice, result("comparison of allocators", usual), warnings)


def replay_here(analysed: AnalysedRun) -> Replays:
    """The same replays in this process, for a run that no job has made."""
    run, choice = analysed.run, analysed.placement.choice
    comparison = compare(run, usual_choices(choice), False, no_progress) if analysed.has_history else None
    return Replays(advise(run, choice), comparison, [])
