"""Shows errors. One in the sidebar, which may be closed, is shown at the top of the page too."""

from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

_IN_SIDEBAR, _OF_SIDEBAR = "drawing_sidebar", "sidebar_errors"


def show_error(markdown: str) -> None:
    st.error(markdown)
    if st.session_state.get(_IN_SIDEBAR):
        st.session_state[_OF_SIDEBAR].append(markdown)


@contextmanager
def in_sidebar() -> Iterator[None]:
    st.session_state.update({_IN_SIDEBAR: True, _OF_SIDEBAR: []})
    try:
        with st.sidebar:
            yield
    finally:
        st.session_state[_IN_SIDEBAR] = False


def sidebar_errors() -> list[str]:
    return list(dict.fromkeys(st.session_state.get(_OF_SIDEBAR, ())))


def repeat_sidebar_errors() -> None:
    place = st.empty()  # always one place, so that the page below keeps its own
    if errors := sidebar_errors():
        place.error("  \n".join(errors), icon=":material/left_panel_open:")
