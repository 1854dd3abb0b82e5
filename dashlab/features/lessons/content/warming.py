"""The jobs that a room's first visitors would otherwise wait for."""

from collections.abc import Callable, Iterable
from typing import Any

from dashlab.features.diagnosis.analysis.side_by_side import usual_choices
from dashlab.features.diagnosis.records.advice import Advise, Compare
from dashlab.features.fusion.records.graphs import CaptureFusion
from dashlab.features.lessons.content.common import TRANSFORMER
from dashlab.features.lessons.content.lesson import Lesson
from dashlab.features.padding.analysis.policy_streams import find_feed, flops_job
from dashlab.features.plan.analysis.edits import page_job
from dashlab.features.sizing.analysis.jobs import shapes_job, trials_job
from dashlab.features.strides.analysis.presets import PRESETS
from dashlab.features.strides.records.chains import RunChain
from dashlab.jobs.runner import Job, Runner
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Describe
from dashlab.records.tasks import Task
from dashlab.workloads import BUILT_IN


def page_jobs() -> list[Task[Any]]:
    """What the pages ask for before any control is touched."""
    run, choice = TRANSFORMER, AllocatorChoice()
    return [
        *map(Describe, BUILT_IN),  # the first for the sidebar, and the rest for lessons' links
        run,
        Advise(run, choice),
        Compare(run, usual_choices(choice), find_capacity=True),
        page_job(run, choice),
        shapes_job(run),
        trials_job(run, {}),
        RunChain(next(iter(PRESETS.values())), (0,)),
        CaptureFusion(run, "static").at(run.stream.shapes()[0]),
        flops_job(run, find_feed(run.stream)),
    ]


def lesson_jobs(lesson: Lesson, cuda: bool = False) -> list[Task[Any]]:
    """For every setting of its controls."""
    machine = {"cuda": cuda} if lesson.uses_gpu else {}
    return distinct(spec for settings in lesson.every_setting() for spec in lesson.jobs(**settings, **machine))


def distinct(specs: Iterable[Task[Any]]) -> list[Task[Any]]:
    return list({repr(spec): spec for spec in specs}.values())


def compute(
    runner: Runner, specs: list[Task[Any]], use_cache: bool = True, progress: Callable[[int], None] = lambda done: None
) -> list[tuple[Job[Any], bool]]:
    """Each job, finished or failed, and whether the cache already had it. Timings run last, one at a time."""
    submitted: dict[int, tuple[Job[Any], bool]] = {}
    timed = [number for number, spec in enumerate(specs) if spec.timed]
    groups = [[number for number in range(len(specs)) if number not in timed], *([number] for number in timed)]
    try:
        for group in groups:
            for number in group:
                job = runner.submit(specs[number], use_cache)
                if job.finished.is_set() and job.disturbed:
                    job = runner.submit(specs[number], use_cache=False)
                submitted[number] = job, job.finished.is_set() and job.path is not None
            for number in group:
                while not submitted[number][0].finished.wait(0.2):
                    progress(sum(job.finished.is_set() for job, _ in submitted.values()))
    finally:
        for job, _ in submitted.values():
            runner.release(job)
        for job, _ in submitted.values():
            job.finished.wait()  # so that an interrupted command leaves no worker behind
    return [submitted[number] for number in range(len(specs))]
