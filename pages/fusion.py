"""What did the compiler fuse, what not, why, and when does it compile again?"""

import streamlit as st

from dashlab.ui.convolution_view import convolution_view
from dashlab.ui.current import current_model
from dashlab.ui.fusion.compare_view import compare_view
from dashlab.ui.fusion.plan_view import plan_view
from dashlab.ui.fusion.stream_view import stream_view
from dashlab.ui.strategy_view import strategy_view

VIEWS = {
    "The plan": plan_view,
    "Compare": compare_view,
    "Over the stream": stream_view,
    "Strategies": strategy_view,
    "Kernel choice": convolution_view,
}

run = current_model()
tabs = st.tabs(list(VIEWS), key="view", on_change="rerun", bind="query-params")
for tab, view in zip(tabs, VIEWS.values(), strict=True):
    if tab.open:
        with tab:
            view(run)
