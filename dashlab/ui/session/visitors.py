"""Notices when a visitor has left, so that their jobs stop and their files go.

Streamlit keeps a closed tab's session for a while, in case it reconnects, and then until something happens to evict it.
"""

import asyncio
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import cast

import streamlit as st
from streamlit import runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx

_POLL_SECONDS = 1.0
_JOBS_KEPT_SECONDS = 15.0  # long enough for a connection that drops and comes back


@dataclass(eq=False)
class Visitor:
    session_id: str
    name: str = field(default_factory=lambda: uuid.uuid4().hex)  # for the queue; a session's id is its secret
    when_away: list[Callable[[], None]] = field(default_factory=list)  # they may yet come back
    when_gone: list[Callable[[], None]] = field(default_factory=list)
    seen_at: float = field(default_factory=time.monotonic)


_present: set[Visitor] = set()


def visitor() -> Visitor:
    if "visitor" not in st.session_state:
        context = get_script_run_ctx()
        st.session_state.visitor = Visitor(context.session_id if context else "")
        if runtime.exists():
            _present.add(st.session_state.visitor)
            _start_watching()
    found: Visitor = st.session_state.visitor
    return found


@cache
def _start_watching() -> None:
    threading.Thread(target=_watch, daemon=True).start()


def _watch() -> None:
    server = runtime.get_instance()
    loop = cast("asyncio.Future[None]", server.stopped).get_loop()  # sessions may be closed only from there
    # Just before Streamlit loses track of the session, after which it could not be closed.
    kept_seconds = st.get_option("server.disconnectedSessionTTL") - 2 * _POLL_SECONDS
    while True:
        time.sleep(_POLL_SECONDS)
        for one in _present.copy():
            if server.is_active_session(one.session_id):
                one.seen_at = time.monotonic()
                continue
            away_seconds = time.monotonic() - one.seen_at
            if away_seconds > min(_JOBS_KEPT_SECONDS, kept_seconds):
                for action in one.when_away:
                    action()
            if away_seconds > kept_seconds:
                _present.discard(one)
                loop.call_soon_threadsafe(server.close_session, one.session_id)
                for action in one.when_gone:
                    action()
