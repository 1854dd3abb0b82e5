"""The jobs that a room's first visitors would otherwise wait for."""

from collections.abc import Iterable

from dashlab.analysis.policy_streams import find_feed, flops_job
from dashlab.analysis.strides.presets import PRESETS
from dashlab.analysis.what_if import usual_choices
from dashlab.lessons.common import TRANSFORMER
from dashlab.lessons.lesson import Lesson
from dashlab.records.fusion import CaptureFusion
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Advise, Compare, Describe, InferShapes, Spec
from dashlab.records.strides import RunChain


def page_jobs() -> list[Spec]:
    """What the pages ask for before any control is touched."""
    run, choice = TRANSFORMER, AllocatorChoice()
    return [
        Describe(run.model),
        run,
        Advise(run, choice),
        Compare(run, usual_choices(choice), find_capacity=True),
        InferShapes(run),
        RunChain(next(iter(PRESETS.values())), (0,)),
        CaptureFusion(run, "static").at(run.stream.shapes()[0]),
        flops_job(run, find_feed(run.stream)),
    ]


def lesson_jobs(lesson: Lesson) -> list[Spec]:
    """For every setting of its controls, the first view's first."""
    return distinct(spec for settings in [lesson.defaults, *lesson.every_setting()] for spec in lesson.jobs(**settings))


def distinct(specs: Iterable[Spec]) -> list[Spec]:
    return list({repr(spec): spec for spec in specs}.values())
