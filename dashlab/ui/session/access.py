"""Who may use the dashboard. A server that others can reach asks for a join code, and shows none of its own files."""

import ipaddress
import os
import secrets
import time
from functools import cache

import streamlit as st


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_shared() -> bool:
    """Read from the settings in force, so that it holds however the server was started."""
    hosts = st.get_option("server.allowedHosts")
    return not (hosts and all(map(is_loopback, [st.get_option("server.address") or "", *hosts])))


@cache
def join_code() -> str:
    return os.environ.get("DASHLAB_JOIN_CODE") or "".join(
        secrets.choice("ABCDEFGHJKMNPQRSTUVWXYZ23456789") for _ in range(8)
    )


def require_join_code() -> None:
    if not is_shared() or st.session_state.get("joined"):
        return
    code = st.text_input("Join code", help="It is printed in the terminal of whoever started dashlab.", width=320)
    if secrets.compare_digest(code.strip().upper().encode(), join_code().upper().encode()):
        st.session_state.joined = True
        st.rerun()
    if code:
        time.sleep(1)
        st.error("That is not the join code.")
    st.stop()
