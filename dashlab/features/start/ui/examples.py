"""An example of each way in, at the size of a real job. Each sets the controls, as a user could."""

import streamlit as st

from dashlab.features.start.ui.opening import OVERVIEW, PLAN, Destination
from dashlab.records.specs import Record, RunScript
from dashlab.ui.sidebar.script import example_script, example_state
from dashlab.ui.sidebar.well_known import choose_well_known

CARD = "rtx-4090"
FAILING_ARGUMENTS = ["--width", "2048", "--layers", "12", "--batch-size", "5", "--max-length", "2048"]
MODEL, LENGTH = "llama-3.1-8b", 2048
LESSON = "peak"


def failing_script() -> Destination:
    st.session_state.update(example_state(RunScript(example_script().path, FAILING_ARGUMENTS, target=CARD)))
    return OVERVIEW


def fine_tune() -> Destination:
    choose_well_known(Record(MODEL, train=True, dtype="bfloat16", target=CARD), {"batch": 1, "seq": LENGTH})
    return PLAN


def lesson() -> Destination:
    return Destination("pages/lessons.py", (("lesson", LESSON),))
