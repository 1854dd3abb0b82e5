"""One lesson: its claim, the reader's guess, and only then the experiment and its evidence."""

import streamlit as st

from dashlab.features.lessons.content.lesson import ControlValues, Lesson
from dashlab.features.lessons.content.topics import LESSONS
from dashlab.features.lessons.ui.controls import settings_in_address
from dashlab.features.lessons.ui.evidence import EvidencePanel, show_further_links
from dashlab.features.lessons.ui.experiment import drop_jobs_of_other_lessons, show_experiment, start_experiment
from dashlab.features.lessons.ui.guess import Guess, ask_for_guess, guess_for, show_tally, verdict_markdown
from dashlab.features.lessons.ui.navigation import asks_for_guesses, lesson_after, lesson_bar, next_lesson_button


def lesson_view() -> None:
    """Not a fragment: a click inside one waits for the script to end, so Cancel would come after the job."""
    lesson = lesson_bar()
    drop_jobs_of_other_lessons(lesson)
    settings = settings_in_address(lesson)
    st.markdown(f"#### “{lesson.claim}”\n{lesson.setup}", anchors=False)
    guess = guess_for(lesson)
    # While a job runs, Streamlit leaves what last stood in a place. So the question and each answer have their own.
    question_place, answer_places = st.empty(), {each.slug: st.empty() for each in LESSONS}
    if guess is None and asks_for_guesses():
        with question_place.container(key="lesson_guess"):
            ask_for_guess(lesson, settings)
        start_experiment(lesson, settings)
    else:
        with answer_places[lesson.slug].container(key="lesson_answer", gap="xsmall"):
            _show_answer(lesson, settings, guess)


def _show_answer(lesson: Lesson, settings: ControlValues, guess: Guess | None) -> None:
    is_unscored = guess is not None and guess.score is None
    verdict_place = st.container(key="lesson_verdict").empty()
    verdict_place.markdown(verdict_markdown(guess, None, settings))
    left, right = st.columns([3, 2])
    with right.container(gap="xsmall"):
        evidence = EvidencePanel(lesson)
        if following := lesson_after(lesson):
            next_lesson_button(following)
        else:
            show_tally()
        links_place = st.container()
    with left.container(border=True, gap="xsmall", key="lesson_experiment"):
        # A guess is about the settings that it was made under, so they hold still until it has been scored.
        result = show_experiment(lesson, guess.settings if guess and is_unscored else settings, is_locked=is_unscored)
    evidence.update(result)
    if result is None:
        return
    if guess and is_unscored:
        guess.mark(result)
        st.rerun()  # to unlock the controls
    verdict_place.markdown(verdict_markdown(guess, result, settings))
    with links_place:
        show_further_links(lesson, result)
    st.code(result.code, wrap_lines=True)  # last, so that on a phone the evidence follows the chart
