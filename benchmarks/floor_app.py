"""The floor for any repaint: a widget and a chart of 100 bars."""

import numpy as np
import plotly.graph_objects as go
import streamlit as st

position = st.slider("Position", 0, 1000, key="moment")
view = st.segmented_control("View", ["first", "second"], default="first", required=True)
heights = np.random.default_rng([position, view == "first"]).random(100)
st.plotly_chart(go.Figure(go.Bar(y=heights)), key="chart")
