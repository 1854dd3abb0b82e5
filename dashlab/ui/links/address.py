"""The address bar holds the state of a built-in experiment. A page's own controls put theirs there with `kept`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import streamlit as st

from dashlab.records.specs import Describe, Record, Replay, RunSpec
from dashlab.ui.links.example import SCRIPT, example_from_query
from dashlab.ui.links.own_views import restore_view, save_view, update_view
from dashlab.ui.links.query import OWN_VIEW, from_query, names_the_experiment, to_query
from dashlab.ui.links.state import sidebar_state
from dashlab.ui.session.lasting import restore_values_of_files, save_values
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.sidebar.script import example_state
from dashlab.ui.text import escape, for_page
from dashlab.workloads import BUILT_IN

_FOLLOWED, _ARRIVED, _NOTICES, _MOVED = "link_followed", "link_arrived", "link_notices", "tab_moved"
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


def move_to(page: str, view: str) -> None:
    """For a tab whose view now stands on that page, which calls `open_moved_tab`. The link's other values go along."""
    st.session_state[_MOVED] = view  # Streamlit lets no link set a parameter that this page's tabs are bound to
    names = [name for name in st.query_params if name != "view"]
    st.switch_page(page, query_params=[(name, text) for name in names for text in st.query_params.get_all(name)])


def open_moved_tab() -> None:
    if view := st.session_state.pop(_MOVED, None):
        st.session_state.view = view


def carry_link() -> None:
    """Streamlit empties the address on a change of page. Filled before it navigates, the history gets one entry."""
    if not _experiment_in_address() and (followed := st.session_state.get(_FOLLOWED)):
        st.query_params.update(followed)


def follow_link() -> None:
    """Sets the sidebar's controls, before they are drawn, if the address names another experiment than it last did."""
    if _ARRIVED not in st.session_state:
        st.session_state[_ARRIVED] = {name: st.query_params.get_all(name) for name in st.query_params}
        restore_values_of_files()
    query = _experiment_in_address()
    if not query or query == st.session_state.get(_FOLLOWED):
        return
    if query.keys() == {OWN_VIEW}:
        if loss := restore_view(query[OWN_VIEW]):
            st.session_state.setdefault(_NOTICES, []).append(escape(loss))
        st.session_state[_FOLLOWED] = query
        return
    if SCRIPT in query:
        script, refused = example_from_query(query)
        st.session_state.update(example_state(script) | {_FOLLOWED: query})
        for name, reason in refused.items():
            _notice(name, query[name], reason)
        return
    model, refused = query.get("model", BUILT_IN[0]), {}
    if model not in BUILT_IN:
        model, refused = BUILT_IN[0], {"model": f"A link can name {', '.join(BUILT_IN)}."}
    if info := wait_for("link", Describe(model)):
        run, choice, others = from_query(model, query, info)
        st.session_state.update(sidebar_state(run, choice, info) | {_FOLLOWED: query})
        for name, reason in (refused | others).items():
            _notice(name, query[name], reason)


def write_link(spec: RunSpec | None, page_shows_log: bool) -> None:
    """Even the usual experiment is named, so that Back can return to it: an empty address means "as before"."""
    values = save_values()
    query = save_view(spec, page_shows_log, values) or to_query(spec)
    if query != (present := _experiment_in_address()):
        removed: dict[str, list[str]] = {name: [] for name in present}
        st.query_params.update({**removed, **query})  # at once, since each change is an entry in the history
    st.session_state[_FOLLOWED] = query


def keep_link() -> None:
    """For a view without the sidebar. The address stays as it is, and a reload finds the page's own values."""
    update_view(st.query_params.get(OWN_VIEW, ""), save_values())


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
                _notice(name, ", ".join(texts), "This setting does not take that value.")
    st.session_state[_ARRIVED] = {}


def refuse_from_link(keys: list[str], reason: str) -> bool:
    """Whether any of these controls has just been set by a link, which has then been reported."""
    given = [key for key in keys if key in st.session_state[_ARRIVED]]
    for key in given:
        _notice(key, ", ".join(st.session_state[_ARRIVED].pop(key)), reason)
    return bool(given)


def _experiment_in_address() -> dict[str, str]:
    return {name: text for name, text in st.query_params.items() if _is_given(name) and names_the_experiment(name)}


def _is_given(name: str) -> bool:
    return bool(st.query_params.get_all(name))


def _texts(value: object) -> list[str]:
    values = value if isinstance(value, list | tuple) else [value]
    return [str(each).lower() if isinstance(each, bool) else str(each) for each in values]


def _notice(name: str, text: str, reason: str) -> None:
    given = f"{name}={text}"
    given = given if len(given) <= _SHOWN_CHARACTERS else f"{given[:_SHOWN_CHARACTERS]}…"
    st.session_state.setdefault(_NOTICES, []).append(f"The link's “{escape(given)}” was left out. {for_page(reason)}")
