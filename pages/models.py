"""How do I analyse my own model, will it fit, and how does its memory grow?"""

import streamlit as st

from dashlab.features.sizing.ui.fit import fit_view
from dashlab.features.sizing.ui.law import LAW_TAB, law_view
from dashlab.features.sizing.ui.layers import layers_view
from dashlab.ui.session.current import current_model
from dashlab.ui.sidebar.own_model import model_loader

with st.container(border=True, key="model_loader"):
    model_loader()
run = current_model()

layers, fit, law = st.tabs(
    ["Layer shapes", "Will it fit?", LAW_TAB], key="view", on_change="rerun", bind="query-params"
)
if layers.open:
    with layers:
        layers_view(run)
if fit.open:
    with fit:
        fit_view(run)
if law.open:
    with law:
        law_view(run)
