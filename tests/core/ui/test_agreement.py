"""The sidebar and the command line, asked the same thing, make the same job."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from dashlab.cli import commands
from dashlab.records.errors import InputError
from dashlab.records.specs import Describe, Open, Record, Replay
from dashlab.ui.session.computed import checking_job
from tests.support.samples import NET
from tests.support.site import BLANK, QuickJobsOnly, control, open_site, type_text


@pytest.fixture
def last_job(cli, monkeypatch):
    """Runs a command, and gives the job whose result it printed, with its JSON."""
    asked, finish = [], commands.finish
    monkeypatch.setattr(commands, "finish", lambda spec, use_cache: asked.append(spec) or finish(spec, use_cache))

    def run(*arguments):
        output = cli(*arguments, "--json")[1]
        return asked[-1], json.loads(output)

    return run


@pytest.fixture
def serve(runner, monkeypatch, tmp_path):
    def open_file(path, page=BLANK):
        monkeypatch.setenv("DASHLAB_OPEN", str(path.resolve()))
        return open_site(QuickJobsOnly(runner, Describe | Open | Record | Replay), monkeypatch, tmp_path, page=page)

    return open_file


def test_run(serve, last_job, tmp_path):
    (model := tmp_path / "net.py").write_text(NET)
    site = serve(model)
    control(site, "Inputs").set_value("2,3,side,side").run()
    control(site, "How side varies").set_value("typed").run()
    control(site, "Sizes").set_value("24,8,16")
    control(site, "Mode").set_value(True)
    control(site, "Run on").set_value("predicted").run()
    flags = ["--input", "2,3,side,side", "--shape", "side=24,8,16", "--train", "--predict"]
    assert site.session_state.spec == last_job("run", model, *flags)[0]
    control(site, "Capacity").set_value("v100-32gb").run()
    control(site, "Memory fraction").set_value(0.5).run()
    job = last_job("run", model, *flags, "--capacity", "v100-32gb", "--memory-fraction", 0.5)[0]
    assert checking_job(site.session_state.spec, None) == job
    assert job.target == "v100-32gb"


def test_predict(runner, cli, monkeypatch, tmp_path):
    def note(spec, **_):
        asked.append(spec)
        raise InputError("Not run.")

    asked = []
    monkeypatch.setattr("dashlab.cli.scripts.finish_attached", note)
    (script := tmp_path / "train.py").touch()
    site = control(open_site(runner, monkeypatch, tmp_path, page=BLANK), "Look at").set_value("your script").run()
    control(site, "Path on this machine").set_value(str(script)).run()
    monkeypatch.chdir(tmp_path)
    cli("predict", "train.py")
    assert site.session_state.spec == asked[-1]
    for label, value in {"Arguments": "--steps 2 'a b'", "Card": "l4", "GPUs": 8, "Steps": 5}.items():
        control(site, label).set_value(value)
    cli("predict", "--target", "l4", "--gpus", 8, "--steps", 5, "train.py", "--steps", 2, "a b")
    assert site.run().session_state.spec == asked[-1]


def test_training_at_one_shape_takes_two_steps_unless_one_is_asked_for(serve, last_job, model_file):
    site = serve(Path(model := model_file()))
    control(site, "Run on").set_value("predicted")
    control(site, "Mode").set_value(True).run()
    rows = site.session_state.spec.stream.dimensions["rows"]
    job, summary = last_job("run", model, "--train", "--predict", "--shape", f"rows={rows}")
    assert (site.session_state.spec, control(site, "Steps").value, summary["steps"]) == (job, 2, 2)
    control(site, "Steps").set_value(1).run()
    assert site.session_state.spec == replace(job, stream=replace(job.stream, steps=1))


def test_replay_of_a_snapshot_keeps_its_capacity_and_version(serve, last_job, shared):
    path, setting = shared / "snapshots" / "llama8b-fsdp-oom.pickle", "roundup_power2_divisions:2"
    site = serve(path)
    control(site, "Replay under other settings").set_value(True).run()
    assert site.session_state.spec == last_job("replay", path)[0]
    control(site, "PYTORCH_CUDA_ALLOC_CONF").set_value(setting).run()
    job, summary = last_job("replay", path, "--alloc-conf", setting)
    assert site.session_state.spec == job
    assert job.choice.capacity_bytes
    assert summary["ooms"]


def test_replay_of_a_saved_run_starts_from_what_it_was_saved_with(serve, last_job, model_file, tmp_path):
    own = ["--alloc-conf", "max_split_size_mb:64", "--capacity", "3MiB", "--torch-version", "2.11"]
    last_job("run", model_file(), *own, "--memory-fraction", 1 / 3, "-o", saved := tmp_path / "run.dashlab")
    site = serve(saved, "fragmentation")
    control(site, "Replay under other settings").set_value(True).run()
    control(site, "Empty the cache every N steps").set_value(2).run()
    job, summary = last_job("replay", saved, "--empty-cache-every", 2)
    assert site.session_state.spec == job
    assert (summary["settings"]["capacity_bytes"], job.choice.alloc_conf) == (3 * 2**20, "max_split_size_mb:64")
    assert "empty_cache every 2 steps" in str([badge.help for badge in site.markdown]).replace("\\\\", "")

    control(site, "PYTORCH_CUDA_ALLOC_CONF").set_value("default settings").run()
    type_text(site, control(site, "Capacity"), "5 GB")
    flags = ["--empty-cache-every", 2, "--alloc-conf", "", "--capacity", "5GiB"]
    assert site.session_state.spec == last_job("replay", saved, *flags)[0]
