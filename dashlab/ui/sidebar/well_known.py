"""Sets the sidebar to a prediction of a well-known model, for a button that shows an example."""

import streamlit as st

from dashlab.records.specs import Record
from dashlab.ui.session.own_files import content_key, take
from dashlab.ui.session.waiting import RUN_ON
from dashlab.ui.sidebar.allocator import CAPACITY
from dashlab.ui.sidebar.own_model import accept_model, on_the_hub
from dashlab.ui.sidebar.run_options import options_state
from dashlab.ui.sidebar.shapes import fixed_size_state


def choose_well_known(run: Record, sizes: dict[str, int]) -> None:
    """`run` has the model's name, the card and the options. For a callback."""
    take("model", config := on_the_hub(run.model), accept_model)
    st.session_state.update(options_state(run) | {RUN_ON: "predicted", "target": run.target, CAPACITY: None})
    for dimension, size in sizes.items():
        st.session_state.update(fixed_size_state(content_key(config.path), dimension, size))
