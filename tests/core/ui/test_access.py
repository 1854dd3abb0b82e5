import pytest

from dashlab.ui.session.access import is_shared

PRIVATE = {"server.address": "127.0.0.1", "server.allowedHosts": ["localhost", "127.0.0.1"]}


@pytest.mark.parametrize(
    ("options", "code", "expected"),
    [
        ({}, "", False),
        ({}, "orchid", True),
        ({"server.address": "0.0.0.0"}, "", True),
        ({"server.allowedHosts": ["*"]}, "", True),
    ],
)
def test_another_address_another_host_name_or_a_join_code_makes_the_server_shared(monkeypatch, options, code, expected):
    monkeypatch.setattr("streamlit.get_option", (PRIVATE | options).get)
    monkeypatch.setenv("DASHLAB_JOIN_CODE", code)
    assert is_shared() == expected
