import pytest

from dashlab.server.start import access_flags


@pytest.mark.parametrize(
    ("host", "code", "shared"),
    [(None, "", False), ("::1", "", False), ("0.0.0.0", "", True), (None, "orchid", True), ("::1", "orchid", True)],
)
def test_a_shared_server_answers_to_any_name_and_bounds_uploads(monkeypatch, host, code, shared):
    monkeypatch.setenv("DASHLAB_JOIN_CODE", code)
    flags = access_flags(host)
    assert ("--server.allowedHosts=*" in flags) == any("maxUploadSize" in flag for flag in flags) == shared
    assert [flag for flag in flags if "address" in flag] == ([f"--server.address={host}"] if host else [])
