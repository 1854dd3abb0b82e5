"""The marker, in a project of its own that pytest runs as a user would."""

import os
import re
import subprocess
import sys

import pytest

from dashlab.formats.run_reader import load_run
from dashlab.public.pytest_plugin.job import read_mark

MODEL = """from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(256, 1024)

    def forward(self, x):
        hidden = self.up(x)
        wide = hidden.repeat(1, 2)
        return wide.amax()
"""
TESTS = """import functools
import pytest, torch
from model import Net

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
KEPT = []

@pytest.fixture(scope="session")
def model():
    return Net().to(DEVICE)

@functools.cache
def batch():
    return torch.ones(2048, 256, device=DEVICE)

def test_leaves_memory_behind(model):
    KEPT.append(torch.ones(2**24))
    model(batch()).backward()
    assert DEVICE == "cpu"

@pytest.mark.dashlab("30MiB")
def test_on_the_cpu(model):
    with torch.no_grad():
        model(batch())

class TestCard:
    @pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
    @pytest.mark.parametrize("file", ["a/b"])
    @pytest.mark.dashlab(target="a100-80gb", baseline=True)
    def test_on_a_card(self, model, file, tmp_path):
        with torch.no_grad():
            model(batch())
        torch.save(model.state_dict(), tmp_path / "last.pt")
"""
FAULTS = """import os, pytest, torch

@pytest.mark.dashlab(target="t4")
def test_too_large():
    torch.empty(2**33, device="cuda")

@pytest.mark.dashlab(target="t4")
def test_forgets_the_gpu():
    torch.ones(4)

@pytest.mark.dashlab(baseline=True)
def test_has_no_baseline():
    torch.ones(4)

@pytest.mark.dashlab("1GiB")
def test_skips():
    pytest.skip("not today")

@pytest.mark.dashlab("1GiB")
def test_crashes():
    os._exit(7)

@pytest.mark.dashlab("1GiB")
def test_allocates_nothing():
    pass

@pytest.mark.parametrize("process", [os.getpid()])
@pytest.mark.dashlab("1GiB")
def test_has_no_lasting_id(process):
    pass

@pytest.mark.dashlab(limt="1GiB")
def test_misspelt():
    pass
"""


def run_pytest(folder, *arguments):
    """With no other plugin, to be quick. The name is that of the installed entry point.

    Under CI, pytest would print each failure a second time.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "CI"))}
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "dashlab", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout


def figures(output):
    return dict(re.findall(r"::(test_on_\w+)\S*: (tensors [^.]*(?:\.\d[^.]*)*)", output))


def test_the_marker_passes_in_any_order_and_then_names_the_line_that_doubled(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "test_net.py").write_text(TESTS)
    after_another = run_pytest(tmp_path, "--dashlab-update")
    assert "3 passed" in after_another, after_another
    # The weights, the batch and two activations are 1 + 2 + 8 + 16 MiB.
    assert figures(after_another)["test_on_the_cpu"] == "tensors peak at 27 MiB, measured on the CPU"
    (baseline,) = tmp_path.glob("memory_baselines/test_net/TestCard.test_on_a_card*.dashlab")
    assert str(tmp_path) not in repr(load_run(baseline).trace.stack.values)

    tests = ["test_net.py::TestCard", "test_net.py::test_on_the_cpu", "test_net.py::test_leaves_memory_behind"]
    reversed_order = run_pytest(tmp_path, "-p", "xdist", "-n", "1", *tests)
    assert "3 passed" in reversed_order, reversed_order
    assert figures(reversed_order) == figures(after_another)

    stored = baseline.read_bytes()
    (tmp_path / "model.py").write_text("# moves every line\n" + MODEL.replace("repeat(1, 2)", "repeat(1, 4)"))
    doubled = run_pytest(tmp_path, "-k", "test_on")
    assert "2 failed" in doubled
    assert "Tensors need 43 MiB, which is 13 MiB above the limit of 30 MiB." in doubled
    assert "16 MiB above the baseline" in doubled
    assert doubled.count("By line:\n      +16 MiB  model.py:11  wide = hidden.repeat(1, 4)  (edited)\n\n") == 2
    assert baseline.read_bytes() == stored


@pytest.mark.thorough
def test_each_fault_is_one_tests_outcome(tmp_path):
    (tmp_path / "test_faults.py").write_text(FAULTS)
    output = run_pytest(tmp_path, "-rs", "-p", "no:cacheprovider")
    assert "4 failed, 1 skipped, 3 errors" in output, output
    for text in (
        "Does not fit: it needs 32 GiB and the t4 has",
        "32 GiB  test_faults.py:5",
        "Cannot tell whether the test fits. Nothing was put on the GPU.",
        "does not exist. To store it, run pytest with --dashlab-update",
        "not today",
        "No tensor was allocated. On the CPU, only the test's own thread is followed.",
        "needs the same id in every process",
        "ended with status 7",
        "unexpected keyword argument 'limt'",
    ):
        assert text in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to check"),
        ({"limit": "lots"}, "not a size"),
        ({"limit": 0}, "not a size"),
        ({"target": "h9000"}, "h9000"),
        ({"baseline": "old.dashlab"}, "True or False"),
        ({"baseline": True, "tolerance": 5}, "share below 1"),
        ({"limit": 5000, "gpus": 2}, "needs a target"),
    ],
)
def test_a_marker_that_could_not_check_anything_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        read_mark(pytest.mark.dashlab(**options).mark)
