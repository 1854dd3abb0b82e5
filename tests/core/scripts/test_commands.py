"""`dashlab predict` and `dashlab record`, as a user meets them."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from dashlab.formats.run_reader import load_run
from dashlab.records.sizes import GIB
from tests.support.places import ROOT
from tests.support.scripts import OPENING, WITH_OPTIMIZER, write_script

LOOP = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--rows", type=int, default=4)
for step in range(int(1e9)):
    train(parser.parse_known_args()[0].rows)
    print("step", step, sys.argv[1:], flush=True)
"""
LIBRARY = """
import torch
class Blocks(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Sequential(torch.nn.Linear(8, 8)) for _ in range(3))
    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x
def fit(x):
    Blocks().cuda()(x).repeat(10, 1)
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_script(tmp_path, OPENING, WITH_OPTIMIZER, LOOP).name


@pytest.fixture
def start(monkeypatch):
    """The real command, whose worker shares its input and output."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def started(*arguments):
        command = [sys.executable, "-m", "dashlab", *arguments]
        return subprocess.Popen(command, text=True, **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE))

    return started


def summary_of(cli, *arguments):
    status, output, errors = cli(arguments[0], "--json", *arguments[1:])
    assert status == 0, errors
    return json.loads(output)


def test_with_json_the_scripts_output_goes_to_standard_error(start, script, tmp_path):
    write_script(tmp_path, "print('read', input())\nimport train", name="asking.py")
    words = ["--steps", "9", "-o", "--", "--json", "-h"]
    output, errors = start("predict", "--json", "--steps", "2", "-m", "asking", *words).communicate("this\n")
    assert errors.splitlines() == ["read this", f"step 0 {words}", f"step 1 {words}"]
    assert [peak["shape"] for peak in json.loads(output)["step_peaks"]] == [{"shape[0]": 4, "shape[1]": 8}] * 2


def test_output_is_seen_as_it_comes_and_a_kill_keeps_the_steps(start, script):
    with start("record", "--steps", "10000", "--device", "cpu", "-o", "run.dashlab", script) as process:
        assert [process.stdout.readline() for _ in range(3)][-1] == "step 2 []\n"
        process.terminate()
        output, _ = process.communicate()
    assert (process.returncode, "The script was stopped by the user." in output) == (-signal.SIGTERM, True)
    assert 3 <= len(load_run(Path("run.dashlab")).trace.shapes) < 10_000


@pytest.mark.parametrize("command", ["record", "predict"])
def test_an_interrupt_that_lands_in_a_finalizer_still_stops_the_script(cli, tmp_path, command):
    interrupted = """
    import signal, time, weakref
    train(4)
    weakref.finalize(nn.ReLU(), signal.raise_signal, signal.SIGINT)
    for _ in range(3000):
        time.sleep(0.01)
    """
    script = write_script(tmp_path, OPENING, WITH_OPTIMIZER, interrupted)
    assert "The script was stopped by the user." in cli(command, script)[1]


def test_the_headline_leads_with_the_decision(cli, script):
    lines = cli("predict", "--steps", "2", script)[1].splitlines()
    assert lines[0] == "train.py: training, stopped after 2 steps, a100-80gb"
    assert lines[1].startswith("Fits for the 2 steps that ran: it needs 16.3 MiB and the a100-80gb has 78.6 GiB.")
    assert {"Steps:", "Assumptions:", "By module:"} <= set(lines)


def test_a_script_that_does_not_fit_gives_its_whole_need(cli, tmp_path):
    loop = "model(torch.empty(2**26, 8, device='cuda'))"  # 2 GiB, and then 16 GiB twice
    path = write_script(tmp_path, OPENING, loop)
    assert "Does not fit: it needs 34 GiB and the t4 has" in cli("predict", "--target", "T4", path)[1]
    peak = summary_of(cli, "predict", "--capacity", "t4", path)["step_peaks"][0]
    assert (peak["needs_bytes"] // GIB, peak["peak_requested_bytes"] // GIB) == (34, 4)


def test_a_failed_script_gives_no_verdict_but_is_saved(cli, tmp_path):
    path = write_script(tmp_path, OPENING, WITH_OPTIMIZER, "train(1); train(2)\n1 / 0")
    status, output, errors = cli("predict", "-o", tmp_path / "run.dashlab", path)
    assert (status, errors) == (2, "dashlab: train.py, line 12 (1 / 0), failed. ZeroDivisionError: division by zero.\n")
    assert "Cannot tell whether it fits: it failed after needing" in output
    assert len(load_run(tmp_path / "run.dashlab").trace.shapes) == 2


def test_the_replay_flags_act_as_the_scripts_own_setting_does(cli, script, tmp_path):
    conf = "expandable_segments:True"
    write_script(tmp_path, f"import os; os.environ['PYTORCH_CUDA_ALLOC_CONF'] = {conf!r}; import train", name="set.py")
    rows = ["--rows", "50000"]
    plain = summary_of(cli, "predict", "--steps", "2", script, *rows)
    flagged = summary_of(cli, "predict", "--steps", "2", "--alloc-conf", conf, script, *rows)
    own = summary_of(cli, "predict", "--steps", "2", "set.py", *rows)
    assert (own["settings"], own["step_peaks"]) == (flagged["settings"], flagged["step_peaks"])
    assert plain["peak_reserved_bytes"] != own["peak_reserved_bytes"]


def test_memory_is_charged_to_the_librarys_line_and_the_module(cli, tmp_path):
    (tmp_path / "site-packages" / "kit").mkdir(parents=True)
    write_script(tmp_path / "site-packages" / "kit", LIBRARY, name="loop.py")
    opening = f"import sys, torch; sys.path.append({str(tmp_path / 'site-packages')!r}); from kit import loop\n"
    path = write_script(tmp_path, opening, "loop.fit(torch.empty(2**20, 8, device='cuda'))")
    holders = summary_of(cli, "predict", path)["holders"]
    assert [holder["name"].split()[0] for holder in holders["lines"]] == ["train.py:2"]
    assert [holder["name"].split()[0] for holder in holders["library_lines"]] == ["kit/loop.py:11", "kit/loop.py:8"]
    assert holders["modules"][0]["name"] == "Blocks.layers.*.0"
    assert holders["modules"][0]["bytes"] // 2**25 == 3


@pytest.mark.parametrize("command", ["predict", "record"])
def test_every_command_takes_the_result(cli, script, command):
    made = summary_of(cli, command, "--steps", "3", "-o", "run.dashlab", script, "--rows", "9999")
    assert max(peak["peak_requested_bytes"] for peak in made["step_peaks"]) == made["peak_requested_bytes"]
    assert max(peak["reserved_bytes"] for peak in made["step_peaks"]) == made["peak_reserved_bytes"]
    assert summary_of(cli, "inspect", "run.dashlab") == made
    assert summary_of(cli, "replay", "run.dashlab", "--allocator", "direct")["assumptions"] == made["assumptions"]
    assert summary_of(cli, "advise", "run.dashlab")["verdict"]
    assert summary_of(cli, "compare", "run.dashlab", "--quick")["outcomes"]
    summary_of(cli, "report", "run.dashlab", "-o", "report.html")
    summary_of(cli, "export", "run.dashlab", "-o", "run.pickle")
    exported = summary_of(cli, "inspect", "run.pickle")
    assert [exported[key] for key in ("steps", "assumptions")] == [3, made["assumptions"]]


def test_record_runs_every_time(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_script(tmp_path, "open('count', 'a').write('x')")
    assert [cli("record", path)[0] for _ in range(2)] == [0, 0]
    assert (tmp_path / "count").read_text() == "xx"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict", "Name a script"),
        ("predict absent.py", "Cannot read"),
        ("predict --target h9000 train.py", "There is no card"),
        ("predict --steps 0 train.py", "--steps"),
        ("predict --alloc-conf nonsense:1 train.py", "nonsense"),
        ("predict -o train.py train.py", "train.py"),
        ("record --device tpu train.py", "--device"),
        ("record --device cuda:77 train.py", "torch finds no device cuda:77"),
    ],
)
def test_bad_input_is_refused(cli, script, arguments, message):
    status, output, errors = cli(*arguments.split())
    assert (status, output, message in errors) == (2, "", True), errors
