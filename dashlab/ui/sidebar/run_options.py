"""The controls of a run's declared options."""

from dataclasses import replace
from typing import Any

import streamlit as st

from dashlab.records.run_options import RunOption
from dashlab.records.specs import RUN_OPTIONS, Record
from dashlab.ui.session.lasting import lasting


def option_controls(run: Record) -> Record:
    """Whether a control is shown can depend on those above it. A hidden option stays at its default."""
    for option in RUN_OPTIONS:
        if option.offer.label and option.applies_to(run):
            run = replace(run, **{option.name: option_control(option)})
    return run


def options_state(run: Record) -> dict[str, object]:
    """The values with which the controls describe this run."""
    return {run_option_key(option.name): getattr(run, option.name) for option in RUN_OPTIONS if option.offer.label}


def option_control(option: RunOption) -> Any:
    offer = option.offer
    common: dict[str, Any] = lasting(run_option_key(option.name)) | {"help": offer.about or None}
    buttons: dict[str, Any] = common | {"default": option.default, "required": True, "size": "small"}
    if offer.words:
        return st.segmented_control(offer.label, [False, True], format_func=offer.words.__getitem__, **buttons)
    if option.choices:
        return st.segmented_control(offer.label, option.choices, **buttons)
    if option.kind is bool:
        return st.toggle(offer.label, option.default, **common)
    if option.kind is int:
        return st.number_input(offer.label, offer.least, value=option.default, **common)
    return option.parse(st.text_input(offer.label, option.default, **common).strip())


def run_option_key(name: str) -> str:
    return f"run:{name}"
