"""Makes a page's control keep its value from page to page, and in the address bar."""

from typing import Any

import streamlit as st

from dashlab.ui.session.lasting import lasting
from dashlab.workloads import BUILT_IN


def kept(key: str) -> dict[str, Any]:
    """Arguments for a widget. A link to the user's own file would show something else, so then it stays out of it."""
    if st.session_state.get("source") in BUILT_IN:
        return {"key": key, "persist_state": "session", "bind": "query-params"}
    return lasting(key)
