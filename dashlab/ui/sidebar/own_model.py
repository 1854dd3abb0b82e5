"""Takes a visitor's own model, by upload, path, editor or name, and makes it the one that every page shows."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import streamlit as st

from dashlab.formats.model_kind import FORMATS
from dashlab.jobs.hub import fetch_config, hub_name
from dashlab.jobs.validation import resolve_model, validate
from dashlab.records.errors import InputError
from dashlab.records.specs import Describe
from dashlab.ui.session.access import is_shared
from dashlab.ui.session.uploads import keep_file, keep_upload
from dashlab.ui.text import escape

OWN_MODEL = "your model"  # among the sidebar's sources
_EXAMPLE = """\
import torch
from torch import nn

def build(width=32):  # keyword parameters become controls
    return nn.Sequential(nn.Conv2d(3, width, 3, stride=2, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3))

def inputs(batch=4, height=224, width=224):  # the parameters are the dynamic dimensions
    return torch.rand(batch, 3, height, width)
"""


class OwnModel(NamedTuple):
    path: str
    name: str


def own_model() -> OwnModel | None:
    model: OwnModel | None = st.session_state.get("own_model")
    return model


def model_loader() -> None:
    ways = {"Upload": _upload, "Path": _path, "Editor": _editor, "Hugging Face": _hub}
    if is_shared():
        del ways["Path"]
    choice, widget = st.columns([9, 14], vertical_alignment="top")
    way = choice.segmented_control(
        "Add your own model", list(ways), default="Upload", required=True, key="way", persist_state="session"
    )
    with st.container() if way == "Editor" else widget:
        ways[way or "Upload"]()
    if error := st.session_state.pop("own_model_error", ""):
        st.error(escape(error))


def _use(key: str, find: Callable[..., OwnModel]) -> None:
    """A callback, so that the sidebar, which is drawn first, already shows the model."""
    if not (given := st.session_state[key]):
        return
    try:
        model = find(given)
        validate(Describe(model.path))
        st.session_state.update(own_model=model, source=OWN_MODEL)
    except InputError as error:
        st.session_state.own_model_error = str(error)
        if (last := own_model()) and not Path(last.path).exists():  # the refused upload took its place
            del st.session_state["own_model"]


def _upload() -> None:
    st.file_uploader(
        "A .py with an nn.Module, a zip, .pt2, TorchScript, ONNX or config.json",
        key="model_upload",
        help="It runs in a sandbox." if is_shared() else "It runs with your permissions, as `python model.py` would.",
        on_change=_use,
        args=("model_upload", lambda upload: OwnModel(str(keep_upload("model", upload)), upload.name)),
    )


def _path() -> None:
    def find(text: str) -> OwnModel:
        text = text.strip().strip("\"'")
        return OwnModel(resolve_model(text), Path(text).name)

    help_text = f"To {FORMATS}. Changes to the file are noticed."
    _text_box("Path on this machine", "model_path", find, help=help_text, placeholder="~/project/model.py")


def _hub() -> None:
    def find(text: str) -> OwnModel:
        if not (name := hub_name(text)):
            raise InputError(f"{text[:60]!r} is not a model's name. Write one such as openai-community/gpt2.")
        return OwnModel(str(fetch_config(name)), name)

    help_text = "Only its config.json is fetched. No weights are downloaded, and no code from the Hub is run."
    _text_box("Model name", "model_name", find, help=help_text, placeholder="openai-community/gpt2")


def _text_box(label: str, key: str, find: Callable[[str], OwnModel], help: str, placeholder: str) -> None:
    st.text_input(
        label, key=key, help=help, placeholder=placeholder, on_change=_use, args=(key, find), persist_state="session"
    )


def _editor() -> None:
    def find(text: str) -> OwnModel:
        return OwnModel(str(keep_file("editor", "model.py", text.encode(errors="replace"))), "model.py")

    label = "A model file, as here, or any Python with an `nn.Module`"
    text = st.text_area(label, _EXAMPLE, height="content", key="model_code", persist_state="session")
    with st.container(horizontal=True):
        st.button("Use this model", type="primary", on_click=_use, args=("model_code", find))
        st.download_button("Download it", text, "model.py", on_click="ignore", type="tertiary")
