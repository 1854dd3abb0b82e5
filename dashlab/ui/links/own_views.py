"""A view of the visitor's own files. The server keeps it, and the address names it, so a reload and Back find it."""

import hashlib

import streamlit as st

from dashlab.records.specs import Open, Record, RunSpec, source_of
from dashlab.ui.links.query import OWN_VIEW, to_query
from dashlab.ui.session.belongings import OwnView, Purpose, belongings
from dashlab.ui.session.lasting import restore_values
from dashlab.ui.sidebar.own_model import OWN_MODEL
from dashlab.ui.sidebar.script import OWN_SCRIPT, chosen_script
from dashlab.ui.sidebar.source import DATA_FILE

_MOST_VIEWS = 100
_SOURCES = {"model": OWN_MODEL, "script": OWN_SCRIPT, "data": DATA_FILE}
_NOUNS = {"model": "model", "script": "script", "recording": "recording", "data": "run or snapshot", "log": "log"}


def save_view(spec: RunSpec | None, page_shows_log: bool, values: dict[str, object]) -> dict[str, str]:
    """Its parameter for the address. There is none if an ordinary link says it all."""
    own, run = belongings(), spec and source_of(spec)
    shown: dict[Purpose, bool] = {
        "model": st.session_state.source == OWN_MODEL,
        "script": st.session_state.source == OWN_SCRIPT,
        "recording": isinstance(run, Open) and chosen_script() is not None,
        "data": st.session_state.source == DATA_FILE,
        "log": page_shows_log or (isinstance(run, Record) and bool(run.stream.logged)),
    }
    files = {purpose: own.files[purpose] for purpose in shown if shown[purpose] and purpose in own.files}
    if not files and to_query(spec):
        return {}
    # It begins with the kind of file, so that even a server that has restarted can say what is missing.
    described = repr((own.browser, st.session_state.source, spec, files)).encode(errors="replace")
    name = f"{next(iter(files), 'view')}-{hashlib.sha256(described).hexdigest()[:10]}"
    own.views.pop(name, None)
    own.views = dict([*own.views.items(), (name, OwnView(files, values))][-_MOST_VIEWS:])
    return {OWN_VIEW: name}


def update_view(name: str, values: dict[str, object]) -> None:
    if view := belongings().views.get(name):
        view.values.update(values)


def restore_view(name: str) -> str:
    """Sets the controls, before they are drawn. Returns a sentence about what is gone, if anything is."""
    own, kind = belongings(), name.partition("-")[0]
    if view := own.views.get(name):
        restore_values(view.values)
        st.session_state.setdefault("pinned", own.pinned)
        present = {purpose: file for purpose, file in view.files.items() if file.is_there}
        own.files = {purpose: file for purpose, file in own.files.items() if file.is_there} | present
        names = " and ".join(file.name for file in view.files.values() if not file.is_there)
        return names and f"This page showed {names}, which is no longer on the server. Add it again to see it."
    if kind in _SOURCES:
        st.session_state.source = _SOURCES[kind]
    if kind not in _NOUNS:
        return ""
    return (
        f"The {_NOUNS[kind]} that this page showed is not here, so add it again. The server has restarted, or has "
        "removed it after the tab was closed, or it was added in another browser."
    )
