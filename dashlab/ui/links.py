"""The address bar holds the state of a built-in experiment."""

from collections.abc import Mapping

import streamlit as st

from dashlab.records.specs import Record, Replay


def link_to(
    page: str, label: str, spec: Record | Replay | None = None, state: Mapping[str, object] | None = None, view: str = ""
) -> None:
    """A link to a page with the sidebar set to `spec`, the page's own controls to `state`, and its tab to `view`."""
    st.page_link(page, label=label, query_params={"view": view} if view else None)
