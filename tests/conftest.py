import gc
import sys

import pytest

from tests.support.places import SHARED, need


def pytest_addoption(parser):
    parser.addoption("--pin", action="store_true", help="add the public interface's new names to its pinned lists")


@pytest.fixture(scope="session")
def shared():
    need((SHARED / "data").is_dir(), "needs the reference data in ../shared, which is not part of the project")
    return SHARED / "data"


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DASHLAB_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def _hide_earlier_tensors():
    """A recording counts every live tensor, so what other files' tests left would depend on their order."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def launcher():
    from dashlab.jobs.launch import ForkLauncher, FreshLauncher

    if sys.platform != "linux":
        yield FreshLauncher()
        return
    launcher = ForkLauncher()
    yield launcher
    launcher.close()


@pytest.fixture
def runner(launcher):
    from dashlab.jobs.runner import Runner

    return Runner(launcher)


@pytest.fixture
def model_file(tmp_path):
    """Writes a model file whose forward pass has the given body."""

    def write(body="return self.linear(x)", top="", name="model.py"):
        path = tmp_path / name
        path.write_text(
            f"import os, sys, time, torch\n{top}\n"
            "class Model(torch.nn.Module):\n"
            "    def __init__(self):\n"
            "        super().__init__()\n"
            "        self.linear = torch.nn.Linear(8, 8)\n"
            "    def forward(self, x):\n"
            f"        {body}\n"
            "def build(): return Model()\n"
            "def inputs(rows=4): return torch.ones(rows, 8)\n"
        )
        return str(path)

    return write


@pytest.fixture
def cli(capsys, launcher, monkeypatch):
    """Runs the command line in this process, and returns its status, standard output and standard error."""
    from dashlab.main import main

    monkeypatch.setattr("dashlab.cli.waiting.FreshLauncher", lambda: launcher)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
