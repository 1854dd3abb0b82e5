"""Which lesson is open, and how its experiment is set."""

from collections.abc import Callable
from typing import Any, TypeVar

import streamlit as st

from dashlab.features.lessons.content.lesson import Control, ControlValues, Lesson
from dashlab.features.lessons.content.topics import LESSONS, by_hand
from dashlab.features.lessons.content.topics.by_hand import Move, Moves
from dashlab.records.errors import InputError
from dashlab.records.sizes import format_size
from dashlab.ui.links.address import refuse_from_link

T = TypeVar("T")
_PARAMETER, _CHOICE, _MOVES = "lesson", "lesson_choice", "by-hand.moves"
_SLUGS = [lesson.slug for lesson in LESSONS]


def chosen_lesson() -> Lesson:
    """The address decides. Without one, the visitor is where they last were."""
    state = st.session_state
    slug = st.query_params.get(_PARAMETER) or state.get("last_lesson", _SLUGS[0])
    if slug not in _SLUGS:
        refuse_from_link([_PARAMETER], "There is no such lesson, so this is the first.")
        slug = _SLUGS[0]
    if st.query_params.get(_PARAMETER) != slug:
        _go_to(slug)
    state.update({_CHOICE: slug, "last_lesson": slug})
    index = _SLUGS.index(slug)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="lesson_navigation"):
        st.selectbox(
            "Lesson",
            _SLUGS,
            format_func=lambda slug: f"{_SLUGS.index(slug) + 1}. {LESSONS[_SLUGS.index(slug)].title}",
            key=_CHOICE,
            on_change=lambda: _go_to(state[_CHOICE]),
            label_visibility="collapsed",
            width=320,
        )
        st.caption(f"of {len(LESSONS)}. Lessons ignore the sidebar.")
        for label, target in (("Previous", index - 1), ("Next", index + 1)):
            st.button(
                label,
                key=f"lesson_{label.lower()}",
                on_click=_go_to,
                args=_SLUGS[target : target + 1],
                disabled=not 0 <= target < len(LESSONS),
                type="primary" if label == "Next" else "secondary",
            )
    return LESSONS[index]


def _go_to(slug: str) -> None:
    st.query_params[_PARAMETER] = slug


def lesson_in_address(lesson: Lesson) -> dict[str, str]:
    return {name: text for name, text in st.query_params.items() if name.partition(".")[0] in (_PARAMETER, lesson.slug)}


def _from_address(name: str, usual: T, parse: Callable[[str], T], show: Callable[[T], str]) -> T:
    """The address decides. Without the parameter, the value is as the visitor left it.

    Not a bound widget: Streamlit drops those from the history entry of a page that is left, and Back would reset them.
    """
    value: T = st.session_state.get(f"last:{name}", usual)
    try:
        value = parse(st.query_params[name]) if name in st.query_params else value
    except InputError as error:
        refuse_from_link([name], str(error))
    if st.query_params.get(name, show(usual)) != show(value):
        st.query_params[name] = show(value)
    st.session_state[f"last:{name}"] = value
    return value


def chosen_settings(lesson: Lesson) -> ControlValues:
    if lesson.by_hand:
        return {"moves": _moves_by_hand()}
    with st.container(horizontal=True, gap="medium"):
        return {control.name: _chosen_option(lesson, control) for control in lesson.controls}


def _chosen_option(lesson: Lesson, control: Control) -> Any:
    name, key = f"{lesson.slug}.{control.name}", f"lesson:{lesson.slug}:{control.name}"
    st.session_state[key] = _from_address(name, control.start, control.parse, control.show)
    return st.segmented_control(
        control.label,
        control.options,
        format_func=control.show,
        required=True,
        size="small",
        key=key,
        on_change=lambda: st.query_params.update({name: control.show(st.session_state[key])}),
    )


def _set_moves(moves: Moves) -> None:
    st.query_params[_MOVES] = by_hand.format_moves(moves)


def _moves_by_hand() -> Moves:
    moves = _from_address(_MOVES, by_hand.OPENING, by_hand.parse_moves, by_hand.format_moves)
    live = by_hand.play(moves).live
    name = next((name for name in by_hand.NAMES if name not in live), "")
    full = len(moves) >= by_hand.MOST_MOVES

    def button(label: str, after: Moves, disabled: bool, key: str = "") -> None:
        key = f"by_hand:{key or label}"
        st.button(label, key, on_click=_set_moves, args=[after], disabled=disabled, size="small")

    with st.container(gap="xsmall"):
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            st.markdown("Allocate", width=60)
            for size in by_hand.SIZES:
                button(format_size(size), (*moves, Move("allocate", name, size)), full or not name)
            st.space("stretch")
            button("Undo", moves[:-1], not moves)
            button("Start empty", (), not moves)
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            st.markdown("Free", width=60)
            for each in sorted(live):
                button(f"del {each}", (*moves, Move("free", each)), full)
            button("empty\\_cache()", (*moves, Move("empty_cache")), full, "empty_cache")
        if full or not name:
            limit = f"{by_hand.MOST_MOVES} moves" if full else f"{len(by_hand.NAMES)} live tensors"
            st.caption(f"That is the limit of {limit}.")
    return moves
