"""A lesson's experiment: its controls, its jobs, and the picture of their result."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import streamlit as st

from dashlab.features.lessons.content.common import LOOK_FOR_GPU
from dashlab.features.lessons.content.lesson import Conclusion, ControlValues, Lesson
from dashlab.features.lessons.ui.controls import draw_controls
from dashlab.features.lessons.ui.text import with_units_joined
from dashlab.jobs.folder import Stamp, stamp
from dashlab.jobs.job import Job
from dashlab.records.errors import DashlabError
from dashlab.records.tasks import Task
from dashlab.ui.charts import show_chart
from dashlab.ui.session.waiting import slot, wait_and_read, wait_for

_RESULTS_KEPT = 128
_MOST_JOBS = 8  # of one lesson at one setting
_OWNER = "lesson_with_jobs"


def start_experiment(lesson: Lesson, settings: ControlValues) -> None:
    """Starts its jobs together, and does not wait. A timing is left for later, since it must run alone."""
    with suppress(DashlabError):  # it is shown when the job is waited for
        specs = list(lesson.jobs(**settings))
        if not any(spec.timed for spec in specs):
            for number, spec in enumerate(specs):
                slot(_slot_name(number)).want(spec)


def show_experiment(lesson: Lesson, settings: ControlValues, is_locked: bool) -> Conclusion | None:
    """None once the reason that there is no result has been shown."""
    with st.container(horizontal=True, vertical_alignment="bottom", gap="small"):
        draw_controls(lesson, settings, is_locked)
        beside_controls = st.container(width="content")
    # The progress bar stands here, right under what was clicked, and the result then takes its place.
    place = st.empty()
    with place.container(gap=None):
        if lesson.uses_gpu:
            if not (info := wait_for("lesson:gpu", LOOK_FOR_GPU)):
                return None
            settings = settings | {"cuda": info.cuda_available}
        start_experiment(lesson, settings)
        if (done := _finish(list(lesson.jobs(**settings)))) is None:
            return None
    place.empty()
    shared = _cache_entry(lesson, tuple(settings.items()), tuple(version for _, version in done))
    if not shared:
        shared.append(lesson.conclude([job.result() for job, _ in done], **settings))
    jobs = [job for job, _ in done]
    if timed := [number for number, job in enumerate(jobs) if job.spec.timed]:
        beside_controls.button("Time again", on_click=_run_again, args=[timed], size="small")
    _show_conclusion(shared[0], is_disturbed=any(job.disturbed for job in jobs))
    return shared[0]


def drop_jobs_of_other_lessons(lesson: Lesson) -> None:
    """They would take a core from this one's, or disturb its timings."""
    if st.session_state.get(_OWNER) != lesson.slug:
        for number in range(_MOST_JOBS):
            slot(_slot_name(number)).drop()
    st.session_state[_OWNER] = lesson.slug


def _slot_name(number: int) -> str:
    return f"lesson:{number}"


def _finish(specs: list[Task[Any]]) -> list[tuple[Job[Any], Stamp | None]] | None:
    done = []
    for number, spec in enumerate(specs):
        own_place = st.empty()
        with own_place.container():
            if (found := wait_and_read(_slot_name(number), spec, _with_version)) is None:
                return None
        own_place.empty()  # of its warning that a timing was disturbed, which is said once for them all
        done.append(found)
    return done


def _with_version(job: Job[Any]) -> tuple[Job[Any], Stamp | None]:
    return job, stamp(job.result_path())


@lru_cache(_RESULTS_KEPT)
def _cache_entry(*key: Any) -> list[Conclusion]:
    """A room's visitors share each result and its charts, until one of its jobs is run again."""
    return []


def _run_again(numbers: list[int]) -> None:
    for number in numbers:
        slot(_slot_name(number)).run_again()


def _show_conclusion(result: Conclusion, is_disturbed: bool) -> None:
    st.container(key="lesson_sentence").markdown(f"**{with_units_joined(result.sentence)}**")
    for number, (column, (about, figure)) in enumerate(
        zip(st.columns(len(result.charts)), result.charts.items(), strict=True)
    ):
        with column:
            show_chart(figure, f"lesson_chart:{number}", about)
    badges = (f":{'green' if 'measured' in text.lower() else 'blue'}-badge[{text}]" for text in result.provenance)
    st.container(key="lesson_provenance").markdown(" ".join(badges))
    disturbed = "Another job ran beside this timing, so its times may be too long." if is_disturbed else ""
    if caveats := f"{result.unmeasured} {disturbed}".strip():
        st.info(caveats)
