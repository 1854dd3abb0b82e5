"""The sidebar's controls for running a model."""

from dataclasses import replace
from typing import Any

import streamlit as st

from dashlab.jobs.law import law_job
from dashlab.records.cards import CARDS, card_in
from dashlab.records.models.info import ModelInfo, ModelOption, Setup
from dashlab.records.specs import FindLaw, Record
from dashlab.ui.changes import changed_options, changes_badge
from dashlab.ui.session.lasting import lasting
from dashlab.ui.session.own_files import content_key, note_opened, offer_last_opened
from dashlab.ui.session.waiting import RUN_ON, wait_for
from dashlab.ui.sidebar.allocator import CAPACITY, card_label
from dashlab.ui.sidebar.from_script import place_sizes
from dashlab.ui.sidebar.run_options import option_controls
from dashlab.ui.sidebar.shapes import shape_controls
from dashlab.ui.text import escape
from dashlab.workloads import BUILT_IN, SUGGESTED_SHAPES, model_path

_LAW_JOB = "law_job"
_RUN_ON_HELP = (
    "**cpu** measures a real run, and replays it through the CUDA allocator. **cuda**, where there is a GPU, records "
    "the real allocator. **predicted** traces what a GPU would be asked for, with no GPU and no memory for the tensors."
)
_HEAD_HELP = "The class decides the head and its loss. A language model's logits can take most of the memory."
_INPUTS_HELP = (
    "Sizes and names, as in `batch,3,height,width`. Add a type as in `batch,seq:int64`, a keyword as in "
    "`mask=batch,seq:bool`, and more inputs after semicolons. An entry of a dict is written "
    "`sample[image]=batch,3,32,32`."
)


def model_controls(model: str) -> Record | None:
    spec, owner = Record(model), model if model in BUILT_IN else content_key(model)
    changes = st.empty()
    info = _describe(spec, "model")
    if info is None:
        if model not in BUILT_IN:
            offer_last_opened("model")
        return None
    note_opened("model", model)
    if info.takes_inputs:
        spec, info = _setup_controls(spec, owner, info)
    else:
        spec, info = _class_control(spec, owner, info)
    if info is None:
        return None
    shapes_place = st.container()  # drawn last, since the mode decides the usual number of steps
    with st.container(key="run_on_section"):
        spec = _where_to_run(spec, info)
    with st.expander("Model and mode", key="mode_section"):
        if info.summary:
            st.caption(escape(info.summary))
        spec = option_controls(spec)
        if not info.takes_inputs:
            spec = replace(spec, options=_options(owner, info))
        if model in BUILT_IN:
            source = model_path(model)
            st.download_button(
                "Download the model file", source.read_bytes, source.name, on_click="ignore", type="tertiary"
            )
    if spec.generate and (info := _describe(spec, "generation")) is None:
        return None
    place_sizes(owner, info)
    with shapes_place:
        stream = shape_controls(owner, info, SUGGESTED_SHAPES.get(model, {}), spec)
    spec = replace(spec, stream=stream)
    with changes:
        changes_badge(changed_options(spec))
    st.session_state[_LAW_JOB] = law_job(spec, info)
    return spec


def chosen_law_job() -> FindLaw:
    """For the model that the sidebar has chosen, which there must be."""
    task: FindLaw = st.session_state[_LAW_JOB]
    return task


def _describe(spec: Record, purpose: str) -> ModelInfo | None:
    return wait_for(purpose, spec.description)


def _setup_controls(spec: Record, owner: str, first: ModelInfo) -> tuple[Record, ModelInfo | None]:
    """The class decides which arguments there are, and those and the inputs decide the dimensions."""
    spec, info = _class_control(spec, owner, first)
    if info is None:
        return spec, None
    owner = f"{owner}:{spec.setup.class_name or first.setup.class_name}"
    if info.options:
        with st.expander("Arguments", expanded=any(option.default is None for option in info.options)):
            spec = replace(spec, options=_options(owner, info))
    suggested = "; ".join(info.setup.inputs) or "such as batch,3,height,width"
    text = st.text_input("Inputs", placeholder=suggested, help=_INPUTS_HELP, **lasting(f"{owner}:inputs")).strip()
    inputs = [text] if text else []
    spec = replace(spec, setup=replace(spec.setup, inputs=inputs))
    return spec, _describe(spec, "inputs") if text or spec.options else info


def _class_control(spec: Record, owner: str, first: ModelInfo) -> tuple[Record, ModelInfo | None]:
    if len(first.classes) < 2:
        return spec, first
    usual, about = first.classes.index(first.setup.class_name), None if first.takes_inputs else _HEAD_HELP
    name = st.selectbox("Class", first.classes, usual, help=about, **lasting(f"{owner}:class"))
    is_usual = name == first.setup.class_name
    if first.takes_inputs or not is_usual:  # a config names its own class, where a file may leave it open
        spec = replace(spec, setup=Setup(name))
    return spec, first if is_usual else _describe(spec, "class")


def _where_to_run(spec: Record, info: ModelInfo) -> Record:
    places = ["cpu", "cuda", "predicted"] if info.cuda_available else ["cpu", "predicted"]
    place: Any = st.segmented_control(
        "Run on", places, default="cpu", required=True, size="small", help=_RUN_ON_HELP, **lasting(RUN_ON)
    )
    return replace(spec, predict=True, target=_target()) if place == "predicted" else replace(spec, device=place)


def _target() -> str:
    card = st.selectbox(
        "Card",
        list(CARDS),
        None,
        card_label,
        placeholder="None: no limit on memory",
        help="It sets the capacity, cuBLAS's workspace and which attention kernels there are.",
        **lasting("target"),
    )
    return card or card_in(st.session_state.get(CAPACITY) or "")


def _options(owner: str, info: ModelInfo) -> dict[str, str]:
    texts = {option.name: _option(owner, option) for option in info.options}
    return {name: text for name, text in texts.items() if text is not None}


def option_key(owner: str, option: ModelOption) -> str:
    return f"{owner}:option:{option.name}:{option.default!r}"


def _option(owner: str, option: ModelOption) -> str | None:
    """None while it is at its default."""
    label, default = escape(option.name), option.default
    state = lasting(option_key(owner, option))
    value: object
    if option.choices:
        value = st.selectbox(
            label, option.choices, option.choices.index(default) if default in option.choices else 0, **state
        )
    elif isinstance(default, bool):
        value = st.toggle(label, default, **state)
    elif isinstance(default, int | float) and abs(default) < 2**53:
        value = st.number_input(label, value=default, format="%g" if isinstance(default, float) else None, **state)
    else:
        value = st.text_input(label, "" if default is None else str(default), **state) or default
    return None if str(value) == str(default) else str(value)
