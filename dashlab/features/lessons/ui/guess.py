"""The reader's guess, which is scored once."""

from dataclasses import dataclass
from typing import NamedTuple

import streamlit as st

from dashlab.features.lessons.content.lesson import Conclusion, ControlValues, Lesson, Verdict
from dashlab.features.lessons.content.topics import by_hand
from dashlab.records.plurals import count_of

_GUESSES = "lesson_guesses"
_ANSWERS: list[Verdict] = ["True", "False", "It depends"]
_PENDING = "The answer comes when the experiment has finished."
_COLOURS = {"True": "green", "False": "red", "It depends": "orange", "Undecided": "gray"}


class Score(NamedTuple):
    verdict: Verdict
    reason: str


@dataclass
class Guess:
    answer: Verdict | None  # None if the reader only asked to be shown
    settings: ControlValues
    score: Score | None = None  # from the experiment under those settings

    def mark(self, result: Conclusion) -> None:
        self.score = Score(result.verdict, result.reason)

    @property
    def is_right(self) -> bool | None:
        """None if there is nothing to compare."""
        if not (self.answer and self.score) or self.score.verdict == "Undecided":
            return None
        return self.answer == self.score.verdict


def _guesses() -> dict[str, Guess]:
    found: dict[str, Guess] = st.session_state.setdefault(_GUESSES, {})
    return found


def guess_for(lesson: Lesson) -> Guess | None:
    return _guesses().get(lesson.slug)


def _record(lesson: Lesson, guess: Guess) -> None:
    """The first click stands, should a second arrive before the buttons have gone."""
    _guesses().setdefault(lesson.slug, guess)


def ask_for_guess(lesson: Lesson, settings: ControlValues) -> None:
    def button(label: str, answer: Verdict | None) -> None:
        st.button(
            label,
            f"guess:{lesson.slug}:{label}",
            on_click=_record,
            args=[lesson, Guess(answer, settings)],
            type="primary" if answer else "tertiary",
            width=130,
        )

    with st.container(border=True):
        st.markdown("**Is this claim true?** Make a guess, and then see what the experiment finds.")
        if unusual := _unusual_settings(lesson, settings):
            st.markdown(unusual)
        with st.container(horizontal=True, vertical_alignment="center"):
            for answer in _ANSWERS:
                button(answer, answer)
            button("Just show me", None)
        st.markdown("The experiment tries a few cases. “It depends” means that the claim holds in only some of them.")


def _unusual_settings(lesson: Lesson, settings: ControlValues) -> str:
    """A link can set the controls, which are out of sight until the guess."""
    if lesson.by_hand and settings["moves"] != by_hand.OPENING:
        return f"This time it starts from {count_of(len(settings['moves']), 'move')} that someone made by hand."
    return " ".join(
        f"“{control.label}” is set to {control.show(settings[control.name])}."
        for control in lesson.controls
        if settings[control.name] != control.start
    )


def verdict_markdown(guess: Guess | None, result: Conclusion | None, settings: ControlValues) -> str:
    """The score stays as it was given. Once a control has changed the verdict, the new one stands beside it."""
    now = Score(result.verdict, result.reason) if result else None
    if not (guess and guess.answer):
        return _highlighted(now) if now else _PENDING
    reply = "You were right." if guess.is_right else f"You guessed “{guess.answer}”."
    if not guess.score:
        return f"{reply} {_PENDING}"
    text = f"{_highlighted(guess.score)} {reply}"
    if now and now != guess.score:
        cause = "On this run" if settings == guess.settings else "With your changes"
        text += f" &emsp; {cause}: {_highlighted(now)}"
    return text


def _highlighted(score: Score) -> str:
    return f":{_COLOURS[score.verdict]}-background[**{score.verdict}.** {score.reason}]"


def show_tally() -> None:
    marks = [guess.is_right for guess in _guesses().values() if guess.is_right is not None]
    tally = f" You guessed {sum(marks)} of {len(marks)} right." if marks else ""
    st.markdown(f"**That was the last lesson.**{tally}")
    st.page_link("pages/overview.py", label="Look at a run of your own", icon=":material/arrow_forward:")
