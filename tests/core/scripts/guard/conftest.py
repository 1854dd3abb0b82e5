import contextlib

import pytest

from dashlab.engine.scripts.guard import guarded
from tests.support.folders import contents


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder, with a checkpoint and a log of an earlier run."""
    folder = tmp_path / "project"
    (folder / "old").mkdir(parents=True)
    (folder / "old" / "model.pt").write_text("real weights")
    (folder / "train.log").write_text("real line\n")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def unharmed(project):
    """A guarded block, after which every file must be as it was."""

    @contextlib.contextmanager
    def block():
        before = contents(project.parent)
        with guarded() as guard:
            yield guard
        assert contents(project.parent) == before

    return block
