"""`--fail-above`, `--fail-on-oom` and `--by`."""

import json

import pytest

from dashlab.formats.run_writer import save_run
from tests.support.builders import one_a_step, run_of


@pytest.fixture
def saved(tmp_path):
    """Its tensors need 40 MiB, and 60 MiB is reserved."""
    save_run(run_of(one_a_step([20, 40])), tmp_path / "run.dashlab")
    return tmp_path / "run.dashlab"


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--fail-above 60MiB", 0, ""),
        ("--fail-above 59mb", 3, "The reserved peak is 60 MiB, which is 1 MiB above the limit of 59 MiB."),
        ("--fail-on-oom --capacity 40MiB", 0, ""),
        ("--fail-on-oom --capacity 39MiB", 3, "A request for 40 MiB ran out of memory in step 2."),
        ("--fail-above 35MiB --capacity 30MiB", 3, "Tensors need 40 MiB"),
        ("--fail-on-oom", 0, "With no limit on memory no request can fail."),
    ],
)
def test_a_gate_sets_the_status_after_the_usual_output(cli, saved, flags, status, message):
    ended, output, errors = cli("replay", saved, "--json", *flags.split())
    assert (ended, message in errors, bool(errors)) == (status, True, bool(message))
    assert json.loads(output)["steps"] == 2


def test_every_command_that_gives_the_summary_has_the_gate(cli, saved, model_file, tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import torch\ntorch.ones(9, device=torch.accelerator.current_accelerator(True))"
    )
    commands = {
        "run": [model_file()],
        "plan": [tmp_path / "model.py", "--target", "t4", "-o", tmp_path / "out" / "plan.html"],
        "inspect": [saved],
        "export": [saved, "-o", tmp_path / "out.pickle"],
        "report": [saved, "-o", tmp_path / "out.html"],
        "predict": [script],
        "record": [script],
    }
    (tmp_path / "out").mkdir()
    for command, arguments in commands.items():
        status, output, errors = cli(command, "--fail-above", "1MiB", *arguments)
        assert (status, "above the limit of 1 MiB" in errors, bool(output)) == (3, True, True), command
    assert "It needs no change" in (tmp_path / "out" / "plan.html").read_text()


def test_a_script_that_never_used_the_gpu_does_not_pass(cli, tmp_path):
    (script := tmp_path / "train.py").write_text("import torch\ntorch.ones(9)")
    status, _, errors = cli("predict", "--fail-on-oom", script, "--target=t4")
    assert "--target came after the script's name, so it goes to the script" in errors
    assert (status, "Nothing was put on the GPU" in errors) == (2, True)


def test_a_limit_that_is_no_size_is_refused_before_any_work(cli):
    status, output, errors = cli("run", "transformer", "--fail-above", "lots")
    assert (status, output, "'lots' is not a size" in errors) == (2, "", True)


@pytest.mark.parametrize("by", ["module", "line", "operator", "category"])
def test_a_breakdown_holds_the_whole_peak(cli, by):
    summary = json.loads(cli("run", "transformer", "--shape", "seq=32", "--json", "--by", by)[1])
    groups = summary["breakdown"]["groups"]
    assert sum(group["bytes"] for group in groups) == summary["peak_requested_bytes"]
    assert f"Held at the peak, by {by}:" in (output := cli("run", "transformer", "--shape", "seq=32", "--by", by)[1])
    assert groups[0]["name"] in output
