"""However a command or the server is stopped, its processes end and its temporary files go."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from dashlab.jobs import janitor
from dashlab.jobs.launch import FreshLauncher
from dashlab.jobs.runner import Runner
from tests.core.jobs.small_tasks import Linger
from tests.support.harness import serving
from tests.support.places import ROOT
from tests.support.workers import is_gone, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only on Linux does a worker adopt its orphans")


@pytest.fixture
def temporary(tmp_path):
    (tmp_path / "temporary").mkdir()
    return tmp_path / "temporary"


@contextmanager
def descendants_of(process):
    """Ends them afterwards, so that a test which fails leaves none."""
    found = psutil.Process(process.pid).children(recursive=True)
    try:
        yield found
    finally:
        for member in [*found, process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def lingering_command(temporary, *before):
    """Returns once its job has started its programs."""
    process = subprocess.Popen(
        [*before, sys.executable, "-m", "tests.core.jobs.small_tasks", "linger"],
        cwd=temporary.parent,
        env=os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(temporary)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    until(lambda: process.poll() is not None or (temporary.parent / "started").exists())
    return process


@pytest.mark.parametrize(
    ("name", "to_all"),
    [("SIGTERM", False), ("SIGHUP", False), ("SIGKILL", False), ("SIGTERM", True)],
    ids=["SIGTERM", "SIGHUP", "SIGKILL", "SIGTERM to every process, as from a scheduler"],
)
@pytest.mark.thorough
def test_a_stopped_command_leaves_nothing(temporary, name, to_all):
    process, number = lingering_command(temporary), signal.Signals[name]
    with descendants_of(process) as descendants:
        assert [member.name() for member in descendants].count("sleep") == 2
        assert list(temporary.iterdir())
        for member in [*descendants, process] if to_all else [process]:
            member.send_signal(number)
        assert (process.communicate()[1], process.returncode) == (b"", -number)
        assert all(map(is_gone, descendants))
        assert list(temporary.iterdir()) == []


def test_under_nohup_a_command_outlives_its_terminal(temporary):
    process = lingering_command(temporary, "nohup")
    with descendants_of(process):
        process.send_signal(signal.SIGHUP)
        process.terminate()
        process.communicate()
        assert process.returncode == -signal.SIGTERM


@pytest.mark.parametrize("name", ["SIGHUP", "SIGKILL"])
def test_a_stopped_server_leaves_nothing(tmp_path, temporary, name):
    with serving(tmp_path, TMPDIR=str(temporary)) as server, descendants_of(server.process) as descendants:
        assert descendants
        assert list(temporary.iterdir())
        server.process.send_signal(signal.Signals[name])
        server.process.wait()
        assert all(map(is_gone, descendants))
        assert list(temporary.iterdir()) == []
    assert "Traceback" not in server.log.read_text()
    assert "dashlab supports Linux" in server.log.read_text()


@pytest.mark.parametrize("forked", [True, False], ids=["forked", "fresh"])
def test_a_job_that_ends_well_leaves_no_program_running(runner, tmp_path, forked):
    task = Linger(str(tmp_path / "started"), seconds=0)
    (runner if forked else Runner(FreshLauncher())).submit(task).result()
    for pid in (tmp_path / "started").read_text().split():
        with suppress(psutil.NoSuchProcess):
            assert is_gone(psutil.Process(int(pid)))


def test_what_a_power_cut_left_is_removed_by_a_later_process(temporary, monkeypatch):
    nobody = 2**22 + 1  # above every process id
    names = [f"dashlab-scratch-{nobody}-old", f"dashlab-scratch-{nobody}-new", f"dashlab-scratch-{os.getpid()}-old"]
    for name in [*names, "another-programs-old"]:
        (temporary / name).mkdir()
        if name.endswith("old"):
            os.utime(temporary / name, (0, 0))
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    made = janitor._make_scratch_folder()
    assert {folder.name for folder in temporary.iterdir()} == {*names[1:], "another-programs-old", made.name}
