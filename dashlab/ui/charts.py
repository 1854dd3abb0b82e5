"""Puts a figure on the page."""

import plotly.graph_objects as go
import streamlit as st


def show_chart(figure: go.Figure, key: str, alt: str) -> None:
    st.plotly_chart(figure, key=key, alt=alt, config={"displayModeBar": False})


def show_wide_chart(figure: go.Figure, key: str, alt: str) -> None:
    """For long labels or many cells. On a phone it keeps a legible width, and scrolls sideways."""
    with st.container(key=f"wide:{key}"):
        show_chart(figure, key, alt)
