"""On a shared server, a visitor's model reaches nothing of the host's."""

import socket

import pytest

from dashlab.jobs.launch import FreshLauncher
from dashlab.jobs.runner import Runner
from dashlab.jobs.sandbox import sandbox_works
from dashlab.records.errors import InputError, WorkerError
from dashlab.records.specs import Record
from tests.support.places import need

PROBE = """
import socket
def attempt(action):
    try:
        action()
        return "reached"
    except OSError:
        return "refused"
found = [
    attempt(lambda: open({secret!r}).read()),
    attempt(lambda: socket.create_connection(("127.0.0.1", {port}), 2)),
    attempt(lambda: open(__file__ + ".written", "w")),
    "reached" if os.environ.get("DASHLAB_JOIN_CODE") else "refused",
]
raise ValueError(" ".join(found))
"""


@pytest.fixture
def shared_runner(launcher):
    need(sandbox_works(), "needs bubblewrap, and permission to make namespaces")
    return Runner(launcher, shared=True)


def test_a_visitors_model_reaches_no_file_port_or_variable(shared_runner, model_file, tmp_path_factory, monkeypatch):
    secret = tmp_path_factory.mktemp("host") / "secret.txt"
    secret.write_text("the host's")
    monkeypatch.setenv("DASHLAB_JOIN_CODE", "orchid")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        spec = Record(model_file(top=PROBE.format(secret=str(secret), port=listener.getsockname()[1])))
        with pytest.raises(InputError, match="refused refused refused refused"):
            shared_runner.submit(spec).result()
        with pytest.raises(InputError, match="reached reached reached reached"):  # so the probe itself works
            Runner(FreshLauncher()).submit(spec).result()


def test_a_crash_in_the_sandbox_is_reported_and_the_next_model_runs(shared_runner, runner, model_file):
    with pytest.raises(WorkerError, match=r"crashed \(Abort"):
        shared_runner.submit(Record(model_file("os.abort()"))).result()
    spec = Record(model_file())
    confined = shared_runner.submit(spec).result().trace
    assert confined.size.tolist() == runner.submit(spec, use_cache=False).result().trace.size.tolist()


def test_with_no_sandbox_programs_are_refused_and_built_ins_run(launcher, model_file, monkeypatch):
    monkeypatch.setattr("dashlab.jobs.machine.sandbox_works", lambda: False)
    runner = Runner(launcher, shared=True)
    with pytest.raises(InputError, match="has no sandbox"):
        runner.submit(Record(model_file()))
    assert runner.submit(Record("transformer")).result().trace.events
