import json
import os
import subprocess
import sys

import pytest

from dashlab.records.sizes import MIB
from tests.support.places import DATA

SUMMARY = {"peak_requested_bytes", "peak_allocated_bytes", "peak_reserved_bytes", "overhead", "driver_allocations"}
SUMMARY |= {"ooms", "provenance", "warnings"}
TEN_SIZES = "size=" + ",".join(map(str, range(20, 201, 20)))


@pytest.fixture
def ten_tensors(tmp_path):
    path = tmp_path / "ten.py"
    path.write_text(
        "import torch\n"
        "print('noise on standard output')\n"
        "def build(): return torch.nn.Identity()\n"
        "def inputs(size=20): return torch.empty(size << 20, dtype=torch.uint8)\n"
    )
    return path


def as_json(cli, *arguments):
    status, output, errors = cli(*arguments, "--json")
    assert (status, errors) == (0, "")
    return json.loads(output)


def test_the_real_command_prints_one_json_object(ten_tensors):
    command = [sys.executable, "-m", "dashlab", "run", ten_tensors, "--shape", TEN_SIZES, "--json"]
    summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert set(summary) >= SUMMARY
    assert (summary["peak_requested_bytes"], summary["peak_reserved_bytes"]) == (200 * MIB, 1100 * MIB)
    assert summary["provenance"].items() >= {"requests": "measured on CPU", "placement": "replayed"}.items()


def test_falling_order(cli, ten_tensors):
    assert (
        as_json(cli, "run", ten_tensors, "--shape", TEN_SIZES, "--order", "falling")["peak_reserved_bytes"] == 200 * MIB
    )


def test_run_save_inspect_and_replay_agree(cli, ten_tensors, tmp_path):
    saved, flags = tmp_path / "run.dashlab", ["--alloc-conf", "expandable_segments:True", "--capacity", "190MiB"]
    ran = as_json(cli, "run", ten_tensors, "--shape", TEN_SIZES, *flags, "-o", saved)
    assert (ran["peak_reserved_bytes"], ran["ooms"], ran["placement_match"]) == (180 * MIB, 1, None)
    assert as_json(cli, "inspect", saved) == as_json(cli, "replay", saved, *flags) == ran
    assert as_json(cli, "replay", saved)["peak_reserved_bytes"] == 1100 * MIB
    assert as_json(cli, "replay", saved, "--allocator", "arena")["driver_allocations"] == 1


def test_the_readable_result_says_where_it_came_from(cli, ten_tensors):
    _, output, _ = cli("run", ten_tensors, "--shape", TEN_SIZES)
    assert "Tensors need 200 MiB, but 1,100 MiB is reserved" in output
    assert "Requests measured on CPU. Placement replayed" in output


def test_a_snapshot_replays_under_its_own_settings_and_capacity(cli, shared):
    path = shared / "snapshots" / "expandable-3gpu-oom.pickle"
    recorded, replayed = as_json(cli, "inspect", path), as_json(cli, "replay", path)
    assert (recorded["provenance"]["placement"], replayed["provenance"]["placement"]) == ("recorded", "replayed")
    assert {key: replayed[key] for key in SUMMARY - {"provenance", "warnings"}}.items() <= recorded.items()
    assert (recorded["provenance"]["device"], recorded["ooms"], recorded["placement_match"]) == ("cuda:1", 1, 1)
    assert as_json(cli, "replay", path, "--capacity", "none")["ooms"] == 0
    assert as_json(cli, "inspect", path, "--device-index", 2)["peak_reserved_bytes"] == 21883781120


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "transfomer"], "built-in models are transformer"),
        (["run", "transformer", "--shape", "length=8"], "no dimension 'length'. Its dimensions: batch, seq"),
        (["run", "transformer", "--shape", "seq"], "equals sign"),
        (["run", "transformer", "--option", "depth=3"], "no option 'depth'"),
        (["run", "transformer", "--option", "width=wide"], "must be a whole number"),
        (["run", "transformer", "--option", "attention=flash"], "one of unfused, fused"),
        (["run", "transformer", "--option", "width=66"], "multiple of heads"),
        (["run", "transformer", "--steps", "20000"], "DASHLAB_MAX_STEPS"),
        (["run", "transformer", "--alloc-conf", "expandable_segments:true"], "exactly True or False"),
        (["run", "transformer", "--alloc-conf", "backend:cudaMallocAsync"], "cannot be replayed"),
        (["run", "transformer", "--capacity", "big"], "not a size"),
        (["run", "transformer", "--order", "up"], "invalid choice"),
        (["run", "transformer", "-o", DATA / "missing" / "run.dashlab"], "there is no folder"),
        (["run", DATA / "format-1.dashlab"], "not a model file"),
        (["run", DATA.parent / "__init__.py"], "has no function build()"),
        (["inspect", os.devnull], "is not a file"),
        (["inspect", DATA / "scripts"], "no saved run or snapshot in"),
        (["inspect", DATA / "missing"], "No such file"),
        (["inspect", DATA / "encoder.py"], "neither a saved run nor"),
        (["inspect", DATA.parent / "__init__.py"], "is empty"),
        (["serve", DATA / "missing"], "No such file"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, arguments, message):
    status, output, errors = cli(*arguments)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


def test_output_never_replaces_the_input(cli, ten_tensors, tmp_path):
    saved = tmp_path / "run.dashlab"
    saved.write_bytes((DATA / "format-1.dashlab").read_bytes())
    for command, path in (("run", ten_tensors), ("replay", saved), ("export", saved)):
        before = path.read_bytes()
        assert "Will not overwrite" in cli(command, path, "-o", path)[2]
        assert path.read_bytes() == before


def test_a_script_that_is_no_model_file_is_not_run(cli, tmp_path):
    (tmp_path / "train.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "dashlab predict" in cli("run", tmp_path / "train.py")[2]
    assert not (tmp_path / "ran").exists()


def test_skipped_requests_are_pointed_out(cli, ten_tensors):
    [warning] = as_json(cli, "run", ten_tensors, "--shape", TEN_SIZES, "--capacity", "190MiB")["warnings"]
    assert "below the need of 200 MiB" in warning


def test_a_file_past_the_limit_is_refused(cli, monkeypatch):
    monkeypatch.setenv("DASHLAB_MAX_FILE_SIZE", "1KiB")
    assert "the limit is 1 KiB. Set DASHLAB_MAX_FILE_SIZE" in cli("inspect", DATA / "format-1.dashlab")[2]
