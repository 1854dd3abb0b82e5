"""The model, the card and the task, which are the sidebar's own controls in one row."""

import streamlit as st

from dashlab.records.cards import CARDS, USUAL_CARD
from dashlab.records.specs import Record, source_of
from dashlab.ui.session.lasting import mirror
from dashlab.ui.session.waiting import RUN_ON
from dashlab.ui.sidebar.allocator import CAPACITY, card_label
from dashlab.ui.sidebar.own_model import model_picker
from dashlab.ui.sidebar.run_options import run_option_key
from dashlab.ui.sidebar.script import chosen_script
from dashlab.ui.sidebar.source import chosen_spec
from dashlab.workloads import BUILT_IN

PREDICTED: dict[str, object] = {RUN_ON: "predicted"}
_CARD, _TASK = "plan_card", "plan_task"
_TASKS = ("inference", "generation", "training")


def job_controls() -> None:
    if chosen_script():  # for which the page offers a model instead
        return
    spec = chosen_spec()
    run = source if spec and isinstance(source := source_of(spec), Record) else None
    mirror(_CARD, run.target or None if run else None)
    mirror(_TASK, _task_of(run) if run else None)
    model, card, task = st.columns([4, 3, 4], vertical_alignment="top")
    with model:
        model_picker(also=PREDICTED)
    capacity = st.session_state.get(CAPACITY)
    card.selectbox(
        "GPU",
        list(CARDS),
        format_func=card_label,
        key=_CARD,
        on_change=_take_card,
        placeholder=card_label(capacity or USUAL_CARD),
        index=None,
    )
    task.segmented_control("Task", _TASKS, key=_TASK, on_change=_take_task, required=True)
    if run and run.model in BUILT_IN:
        label = "This is a small built-in model. To try your own script, drop it into the box on the Overview"
        st.page_link("pages/overview.py", label=label, icon=":material/arrow_forward:")


def _task_of(run: Record) -> str:
    if run.train:
        return "training"
    return "generation" if run.generate else "inference"


def _take_card() -> None:
    st.session_state.update(PREDICTED | {"target": st.session_state[_CARD], CAPACITY: None})


def _take_task() -> None:
    task = st.session_state[_TASK]
    st.session_state.update(
        {run_option_key("train"): task == "training", run_option_key("generate"): task == "generation"}
    )
