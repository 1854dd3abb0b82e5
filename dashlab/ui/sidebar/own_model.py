"""Takes a visitor's own model, by upload, path, editor or name, and makes it the one that every page shows."""

from pathlib import Path

import streamlit as st

from dashlab.formats.model_kind import FORMATS
from dashlab.formats.python_source import defines_a_model
from dashlab.jobs.hub import fetch_config, hub_name
from dashlab.jobs.validation import resolve_model, validate
from dashlab.records.errors import InputError
from dashlab.records.specs import Describe
from dashlab.ui.session.access import is_shared
from dashlab.ui.session.belongings import OwnFile
from dashlab.ui.session.lasting import OF_A_FILE, lasting, mirror
from dashlab.ui.session.own_files import name_box, own_file, show_refusal, take_content, take_file, take_named, uploader
from dashlab.ui.sidebar.from_script import carry_over
from dashlab.ui.text import escape
from dashlab.workloads import BUILT_IN
from dashlab.workloads.well_known import WELL_KNOWN

OWN_MODEL = "your model"  # among the sidebar's sources
_CODE = f"{OF_A_FILE}editor"
_PICKED = "picked_model"
_HUB_HELP = "Only its config.json is fetched. No weights are downloaded, and no code from the Hub is run."
_EXAMPLE = """\
import torch
from torch import nn

def build(width=32):  # keyword parameters become controls
    return nn.Sequential(nn.Conv2d(3, width, 3, stride=2, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3))

def inputs(batch=4, height=224, width=224):  # the parameters are the dynamic dimensions
    return torch.rand(batch, 3, height, width)
"""


def model_loader() -> None:
    ways = {"Upload": _upload, "Path": _path, "Editor": _editor, "Hugging Face": _hub}
    if is_shared():
        del ways["Path"]
    choice, widget = st.columns([9, 14], vertical_alignment="top")
    way = choice.segmented_control("Add your own model", list(ways), default="Upload", required=True, **lasting("way"))
    with st.container() if way == "Editor" else widget:
        ways[way or "Upload"]()
    show_refusal("model")


def model_picker(
    label: str = "Model", also: dict[str, object] | None = None, in_place_of: OwnFile | None = None
) -> None:
    """One box that offers the well-known models and takes any Hugging Face name. It shows the model in use.

    `also` holds the values that other controls are given when a model is taken. `in_place_of` is a script.
    """

    def accept(model: OwnFile) -> None:
        accept_model(model)
        for key, value in (also or {}).items():
            st.session_state[key] = value
        if in_place_of:
            carry_over(in_place_of, model)

    def arrive() -> None:
        if (text := (st.session_state[_PICKED] or "").strip()) in BUILT_IN:
            st.session_state.source = text
        elif held and text == held.name:
            take_file("model", held, accept)
        elif text:
            take_named("model", text, accept, on_the_hub)

    held, source = own_file("model"), st.session_state.get("source")
    names = dict.fromkeys([*([held.name] if held else []), *WELL_KNOWN, *([source] if source in BUILT_IN else [])])
    shown = held.name if held and source == OWN_MODEL else source
    mirror(_PICKED, shown if shown in names else None)
    st.selectbox(
        label,
        list(names),
        index=None,
        key=_PICKED,
        on_change=arrive,
        accept_new_options=True,
        placeholder="Pick one, or type a Hugging Face name",
        help=f"Pick one, which needs no network, or type any Hugging Face name. {_HUB_HELP}",
    )
    show_refusal("model")


def offer_a_model(script: OwnFile) -> None:
    """For a view that needs a model while the sidebar looks at a script."""

    def accept(model: OwnFile) -> None:
        accept_model(model)
        carry_over(script, model)

    name, model = escape(script.name), own_file("model")
    has_model = script.path.endswith(".zip") or defines_a_model(Path(script.path).read_bytes())
    st.info(
        f"This view needs a model that it can call at other shapes, and {name} is a script."
        + ("" if has_model else " It defines no model of its own, so pick the one that it loads.")
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        about = "It finds an `nn.Module` there, and keeps the script's card, task and input sizes."
        if model and model != script:
            about += f" It takes the place of {escape(model.name)}."
            st.button(f"Look at {escape(model.name)}", on_click=st.session_state.update, args=[{"source": OWN_MODEL}])
        if has_model:
            take_it = ["model", script, accept]
            st.button(f"Take the model from {name}", on_click=take_file, args=take_it, help=about, type="primary")
        built_in = {"source": BUILT_IN[0]}
        st.button(f"Look at the built-in {BUILT_IN[0]}", on_click=st.session_state.update, args=[built_in])
        st.page_link("pages/overview.py", label="The script's memory", icon=":material/arrow_forward:")
    model_picker("Or the model that it loads" if has_model else "The model that it loads", in_place_of=script)


def accept_model(model: OwnFile) -> None:
    validate(Describe(model.path))
    st.session_state.source = OWN_MODEL


def _upload() -> None:
    label = "A .py with an nn.Module, a zip, .pt2, TorchScript, ONNX or config.json"
    runs = "It runs in a sandbox." if is_shared() else "It runs with your permissions, as `python model.py` would."
    uploader("model", "model_upload", label, accept_model, help=runs)


def _path() -> None:
    def find(text: str) -> OwnFile:
        return OwnFile(resolve_model(text), Path(text).name)

    help_text = f"To {FORMATS}. Changes to the file are noticed."
    example = "~/project/model.py"
    name_box("model", "model_path", "Path on this machine", accept_model, find, help=help_text, placeholder=example)


def _hub() -> None:
    def pick() -> None:
        take_named("model", st.session_state.well_known or "", accept_model, on_the_hub)

    name_box(
        "model",
        "model_name",
        "Model name",
        accept_model,
        on_the_hub,
        help=_HUB_HELP,
        placeholder="openai-community/gpt2",
    )
    st.session_state.well_known = None  # it acts as a row of buttons
    st.pills("Or one that needs no network", WELL_KNOWN, key="well_known", on_change=pick)


def on_the_hub(text: str) -> OwnFile:
    if not (name := hub_name(text)):
        raise InputError(f"{text[:60]!r} is not a model's name. Write one such as openai-community/gpt2.")
    return OwnFile(str(fetch_config(name)), name)


def _editor() -> None:
    def use() -> None:
        take_content("model", "model.py", st.session_state[_CODE].encode(errors="replace"), accept_model)

    label = "A model file, as here, or any Python with an nn.Module"
    text = st.text_area(label, _EXAMPLE, height="content", **lasting(_CODE))
    with st.container(horizontal=True):
        st.button("Use this model", type="primary", on_click=use)
        st.download_button("Download it", text, "model.py", on_click="ignore", type="tertiary")
