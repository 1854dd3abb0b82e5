"""The sidebar's controls for running a model."""

from dataclasses import replace
from typing import Any

import streamlit as st

from dashlab.records.specs import Describe, ModelInfo, Option, Record
from dashlab.ui.shape_controls import shape_controls
from dashlab.ui.text import escape
from dashlab.ui.waiting import wait_for
from dashlab.workloads import BUILT_IN, SUGGESTED_SHAPES, model_path


def model_controls(model: str) -> Record | None:
    info = wait_for("model", Describe(model), lambda job: job.read(ModelInfo))
    if info is None:
        return None
    spec = Record(model, shape_controls(model, info.dimensions, SUGGESTED_SHAPES.get(model, {})))
    with st.expander("Model and mode"):
        if info.summary:
            st.caption(escape(info.summary))
        texts = {option.name: _option(model, option) for option in info.options}
        spec = replace(spec, options={name: text for name, text in texts.items() if text is not None})
        if _choose("Mode", ["inference", "training"]) == "training":
            spec = replace(spec, train=True, optimizer=_choose("Optimizer", ["adamw", "sgd", "none"]))
        spec = replace(spec, dtype=_choose("Data type", ["float32", "bfloat16"]))
        no_gpu = "torch finds no GPU here, so requests are measured on the CPU and replayed through the CUDA allocator."
        available = info.cuda_available
        spec = replace(
            spec, device=_choose("Run on", ["cpu", "cuda"], disabled=not available, help=None if available else no_gpu)
        )
        if spec.device == "cpu":
            caches = (
                "oneDNN keeps a compiled kernel for every shape it has seen. Turn that off to compare resident memory."
            )
            spec = replace(
                spec, kernel_caches=st.toggle("Kernel caches", True, key="caches", help=caches, persist_state="session")
            )
        if model in BUILT_IN:
            source = model_path(model)
            st.download_button(
                "Download the model file", source.read_bytes, source.name, on_click="ignore", type="tertiary"
            )
    return spec


def _choose(label: str, options: list[str], **more: Any) -> Any:
    return st.segmented_control(
        label,
        options,
        default=options[0],
        required=True,
        key=f"run:{label}",
        persist_state="session",
        size="small",
        **more,
    )


def _option(model: str, option: Option) -> str | None:
    """None while it is at its default."""
    label, default = escape(option.name), option.default
    state: dict[str, Any] = {"key": f"{model}:option:{option.name}:{default!r}", "persist_state": "session"}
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
