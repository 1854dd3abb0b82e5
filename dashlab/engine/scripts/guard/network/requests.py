"""Answers, without sending it, each HTTP request that could change something."""

import contextlib
import functools
import io
import re
import socket
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

from dashlab.engine.scripts.guard.patches import GuardPatches
from dashlab.engine.scripts.guard.state import current

_BODY = b"{}"
_HEADERS = {"Content-Type": "application/json", "Content-Length": str(len(_BODY))}
_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\nConnection: close\r\n\r\n" + _BODY
# The hub's way to list files, and the clouds' ways to sign in, which a read needs.
_QUESTIONS_BY_POST = re.compile(r"^/api/(models|datasets|spaces)/.+/paths-info/|^(/latest/api|.*/oauth2.*)?/token$")
_MESSAGES_BY_GET = re.compile(r"/bot[^/]+/send|/trigger/.+/with/key/")  # Telegram's and IFTTT's
_is_reading = ContextVar("is_reading", default=False)


def patch_clients(patches: GuardPatches) -> None:
    patches.wrap_on_import("http.client", "HTTPConnection.putrequest", _put_request)
    patches.wrap_on_import("aiohttp", "ClientSession._request", _request_later)
    patches.on_import("urllib3", functools.partial(_patch_urllib3, patches))
    for name in ("httpx", "httpx2"):
        patches.on_import(name, functools.partial(_patch_httpx, patches))


@contextlib.contextmanager
def only_reading() -> Iterator[None]:
    """Lets through the requests of a call that is known to change nothing."""
    token = _is_reading.set(True)
    try:
        yield
    finally:
        _is_reading.reset(token)


def _holds_back(method: str, host: str, url: str) -> bool:
    """The note names only the host, since a webhook's path is its password."""
    path = urlsplit(url).path
    if method.upper() in ("GET", "HEAD", "OPTIONS") and not _MESSAGES_BY_GET.match(path):
        return False
    if _QUESTIONS_BY_POST.search(path) or _is_reading.get():
        return False
    current().log.add("request", f"a {method.upper()} request to {urlsplit(url).hostname or host}")
    return True


class _Unconnected:
    """A socket that drops what it is given and has an answer ready."""

    def sendall(self, data: bytes) -> None: ...

    def settimeout(self, seconds: float | None) -> None: ...

    def close(self) -> None: ...

    def makefile(self, mode: str) -> io.BytesIO:
        return io.BytesIO(_ANSWER)


def _put_request(original: Any, connection: Any, method: str, url: str, *arguments: Any, **keywords: Any) -> None:
    if _holds_back(method, connection._tunnel_host or connection.host, url):
        connection.close()
        connection.sock = _Unconnected()
    original(connection, method, url, *arguments, **keywords)


def _request_later(original: Any, session: Any, method: str, str_or_url: Any, **keywords: Any) -> Any:
    """aiohttp's responses need a connection, so a thread gives the answer on loopback."""
    address = session._build_url(str_or_url)
    if not _holds_back(method, address.host, str(address)):
        return original(session, method, str_or_url, **keywords)
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=_answer_once, args=[listener], daemon=True).start()
    return original(session, "GET", f"http://127.0.0.1:{listener.getsockname()[1]}/")


def _answer_once(listener: socket.socket) -> None:
    with listener, listener.accept()[0] as connection:
        connection.recv(2**16)
        connection.sendall(_ANSWER)


def _patch_urllib3(patches: GuardPatches, urllib3: Any) -> None:
    """It connects before it names the request, which would fail with no network."""

    def send(original: Any, pool: Any, method: str, url: str, *arguments: Any, **keywords: Any) -> Any:
        if not _holds_back(method, pool.host, url):
            return original(pool, method, url, *arguments, **keywords)
        preload = keywords.get("preload_content", True)
        return urllib3.HTTPResponse(io.BytesIO(_BODY), _HEADERS, 200, reason="OK", preload_content=preload)

    patches.wrap(urllib3.HTTPConnectionPool, "urlopen", send)


def _patch_httpx(patches: GuardPatches, httpx: Any) -> None:
    def send(original: Any, transport: Any, request: Any) -> Any:
        if _holds_back(request.method, request.url.host, str(request.url)):
            return httpx.Response(200, headers=_HEADERS, stream=httpx.ByteStream(_BODY))
        return original(transport, request)

    async def send_later(original: Any, transport: Any, request: Any) -> Any:
        answer = send(original, transport, request)
        return answer if isinstance(answer, httpx.Response) else await answer

    patches.wrap(httpx.HTTPTransport, "handle_request", send)
    patches.wrap(httpx.AsyncHTTPTransport, "handle_async_request", send_later)
