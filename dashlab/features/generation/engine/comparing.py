"""Predicts one stream of requests with each kind of cache."""

from collections.abc import Iterator
from typing import NamedTuple

from dashlab.engine.prediction.streams import StreamPredictor
from dashlab.engine.running.stepper import open_stream
from dashlab.features.generation.analysis.jobs import flags_of, with_kind
from dashlab.features.generation.analysis.outcomes import outcome_of
from dashlab.features.generation.records import KINDS, CacheComparison, CacheKind, CompareCaches
from dashlab.records.errors import InputError
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress


class ReadyKind(NamedTuple):
    kind: CacheKind
    spec: Record
    predictor: StreamPredictor
    progress: ReportProgress  # within its share of the job


def each_kind(run: Record, progress: ReportProgress) -> Iterator[ReadyKind]:
    """Kinds that differ only in the allocator share a predictor, and so its traces."""
    predictors: dict[str, StreamPredictor] = {}
    for index, kind in enumerate(KINDS):
        spec = with_kind(run, kind)
        if kind.cache not in predictors:
            predictors = {kind.cache: StreamPredictor(open_stream(spec)[0], spec)}

        def report(done: float, text: str, index: int = index) -> None:
            progress((index + done) / len(KINDS), f"{KINDS[index].name.capitalize()}: {text}")

        yield ReadyKind(kind, spec, predictors[kind.cache], report)


def compare_caches(task: CompareCaches, progress: ReportProgress) -> CacheComparison:
    outcomes, warnings = [], list[str]()
    for kind, spec, predictor, report in each_kind(task.run.with_usual_steps(), progress):
        run = predictor.predict(spec.stream, spec.placed_under, report)
        if run.source.error:
            raise InputError(run.source.error)
        outcomes.append(outcome_of(kind.name, flags_of(spec), run))
        warnings += [*run.warnings, *run.assumptions]
    return CacheComparison(
        model=run.source.name,
        traits=[trait for trait in run.source.traits if trait != spec.mode_traits()[0]],
        target=task.run.target,
        capacity_bytes=task.run.placed_under.capacity_bytes or 0,
        caches=outcomes,
        warnings=list(dict.fromkeys(warnings)),
    )
