"""How does this tensor lie in memory, and where does my model copy without saying so?"""

import streamlit as st

from dashlab.features.strides.ui.chain_controls import PLAYGROUND
from dashlab.features.strides.ui.copies import copies_view
from dashlab.features.strides.ui.layout_costs import layout_cost_view
from dashlab.features.strides.ui.playground import playground

VIEWS = {PLAYGROUND: playground, "What a layout costs": layout_cost_view, "Copies in the model": copies_view}

headline = st.container(key="stride_headline", gap="xsmall")
tabs = st.tabs(list(VIEWS), key="view", on_change="rerun", bind="query-params")
for tab, view in zip(tabs, VIEWS.values(), strict=True):
    if tab.open:
        with tab:
            view(headline)
