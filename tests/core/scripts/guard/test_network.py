"""Every client is pointed at a server on loopback, which must hear only reads."""

import json
import smtplib
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import aiohttp
import httpx2
import huggingface_hub
import pytest
import requests
import transformers

from tests.support.loops import awaited


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            listener.heard.append(f"{self.command} {self.path}")
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"real": true}')

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

        def log_message(self, *arguments): ...

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.heard, listener.url = [], f"http://127.0.0.1:{listener.server_port}"
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        yield listener
        listener.shutdown()


async def by_aiohttp(method, url):
    async with aiohttp.ClientSession() as session, session.request(method, url, data=b"loss") as answer:
        return json.loads(await answer.read())


async def by_httpx(method, url):
    async with httpx2.AsyncClient() as client:
        return (await client.request(method, url, content=b"loss")).json()


CLIENTS = {
    "urllib": lambda method, url: json.load(urllib.request.urlopen(urllib.request.Request(url, b"a", method=method))),
    "requests": lambda method, url: requests.request(method, url, data=b"loss").json(),
    "httpx": lambda method, url: httpx2.request(method, url, content=b"loss").json(),
    "httpx async": lambda method, url: awaited(by_httpx(method, url)),
    "aiohttp": lambda method, url: awaited(by_aiohttp(method, url)),
}


@pytest.mark.parametrize("send", CLIENTS.values(), ids=CLIENTS)
def test_only_reads_reach_a_server(server, unharmed, send):
    with unharmed() as guard:
        assert send("POST", f"{server.url}/hooks/secret") == {}
        assert send("GET", f"{server.url}/bot1:secret/sendMessage?text=done") == {}
        assert send("GET", f"{server.url}/config.json") == {"real": True}
    assert send("POST", f"{server.url}/after") == {"real": True}
    assert server.heard == ["GET /config.json", "POST /after"]
    assert "a POST request to 127.0.0.1. Nothing was sent" in guard.notes()[0]
    assert "secret" not in guard.notes()[0]


def test_a_model_is_not_pushed_to_the_hub(server, unharmed, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.url)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
    monkeypatch.setattr(transformers.utils.hub, "hf_api", lambda: huggingface_hub.HfApi(server.url), raising=False)
    with unharmed() as guard:
        assert huggingface_hub.create_repo("me/model").repo_id == "me/model"
        pushed = huggingface_hub.HfApi().upload_folder(repo_id="me/model", folder_path="old", run_as_future=True)
        assert pushed.result().repo_url.repo_id == "me/model"
        transformers.GPT2Config().push_to_hub("model")
    assert (server.heard, guard.notes()) == ([], ["Nothing was sent to the Hugging Face Hub."])


def test_mail_is_not_sent(server, unharmed):
    with unharmed() as guard, smtplib.SMTP("127.0.0.1", server.server_port, "localhost", timeout=1) as mail:
        mail.starttls()
        mail.login("me", "secret")
        assert mail.sendmail("me", "you", "done") == {}
    assert "tried to send mail" in guard.notes()[0]


def test_a_tracker_is_disabled_whichever_mode_the_script_asks_for(project, unharmed, monkeypatch):
    Path("wandb.py").write_text("def init(project, mode='online'):\n    return mode\n")
    monkeypatch.syspath_prepend(project)
    with unharmed() as guard:
        from wandb import init

        assert init("project", "online") == "disabled"
    assert sys.modules.pop("wandb").init("project") == "online"
    assert guard.notes() == ["Nothing was sent to wandb."]
