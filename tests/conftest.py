import gc
import os
import sys

import pytest

from tests.support.places import SHARED, need

# The tests' processes share two cores, and OpenMP's threads would spin while they wait.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
gc.set_threshold(50_000)  # importing and compiling make millions of objects, and little garbage


def pytest_addoption(parser):
    parser.addoption("--pin", action="store_true", help="add the public interface's new names to its pinned lists")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Starts with the slow files, so that the quick ones fill the gaps at the end."""
    for item in items:
        if item.path.parent.name == "browser":
            item.add_marker("browser")
    slow = {item.path for item in items if item.get_closest_marker("browser") or item.get_closest_marker("compiler")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(scope="session")
def shared():
    need((SHARED / "data").is_dir(), "needs the reference data in ../shared, which is not part of the project")
    return SHARED / "data"


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    """Empty at the start, and shared by all of the run's processes and servers, so that each job is done once."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DASHLAB_CACHE_DIR", str(folder))
        yield folder


@pytest.fixture(scope="module", autouse=True)
def _hide_earlier_tensors():
    """A recording counts every live tensor, so what other files' tests left would depend on their order."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def _restore_main():
    """AppTest leaves its script as `__main__`, which a spawned process would then run."""
    main = sys.modules["__main__"]
    yield
    sys.modules["__main__"] = main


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
    monkeypatch.setattr("dashlab.cli.attached.start_attached", lambda folder, _: launcher.start(folder))

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
