"""Carries a script's card, task and input sizes over to a model that takes its place."""

from typing import NamedTuple

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.usage import floor_bytes, wanted_over_time
from dashlab.records.models.info import ModelInfo
from dashlab.records.models.inputs import parse_inputs
from dashlab.records.sizes import format_size
from dashlab.records.specs import RunScript, RunSpec, source_of
from dashlab.ui.session.belongings import OwnFile
from dashlab.ui.session.own_files import content_key
from dashlab.ui.session.waiting import RUN_ON, RUN_SLOT, slot
from dashlab.ui.sidebar.allocator import CAPACITY
from dashlab.ui.sidebar.run_options import run_option_key

_CARRIED, _UNPLACED = "carried_from_script", "sizes_from_script"


class _Carried(NamedTuple):
    owner: str  # begins the keys of the model's controls
    script: str
    need: str  # with where that figure comes from
    sizes: list[int]  # of the input at the script's peak
    has_sizes: bool = False  # whether the model has a dimension for them


def carry_over(script: OwnFile, model: OwnFile) -> None:
    """For a callback. The task and the sizes are known only if the script has been run as the sidebar now has it."""
    chosen = st.session_state.spec and source_of(st.session_state.spec)
    if isinstance(chosen, RunScript):
        st.session_state.update({RUN_ON: "predicted", "target": chosen.target, CAPACITY: None})
    result, ran = slot(RUN_SLOT).result, slot(RUN_SLOT).last_spec
    if not (result and isinstance(ran, RunSpec) and source_of(ran) == chosen):
        return
    shown: AnalysedRun = result[1]
    source, trace = shown.run.source, shown.trace
    st.session_state.update({RUN_ON: "predicted", run_option_key("train"): source.trains})
    step = max(0, trace.step_at(int(wanted_over_time(trace).argmax())))
    sizes = list(trace.shapes[step].values()) if step < len(trace.shapes) else []
    need = f"{format_size(floor_bytes(trace))} ({source.requests})"
    st.session_state[_CARRIED] = _Carried(content_key(model.path), script.name, need, sizes)
    st.session_state[_UNPLACED] = True


def place_sizes(owner: str, info: ModelInfo) -> None:
    """Once the model's dimensions are known, and before their controls are drawn."""
    carried: _Carried | None = st.session_state.get(_CARRIED)
    if not (carried and carried.owner == owner and st.session_state.get(_UNPLACED)):
        return
    described = parse_inputs(info.setup.inputs) if info.takes_inputs else []
    names = described[0].dims if described else ("batch", "seq")
    if len(names) != len(carried.sizes) or info.dimensions.keys().isdisjoint(names):
        return  # the model may still be waiting for its arguments or its inputs
    del st.session_state[_UNPLACED]
    for name, size in zip(names, carried.sizes, strict=True):
        if name in info.dimensions:
            st.session_state.update({f"{owner}:shape:{name}:kind": "typed", f"{owner}:shape:{name}:typed": str(size)})
    st.session_state[_CARRIED] = carried._replace(has_sizes=all(n in info.dimensions or n.isdecimal() for n in names))


def difference_from_script(model: str) -> str:
    """Empty unless this model took a script's place."""
    carried: _Carried | None = st.session_state.get(_CARRIED)
    if not carried or carried.owner != content_key(model):
        return ""
    own = "type and optimizer" if carried.has_sizes else "sizes, type and optimizer"
    return (
        f"This is not {carried.script} itself, which needs {carried.need}. "
        f"The model's {own} are the sidebar's, so set them as in the script."
    )
