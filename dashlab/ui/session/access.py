"""Who may use the dashboard. A server that others can reach asks for a join code, and shows none of its own files."""

import ipaddress
import os
import secrets
import time
from functools import cache

import streamlit as st

from dashlab.ui.session.browser import browser_token

_joined: set[str] = set()  # browsers


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_shared() -> bool:
    """Read from the settings in force, so that it holds however the server was started.

    A join code that is set means visitors, even on loopback, where they come through a proxy.
    """
    if given_join_code():
        return True
    hosts = st.get_option("server.allowedHosts")
    return not (hosts and all(map(is_loopback, [st.get_option("server.address") or "", *hosts])))


def given_join_code() -> str:
    return os.environ.get("DASHLAB_JOIN_CODE", "").strip()


@cache
def join_code() -> str:
    return given_join_code() or "".join(secrets.choice("ABCDEFGHJKMNPQRSTUVWXYZ23456789") for _ in range(8))


def require_join_code() -> None:
    if not is_shared() or browser_token() in _joined:
        return
    code = st.text_input("Join code", help="It is printed in the terminal of whoever started dashlab.", width=320)
    if secrets.compare_digest(code.strip().upper().encode(), join_code().upper().encode()):
        _joined.add(browser_token())
        st.rerun()
    if code:
        time.sleep(1)
        st.error("That is not the join code.")
    st.stop()  # noqa: TID251 (no fragment has been drawn yet, and a link's values must wait for the code)
