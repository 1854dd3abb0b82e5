"""The address bar holds the state of a built-in experiment. A page's own controls put theirs there with `kept`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import streamlit as st

from dashlab.records.specs import Describe, Record, Replay, RunSpec
from dashlab.ui.links.query import from_query, names_the_experiment, to_query, usual_run
from dashlab.ui.links.state import sidebar_state
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.text import escape, for_page
from dashlab.workloads import BUILT_IN

_FOLLOWED, _ARRIVED, _NOTICES = "link_followed", "link_arrived", "link_notices"
_SHOWN_CHARACTERS, _MOST_NOTICES = 40, 5


def link_to(
    page: str,
    label: str,
    spec: Record | Replay | None = None,
    state: Mapping[str, object] | None = None,
    view: str = "",
) -> None:
    """A link to a page with the sidebar set to `spec`, the page's own controls to `state`, and its tab to `view`."""
    own = {key: _texts(value) for key, value in (state or {}).items()} | ({"view": [view]} if view else {})
    query = [*to_query(spec).items(), *((key, text) for key, texts in own.items() for text in texts)]
    st.page_link(page, label=label, icon=":material/arrow_forward:", query_params=query)


def follow_link() -> None:
    """Sets the sidebar's controls, before they are drawn, if the address names another experiment than it last did."""
    if _ARRIVED not in st.session_state:
        st.session_state[_ARRIVED] = {name: st.query_params.get_all(name) for name in st.query_params}
    query = _experiment_in_address()
    if not query or query == st.session_state.get(_FOLLOWED):
        return
    model, refused = query.get("model", BUILT_IN[0]), {}
    if model not in BUILT_IN:
        model, refused = BUILT_IN[0], {"model": f"A link can name {', '.join(BUILT_IN)}."}
    if info := wait_for("link", Describe(model)):
        run, choice, others = from_query(model, query, info)
        st.session_state.update(sidebar_state(run, choice, info) | {_FOLLOWED: query})
        for name, reason in (refused | others).items():
            _notice(name, query[name], reason)


def write_link(spec: RunSpec | None) -> None:
    query = to_query(spec)
    if query == to_query(usual_run(BUILT_IN[0])):
        query = {}
    if query != _experiment_in_address():
        for name in _experiment_in_address().keys() - query.keys():
            del st.query_params[name]
        st.query_params.update(query)
    st.session_state[_FOLLOWED] = query


@contextmanager
def link_notices() -> Iterator[None]:
    """Says above the page what the link's values could not do, until the visitor's next move."""
    place = st.empty()

    def show() -> None:
        if notices := st.session_state.get(_NOTICES):
            place.warning("  \n".join(notices[:_MOST_NOTICES]), icon=":material/link_off:")

    show()
    yield
    _notice_dropped_values()
    show()
    if st.session_state.get(_NOTICES):
        st.query_params.update({})  # sends the address as it now stands, without what was left out
    st.session_state[_NOTICES] = []


def _notice_dropped_values() -> None:
    """Streamlit takes out of the address what a page's control cannot hold, and says nothing."""
    for name, texts in list(st.session_state[_ARRIVED].items()):
        if not names_the_experiment(name) and name in st.session_state and st.query_params.get_all(name) != texts:
            held = [text.lower() for text in _texts(st.session_state[name])]
            if held != [text.lower() for text in texts]:
                _notice(name, ", ".join(texts), "It is not a value that this takes.")
    st.session_state[_ARRIVED] = {}


def refuse_from_link(keys: list[str], reason: str) -> bool:
    """Whether any of these controls has just been set by a link, which has then been reported."""
    given = [key for key in keys if key in st.session_state[_ARRIVED]]
    for key in given:
        _notice(key, ", ".join(st.session_state[_ARRIVED].pop(key)), reason)
    return bool(given)


def _experiment_in_address() -> dict[str, str]:
    return {name: text for name, text in st.query_params.items() if names_the_experiment(name)}


def _texts(value: object) -> list[str]:
    values = value if isinstance(value, list | tuple) else [value]
    return [str(each).lower() if isinstance(each, bool) else str(each) for each in values]


def _notice(name: str, text: str, reason: str) -> None:
    given = f"{name}={text}"
    given = given if len(given) <= _SHOWN_CHARACTERS else f"{given[:_SHOWN_CHARACTERS]}…"
    st.session_state.setdefault(_NOTICES, []).append(f"The link's “{escape(given)}” was left out. {for_page(reason)}")
