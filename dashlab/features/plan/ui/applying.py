"""Puts an option into the sidebar, so that every page shows its run, while the plan stays that of the job before."""

from typing import NamedTuple

import streamlit as st

from dashlab.features.plan.analysis.edits import edited, page_job
from dashlab.features.plan.records import Edit, MakePlan
from dashlab.features.plan.ui.controls import PREDICTED
from dashlab.records.cards import parse_capacity
from dashlab.records.models.info import ModelInfo
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Record, Replay, source_of
from dashlab.ui.links.query import option_value
from dashlab.ui.session.lasting import lasting_key
from dashlab.ui.session.own_files import content_key
from dashlab.ui.sidebar.allocator import control_keys
from dashlab.ui.sidebar.model import option_key
from dashlab.ui.sidebar.run_options import options_state
from dashlab.ui.sidebar.shapes import fixed_size_state
from dashlab.ui.sidebar.source import chosen_spec
from dashlab.workloads import BUILT_IN

_APPLIED = "plan_applied"


class Planned(NamedTuple):
    job: MakePlan
    applied: Edit  # empty while the sidebar has the job itself


def planned(model: Record) -> Planned:
    """`model` stands in where the sidebar has none. Any move of the sidebar's makes its run the job to plan."""
    spec = chosen_spec()
    run = source if spec and isinstance(source := source_of(spec), Record) else model
    choice = spec.choice if isinstance(spec, Replay) and spec.of == run else run.placed_under
    job = page_job(run, choice)
    before: Planned | None = st.session_state.get(_APPLIED)
    return before if before and edited(before.job.run, before.applied) == job.run else Planned(job, Edit())


def apply(shown: Planned, edit: Edit, info: ModelInfo) -> None:
    """In place of the edit that was applied before. A callback, as it sets the sidebar's controls."""
    run = edited(shown.job.run, edit)
    owner, sizes = run.model if run.model in BUILT_IN else content_key(run.model), run.stream.dimensions
    state = PREDICTED | options_state(run) | {"source": _source_of(run), "target": run.target or None}
    for name in shown.applied.shapes | edit.shapes:
        if name in sizes:
            state |= fixed_size_state(owner, name, int(sizes[name]))
    for option in info.options:
        if option.name in shown.applied.model_options | edit.model_options:
            text = run.options.get(option.name, str(option.default))
            state[option_key(owner, option)] = option_value(option, text)
    state[control_keys("sidebar", AllocatorChoice(capacity_bytes=parse_capacity(run.target)))["alloc_conf"]] = (
        run.placed_under.alloc_conf or None
    )
    st.session_state.update(state | {lasting_key(_APPLIED): Planned(shown.job, edit)})


def _source_of(run: Record) -> str:
    """The sidebar's choice, which is a recording or a script where a built-in model stands in."""
    spec = chosen_spec()
    return str(st.session_state.source) if spec and isinstance(source_of(spec), Record) else run.model
