"""The sidebar: what to look at, chosen once for every page."""

import os
import tempfile
from pathlib import Path

import streamlit as st

from dashlab.jobs.validation import resolve_path
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.specs import Open, Record, Replay, RunSpec
from dashlab.ui.access import is_shared
from dashlab.ui.allocator_controls import allocator_controls
from dashlab.ui.model_controls import model_controls
from dashlab.ui.text import escape
from dashlab.workloads import BUILT_IN

OPEN_VARIABLE = "DASHLAB_OPEN"  # how `dashlab serve FILE` names its file
_MODEL_FILE, _DATA_FILE = "your model file", "a saved run or snapshot"
TEMPLATE = "template"  # in the session: how to make the kind of file that the sidebar is waiting for
_TEMPLATES = {
    _MODEL_FILE: """\
def build(width=256):  # keyword parameters become controls
    return torch.nn.Linear(width, width)

def inputs(batch=4, seq=128):  # the parameters are the dynamic dimensions
    return torch.rand(batch, seq, 256)""",
    _DATA_FILE: """\
with dashlab.record("run.dashlab") as run:  # or: dashlab run MODEL -o run.dashlab
    for batch in loader:
        train_on(batch)
        run.step()""",
}


def draw_sidebar() -> None:
    """Leaves what was chosen for `chosen_spec`."""
    spec: RunSpec | None
    with st.sidebar:
        try:
            source = _source_controls()
            st.session_state[TEMPLATE] = None if source else _TEMPLATES.get(st.session_state.source)
            choice = allocator_controls(source) if source else None
            spec = Replay(source, choice) if source and choice else source
        except InputError as error:
            st.error(escape(str(error)))
            spec = None
    st.session_state.spec = spec


def chosen_spec() -> RunSpec | None:
    spec: RunSpec | None = st.session_state.spec
    return spec


def device_key(path: str) -> str:
    return f"device:{path}"


def _source_controls() -> Record | Open | None:
    served = os.environ.get(OPEN_VARIABLE)
    # There is no sandbox for programs, so a shared server runs only its own.
    options = [*[served] * bool(served), *BUILT_IN, *[_MODEL_FILE] * (not is_shared()), _DATA_FILE]
    source = st.selectbox("Look at", options, format_func=lambda option: Path(str(option)).name, key="source")
    if source in BUILT_IN:
        return model_controls(source)
    if source == _MODEL_FILE:
        path = _path_input("model", "A Python file with `build()` and `inputs()`. It runs with your permissions.")
        return model_controls(path) if path else None
    if source == _DATA_FILE:
        return _data_file_controls()
    assert served
    return model_controls(served) if served.lower().endswith(".py") else _open(served, Path(served).name)


def _path_input(kind: str, help_text: str) -> str | None:
    text = st.text_input("Path on this machine", key=f"path:{kind}", help=help_text, persist_state="session")
    return resolve_path(text) if (text := text.strip().strip("\"'")) else None


def _data_file_controls() -> Open | None:
    upload = st.file_uploader("A .dashlab run, or a PyTorch memory snapshot", key="upload")
    if upload:
        limits.FILE_BYTES.check(upload.size, f"{upload.name} is too large")
        if st.session_state.get("upload_id") != upload.file_id:
            # The folder is removed when the session, or its next upload, lets go of it.
            st.session_state.upload_folder = tempfile.TemporaryDirectory(prefix="dashlab-upload-")
            Path(st.session_state.upload_folder.name, "upload").write_bytes(upload.getbuffer())
            st.session_state.upload_id = upload.file_id
        return _open(str(Path(st.session_state.upload_folder.name, "upload")), upload.name)
    path = None if is_shared() else _path_input("data", "Quicker than uploading a large file.")
    return _open(path, Path(path).name) if path else None


def _open(path: str, name: str) -> Open:
    return Open(path, name, st.session_state.get(device_key(path)))
