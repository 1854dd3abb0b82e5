"""One lesson: its claim, the reader's guess, the experiment and its verdict."""

from functools import lru_cache
from typing import Any

import streamlit as st

from dashlab.features.lessons.content.common import LOOK_FOR_GPU
from dashlab.features.lessons.content.lesson import Conclusion, ControlValues, Lesson
from dashlab.features.lessons.ui.controls import chosen_lesson, chosen_settings
from dashlab.features.lessons.ui.verdict import ask_for_guess, show_details, show_verdict
from dashlab.jobs.folder import Stamp, stamp
from dashlab.jobs.job import Job
from dashlab.ui.charts import show_chart
from dashlab.ui.session.waiting import slot, wait_and_read, wait_for

_RESULTS_KEPT = 128


@st.fragment
def lesson_view() -> None:
    lesson = chosen_lesson()
    st.markdown(f"#### “{lesson.claim}”", anchors=False)
    with st.container(horizontal=True, vertical_alignment="center", key="lesson_guess"):
        guess = ask_for_guess(lesson)
        verdict = st.container(key="lesson_verdict")
    with st.container(border=True, gap="xsmall", key="lesson_experiment"):
        st.markdown(lesson.setup)
        with st.container():
            settings = chosen_settings(lesson)
        with st.container(gap=None):
            if lesson.uses_gpu:
                info = wait_for("lesson:gpu", LOOK_FOR_GPU)
                settings["cuda"] = bool(info and info.cuda_available)
            result = _result(lesson, settings)
        if result is None:
            return
        _show_conclusion(lesson, settings, result)
    if guess:
        with verdict:
            show_verdict(result, guess)
    show_details(lesson, result, revealed=bool(guess))


def _result(lesson: Lesson, settings: ControlValues) -> Conclusion | None:
    done = []
    for number, spec in enumerate(lesson.jobs(**settings)):
        if (found := wait_and_read(f"lesson:{number}", spec, _with_version)) is None:
            return None
        done.append(found)
    shared = _cache_entry(lesson, tuple(settings.items()), tuple(version for _, version in done))
    if not shared:
        shared.append(lesson.conclude([job.result() for job, _ in done], **settings))
    return shared[0]


def _with_version(job: Job[Any]) -> tuple[Job[Any], Stamp | None]:
    return job, stamp(job.result_path())


@lru_cache(_RESULTS_KEPT)
def _cache_entry(*key: Any) -> list[Conclusion]:
    """A room's visitors share each result and its charts, until one of its jobs is run again."""
    return []


def _show_conclusion(lesson: Lesson, settings: ControlValues, result: Conclusion) -> None:
    st.container(key="lesson_sentence").markdown(f"**{result.sentence}**")
    for number, (column, (about, figure)) in enumerate(
        zip(st.columns(len(result.charts)), result.charts.items(), strict=True)
    ):
        with column:
            show_chart(figure, f"lesson_chart:{number}", about)
    if result.unmeasured:
        st.info(result.unmeasured)
    timed = [number for number, spec in enumerate(lesson.jobs(**settings)) if spec.timed]

    def time_again() -> None:
        for number in timed:
            slot(f"lesson:{number}").run_again()

    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="lesson_provenance"):
        colours = ("green" if "measured" in text.lower() else "blue" for text in result.provenance)
        st.markdown(
            " ".join(f":{colour}-badge[{text}]" for colour, text in zip(colours, result.provenance, strict=True))
        )
        if timed:
            st.button("Time again", icon=":material/refresh:", on_click=time_again, size="small")
