"""Which lesson is open, and whether lessons ask for a guess."""

import streamlit as st

from dashlab.features.lessons.content.lesson import Control, Lesson
from dashlab.features.lessons.content.topics import LESSONS
from dashlab.features.lessons.ui.address import LESSON_PARAMETER, from_address
from dashlab.ui.links.address import refuse_from_link

_CHOICE, _ASKS = "lesson_choice", "lesson_asks"
_SLUGS = [lesson.slug for lesson in LESSONS]
_GUESSES = Control(f"{LESSON_PARAMETER}.guess", "Guess first", [True, False], show=lambda on: "on" if on else "off")


def lesson_bar() -> Lesson:
    """Draws the row above every lesson, and returns the one that is open."""
    state, index = st.session_state, _SLUGS.index(_open_slug())
    state[_CHOICE] = _SLUGS[index]
    state[_ASKS] = from_address(_GUESSES.name, _GUESSES.start, _GUESSES.parse, _GUESSES.show)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="lesson_navigation"):
        st.selectbox(
            "Lesson",
            _SLUGS,
            format_func=_numbered_title,
            key=_CHOICE,
            on_change=lambda: _go_to(state[_CHOICE]),
            label_visibility="collapsed",
            width=360,
        )
        for label, target in (("Previous", index - 1), ("Next", index + 1)):
            st.button(
                label,
                key=f"lesson_{label.lower()}",
                on_click=_go_to,
                args=_SLUGS[target : target + 1],
                disabled=not 0 <= target < len(LESSONS),
            )
        st.space("stretch")
        st.toggle(
            _GUESSES.label,
            key=_ASKS,
            on_change=lambda: st.query_params.update({_GUESSES.name: _GUESSES.show(state[_ASKS])}),
            help="Turn this off to open every lesson on its answer.",
        )
    return LESSONS[index]


def asks_for_guesses() -> bool:
    return bool(st.session_state[_ASKS])


def lesson_after(lesson: Lesson) -> Lesson | None:
    return next(iter(LESSONS[LESSONS.index(lesson) + 1 :]), None)


def next_lesson_button(following: Lesson) -> None:
    st.button(f"Next lesson: {following.title}", "lesson_go_on", on_click=_go_to, args=[following.slug], type="primary")


def _open_slug() -> str:
    """The address decides. Without one, the visitor is where they last were."""
    slug: str = st.query_params.get(LESSON_PARAMETER) or st.session_state.get("last_lesson", _SLUGS[0])
    if slug not in _SLUGS:
        refuse_from_link([LESSON_PARAMETER], "There is no such lesson, so this is the first.")
        slug = _SLUGS[0]
    if st.query_params.get(LESSON_PARAMETER) != slug:
        _go_to(slug)
    st.session_state.last_lesson = slug
    return slug


def _numbered_title(slug: str) -> str:
    index = _SLUGS.index(slug)
    return f"{index + 1} of {len(LESSONS)}: {LESSONS[index].title}"


def _go_to(slug: str) -> None:
    st.query_params[LESSON_PARAMETER] = slug
