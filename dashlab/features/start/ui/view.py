"""The box that takes anything, and the three things that people come for."""

from collections.abc import Callable

import streamlit as st

from dashlab.features.start.ui import examples
from dashlab.features.start.ui.opening import WHAT_IT_TAKES, Destination, open_content, open_file, open_text
from dashlab.records.errors import InputError
from dashlab.ui.session.belongings import remove_unused_uploads
from dashlab.ui.session.own_files import content_of
from dashlab.ui.sidebar.script import OWN_SCRIPT, chosen_script
from dashlab.ui.text import escape, for_page

_BOX, _DESTINATION, _REFUSAL = "start_box", "start_destination", "start_refusal"
_STYLE = """<style>
.st-key-start [data-testid="stChatInput"] > div { padding-block: 0.3rem; }
.st-key-ways [data-testid="stPageLink"] p { font-weight: 600; }
.st-key-ways button p { text-decoration: underline; }
.st-key-ways > div > [data-testid="stHorizontalBlock"] { padding: 0 0.6rem 0 0.2rem; }
.st-key-ways > div { min-width: 17rem; }
</style>"""


def way_in() -> None:
    destination: Destination | None = st.session_state.pop(_DESTINATION, None)
    if destination and destination.page != "pages/overview.py":
        st.switch_page(destination.page, query_params=dict(destination.query))
    st.html(_STYLE)
    with st.container(key="start", gap="xsmall"):
        st.chat_input(
            f"Drop or paste {WHAT_IT_TAKES}", key=_BOX, accept_file="multiple", on_submit=_go, args=[_open_given]
        )
        _ways()
        if refusal := st.session_state.pop(_REFUSAL, ""):
            st.error(refusal)
        if destination and st.session_state.source == OWN_SCRIPT:
            _offer_as_model()


def _ways() -> None:
    with st.container(key="ways", horizontal=True, gap="xsmall"):
        _way("oom", "My job ran out of memory", "error", examples.failing_script)
        _way("plan", "Will it fit?", "straighten", examples.fine_tune)
        _way("lessons", "Teach me", "school", examples.lesson)


def _way(route: str, title: str, icon: str, example: Callable[[], Destination]) -> None:
    row = st.container(
        border=True, horizontal=True, horizontal_alignment="distribute", vertical_alignment="center", wrap=False
    )
    row.page_link(f"pages/{route}.py", label=title, icon=f":material/{icon}:")
    # No tooltip: the box shrinks once sent, which leaves the pointer here, and one would cover the box's button.
    row.button("Example", f"example:{route}", on_click=_go, args=[example], type="tertiary")


def _offer_as_model() -> None:
    """Whether a Python file is a script or a model was a guess."""
    if script := chosen_script():
        label = f"{escape(script.name)} was taken for a script. Choose its GPU in the sidebar, or open it as a model"
        st.button(
            label,
            on_click=_go,
            args=[lambda: open_file(script, "model")],
            type="tertiary",
            icon=":material/swap_horiz:",
        )


def _go(open_it: Callable[[], Destination]) -> None:
    """A callback, since it sets the sidebar's controls."""
    try:
        st.session_state[_DESTINATION] = open_it()
    except InputError as error:
        st.session_state[_REFUSAL] = for_page(error)
    remove_unused_uploads()


def _open_given() -> Destination:
    given = st.session_state[_BOX]
    return open_content(*content_of(given.files)) if given.files else open_text(given.text)
