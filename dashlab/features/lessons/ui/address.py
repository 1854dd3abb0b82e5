"""The lessons' part of the address bar."""

from collections.abc import Callable
from typing import TypeVar

import streamlit as st

from dashlab.features.lessons.content.lesson import Lesson
from dashlab.records.errors import InputError
from dashlab.ui.links.address import refuse_from_link

T = TypeVar("T")
LESSON_PARAMETER = "lesson"


def lesson_in_address(lesson: Lesson) -> dict[str, str]:
    owners = (LESSON_PARAMETER, lesson.slug)
    return {name: text for name, text in st.query_params.items() if name.partition(".")[0] in owners}


def from_address(name: str, usual: T, parse: Callable[[str], T], show: Callable[[T], str]) -> T:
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
