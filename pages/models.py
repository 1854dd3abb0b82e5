"""How do I analyse my own model, and how does its memory grow?"""

import streamlit as st

from dashlab.features.sizing.ui.fit import FIT_TAB
from dashlab.features.sizing.ui.law import LAW_TAB, law_view
from dashlab.features.sizing.ui.layers import layers_view
from dashlab.ui.session.current import current_model
from dashlab.ui.sidebar.own_model import model_loader

with st.container(border=True, key="model_loader"):
    model_loader()
run = current_model()

layers, fit, law = st.tabs(["Layer shapes", FIT_TAB, LAW_TAB], key="view", on_change="rerun", bind="query-params")
if layers.open:
    with layers:
        layers_view(run)
if fit.open:  # released links name this tab, whose view is on another page
    kept = [(name, text) for name in st.query_params for text in st.query_params.get_all(name)]
    st.switch_page("pages/plan.py", query_params=kept)
if law.open:
    with law:
        law_view(run)
