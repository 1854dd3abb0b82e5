"""How a lesson's experiment is set."""

from typing import Any

import streamlit as st

from dashlab.features.lessons.content.lesson import Control, ControlValues, Lesson
from dashlab.features.lessons.content.topics import by_hand
from dashlab.features.lessons.content.topics.by_hand import Move, Moves
from dashlab.features.lessons.ui.address import from_address
from dashlab.records.sizes import format_size

_MOVES = "by-hand.moves"


def settings_in_address(lesson: Lesson) -> ControlValues:
    if lesson.by_hand:
        return {"moves": from_address(_MOVES, by_hand.OPENING, by_hand.parse_moves, by_hand.format_moves)}
    return {
        control.name: from_address(f"{lesson.slug}.{control.name}", control.start, control.parse, control.show)
        for control in lesson.controls
    }


def draw_controls(lesson: Lesson, settings: ControlValues, is_locked: bool) -> None:
    """Each one writes to the address, where the next run reads it."""
    if lesson.by_hand:
        _move_buttons(settings["moves"], is_locked)
    for control in lesson.controls:
        _option_buttons(lesson, control, settings[control.name], is_locked)


def _option_buttons(lesson: Lesson, control: Control, value: Any, is_locked: bool) -> None:
    name, key = f"{lesson.slug}.{control.name}", f"lesson:{lesson.slug}:{control.name}"
    st.session_state[key] = value
    st.segmented_control(
        control.label,
        control.options,
        format_func=control.show,
        required=True,
        size="small",
        wrap=True,
        key=key,
        disabled=is_locked,
        on_change=lambda: st.query_params.update({name: control.show(st.session_state[key])}),
    )


def _set_moves(moves: Moves) -> None:
    st.query_params[_MOVES] = by_hand.format_moves(moves)


def _move_buttons(moves: Moves, is_locked: bool) -> None:
    live = by_hand.play(moves).live
    name = next((name for name in by_hand.NAMES if name not in live), "")
    full = len(moves) >= by_hand.MOST_MOVES

    def button(label: str, after: Moves, disabled: bool, key: str = "") -> None:
        key = f"by_hand:{key or label}"
        st.button(label, key, on_click=_set_moves, args=[after], disabled=disabled or is_locked, size="small")

    with st.container(gap="xsmall"):
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            st.markdown("Allocate", width=60)
            for size in by_hand.SIZES:
                button(format_size(size), (*moves, Move("allocate", name, size)), full or not name)
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            st.markdown("Free", width=60)
            for each in sorted(live):
                button(f"del {each}", (*moves, Move("free", each)), full)
            button("Empty the cache", (*moves, Move("empty_cache")), full, "empty_cache")
            st.space("stretch")
            button("Undo", moves[:-1], not moves)
            button("Start empty", (), not moves)
        if full or not name:
            limit = f"{by_hand.MOST_MOVES} moves" if full else f"{len(by_hand.NAMES)} live tensors"
            st.caption(f"That is the limit of {limit}.")
