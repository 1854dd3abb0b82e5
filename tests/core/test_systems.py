"""Reading files needs nothing that Windows lacks. This is checked on this system, with those names taken away."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.places import DATA, ROOT
from tests.support.samples import FRAGMENTED

RUN = str(DATA / "format-1.dashlab")
# One process runs them all, since starting takes longer than any of them.
RUN_EACH = """
import contextlib, io, json, sys
from dashlab.main import main
answers = []
for command in json.loads(sys.argv[1]):
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(io.StringIO()) as errors:
        answers.append([main(command), output.getvalue(), errors.getvalue()])
print(json.dumps(answers))
"""


def without_posix(*commands):
    """The status, output and errors of each."""
    path = os.pathsep.join([str(DATA / "without-posix"), str(ROOT)])
    program = [sys.executable, "-c", RUN_EACH, json.dumps(commands)]
    done = subprocess.run(program, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_files_are_read_and_written_with_the_same_answers(cli, tmp_path):
    (tmp_path / "log.csv").write_text("tokens\n10\n20\n40\n")
    (tmp_path / "job.log").write_text(FRAGMENTED)
    (tmp_path / "plan.json").write_text("old")
    commands = [
        ["export", RUN, "-o", "snapshot.pickle", "--json"],
        ["replay", "snapshot.pickle", "--allocator", "pool", "-o", "replayed.dashlab", "--json"],
        ["oom", "job.log", "--json"],
        ["buckets", "log.csv", "-o", "plan.json", "--json"],
    ]
    for command, (status, output, errors) in zip(commands, without_posix(*commands), strict=True):
        assert status == 0, errors
        assert "dashlab supports Linux" in errors
        assert cli(*command) == (0, output, "")


def test_a_users_model_is_refused_with_what_to_do(model_file):
    ((status, _, errors),) = without_posix(["run", model_file()])
    assert (status, "needs Linux or macOS. On Windows, use dashlab under WSL" in errors) == (2, True)
