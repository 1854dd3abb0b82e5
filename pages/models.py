"""How do I analyse my own model, and how does its memory grow?"""

import streamlit as st

from dashlab.features.sizing.ui.fit import FIT_TAB
from dashlab.features.sizing.ui.law import LAW_TAB, law_view
from dashlab.features.sizing.ui.layers import layers_view
from dashlab.ui.links.address import move_to
from dashlab.ui.session.current import current_model
from dashlab.ui.sidebar.own_model import model_loader

top = st.container()
layers, law, fit = st.tabs(["Layer shapes", LAW_TAB, FIT_TAB], key="view", on_change="rerun", bind="query-params")
if layers.open:
    with top.container(border=True, key="model_loader"):
        model_loader()
    with layers:
        layers_view(current_model())
if law.open:
    with law:
        law_view(current_model())
if fit.open:  # released links name this tab. It is last, so that arrow keys reach the others before leaving the page
    move_to("pages/plan.py", FIT_TAB)
