"""What did the compiler fuse, what not, why, and when does it compile again?"""

import streamlit as st

from dashlab.features.convolutions.ui import convolution_view
from dashlab.features.fusion.ui.compare import compare_view
from dashlab.features.fusion.ui.plan import plan_view
from dashlab.features.fusion.ui.stream import stream_view
from dashlab.features.strategies.ui import strategy_view
from dashlab.ui.session.current import current_model

VIEWS = {
    "The plan": plan_view,
    "Compare": compare_view,
    "Over the stream": stream_view,
    "Strategies": strategy_view,
}

*tabs, convolutions = st.tabs([*VIEWS, "Kernel choice"], key="view", on_change="rerun", bind="query-params")
for tab, view in zip(tabs, VIEWS.values(), strict=True):
    if tab.open:
        with tab:
            view(current_model())
if convolutions.open:
    with convolutions:
        convolution_view()
