"""Where a timing that needs no model is taken."""

from typing import Any, Literal

import streamlit as st

from dashlab.records.specs import Describe
from dashlab.ui.session.lasting import lasting
from dashlab.ui.session.waiting import wait_for
from dashlab.workloads import BUILT_IN


def device_control() -> Literal["cpu", "cuda"]:
    """It is drawn only where there is a GPU."""
    info = wait_for("device", Describe(BUILT_IN[0]))
    if not (info and info.cuda_available):
        return "cpu"
    device: Any = st.segmented_control(
        "Time it on", ["cpu", "cuda"], default="cpu", required=True, size="small", **lasting("timing_device")
    )
    return device
