"""Draws the sidebar, beginning with the choice of a workload, a model, a script or a file."""

import os
from pathlib import Path

import streamlit as st

from dashlab.formats.model_kind import holds_a_model
from dashlab.jobs.validation import file_or_ranks, validate
from dashlab.records.errors import InputError
from dashlab.records.specs import Open, Record, Replay, RunScript, RunSpec
from dashlab.ui.session.access import is_shared
from dashlab.ui.session.belongings import OwnFile
from dashlab.ui.session.errors import in_sidebar, show_error
from dashlab.ui.session.lasting import lasting, lasting_key
from dashlab.ui.session.own_files import content_key, forget, name_box, own_file, show_refusal, uploader
from dashlab.ui.session.waiting import drop_unfinished_jobs
from dashlab.ui.sidebar.allocator import allocator_controls
from dashlab.ui.sidebar.model import model_controls
from dashlab.ui.sidebar.own_model import OWN_MODEL
from dashlab.ui.sidebar.ranks import RANKS, rank_controls
from dashlab.ui.sidebar.script import (
    EXAMPLE,
    OWN_SCRIPT,
    chosen_script,
    example_controls,
    own_script_controls,
    script_key,
)
from dashlab.ui.text import escape, for_page
from dashlab.workloads import BUILT_IN

OPEN_VARIABLE = "DASHLAB_OPEN"  # how `dashlab serve FILE` names its file
DATA_FILE = "a saved run or snapshot"
_SUBJECT = "sidebar_subject"


def draw_sidebar() -> None:
    """Leaves what was chosen for `chosen_spec`."""
    spec: RunSpec | None
    st.session_state[RANKS] = None
    with in_sidebar():
        try:
            source = _source_controls()
            choice = allocator_controls(source, _place_of(source)) if source else None
            spec = Replay(source, choice) if source and choice else source
        except InputError as error:
            show_error(for_page(error))
            spec = None
    st.session_state.spec = spec


def keep_sidebar_closed() -> None:
    """For a view that it does not act on. Its controls keep their values."""
    with in_sidebar():
        st.session_state.setdefault("spec", None)
        st.session_state.setdefault("source", os.environ.get(OPEN_VARIABLE) or BUILT_IN[0])


def chosen_spec() -> RunSpec | None:
    spec: RunSpec | None = st.session_state.spec
    return spec


def a_model_is_chosen() -> bool:
    """Whether or not its settings could be used."""
    source = st.session_state.source
    if source == OWN_MODEL:
        return own_file("model") is not None
    return source in BUILT_IN or (source not in (OWN_SCRIPT, EXAMPLE, DATA_FILE) and holds_a_model(Path(source)))


def device_key(path: str) -> str:
    return lasting_key(f"{content_key(path)}:device")


def _place_of(source: Record | RunScript | Open) -> str:
    """Begins the keys of its replay settings."""
    if isinstance(source, Open):
        return f"{content_key(source.path)}:{source.device_index}"
    script = chosen_script()
    return script_key(script, "allocator") if script else "sidebar"


def _source_controls() -> Record | RunScript | Open | None:
    options = [*BUILT_IN, OWN_MODEL, OWN_SCRIPT, EXAMPLE, DATA_FILE]
    if served := os.environ.get(OPEN_VARIABLE):
        options.insert(0, served)
    source = st.selectbox("Look at", options, format_func=lambda option: Path(str(option)).name, **lasting("source"))
    own = own_file("model") if source == OWN_MODEL else chosen_script()
    _note_subject(own.path if own else source)
    if source in BUILT_IN:
        return model_controls(source)
    if source == OWN_MODEL:
        st.page_link("pages/models.py", label=escape(own.name) if own else "Add it", icon=":material/upload_file:")
        return model_controls(own.path) if own else None
    if source == OWN_SCRIPT:
        return own_script_controls()
    if source == EXAMPLE:
        return example_controls()
    if source == DATA_FILE:
        return _data_file_controls()
    assert served
    return model_controls(served) if holds_a_model(Path(served)) else _open(served, Path(served).name)


def _note_subject(subject: str | None) -> None:
    """What other pages began for the one before is no longer wanted."""
    if st.session_state.get(_SUBJECT, subject) != subject:
        drop_unfinished_jobs()
    st.session_state[_SUBJECT] = subject


def _data_file_controls() -> Open | None:
    place = st.container()
    label = "A .dashlab run, or a PyTorch memory snapshot"
    uploader(
        "data", "upload", label, accept_data, help="Give several at once to compare the ranks of a job.", several=True
    )
    if not is_shared():
        name_box(
            "data",
            "path:data",
            "Path on this machine",
            accept_data,
            help="Of a file, or of a folder with one for each rank.",
        )
    with place:
        show_refusal("data")
        if not (file := own_file("data")):
            return None
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.markdown(f":material/description: {escape(file.name)}", width="stretch")
            st.button("Remove", on_click=forget, args=["data"], type="tertiary")
    return _open(file.path, file.name)


def accept_data(file: OwnFile) -> None:
    validate(file_or_ranks(file.path, file.name))


def _open(path: str, name: str) -> Open | None:
    file = rank_controls(path) if Path(path).is_dir() else OwnFile(path, name)
    return file and Open(file.path, file.name, st.session_state.get(device_key(file.path)))
