"""Recognises a browser after a reload, which Streamlit treats as a new visitor."""

import secrets

import streamlit as st
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

COOKIE = "dashlab_browser"


def browser_token() -> str:
    """A secret of this browser's. One that refuses cookies gets another with each load."""
    if COOKIE not in st.session_state:
        st.session_state[COOKIE] = st.context.cookies.get(COOKIE) or secrets.token_urlsafe()
    token: str = st.session_state[COOKIE]
    return token


class GiveCookie:
    """Middleware that sends a token with the page, to a browser that has none."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if headers.get("content-type", "").startswith("text/html") or message["status"] == 304:
                    headers.append("set-cookie", f"{COOKIE}={secrets.token_urlsafe()}; Path=/; HttpOnly; SameSite=Lax")
            await send(message)

        is_new = scope["type"] == "http" and COOKIE not in HTTPConnection(scope).cookies
        await self._app(scope, receive, send_with_cookie if is_new else send)
