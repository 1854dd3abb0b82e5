"""A script is the user's own code wherever a model file is: in the cache, the sandbox and the cluster."""

import json
import zipfile
from pathlib import Path

import pytest

from dashlab.jobs.cluster.needed_files import needed_files
from dashlab.jobs.folder import JobFolder, Request
from dashlab.jobs.runner import Runner
from dashlab.jobs.sandbox import sandbox_works
from dashlab.jobs.scripts import hub_files
from dashlab.jobs.scripts.archives import scripts_in
from dashlab.jobs.scripts.placing import place_script
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Replay, RunScript
from tests.support.places import need

# It allocates as many MiB as the files in data/ say, and prints that number.
FROM_DATA = """\
import os, torch
with open("data/0", "w") as file:  # after which the guard shows it that folder in another way
    file.write("0")
from sizes import MIB
count = sum(int(open(f"data/{name}").read()) for name in os.listdir("data"))
held = torch.empty(count * MIB, dtype=torch.uint8, device="cuda")
print("holding", count)
"""
PROJECT = {"train.py": FROM_DATA, "sizes.py": "MIB = 2**20", "data/a": "3"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def zipped(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def largest_mib(job):
    return int(job.result().trace.size.max()) // 2**20


def test_a_result_and_its_output_are_kept_until_the_data_changes(runner, tmp_path):
    write(tmp_path, PROJECT)
    spec = RunScript(str(tmp_path / "train.py"))
    assert largest_mib(runner.submit(spec)) == 3
    for folder in (tmp_path, tmp_path.parent):
        (folder / "notes.txt").write_text("It reads nothing of this.")
    again = runner.submit(spec)
    assert again.finished.is_set()
    assert "holding 3" in again.output
    replay = runner.submit(Replay(spec, AllocatorChoice(alloc_conf="expandable_segments:True")))
    assert (largest_mib(replay), replay.output) == (3, again.output)
    runner.submit(spec, use_cache=False).result()
    assert replay.outdated  # so that advice is never about another run than the one shown

    for name, text, expected in [("data/b", "4", 7), ("data/a", "5", 9), ("sizes.py", "MIB = 2 * 2**20", 18)]:
        (tmp_path / name).write_text(text)
        assert largest_mib(runner.submit(spec)) == expected


def test_in_the_sandbox_a_zip_finds_its_files_and_a_models_config_but_nothing_of_the_hosts(
    launcher, tmp_path, tmp_path_factory, monkeypatch
):
    need(sandbox_works(), "needs bubblewrap, and permission to make namespaces")

    def fetch(name, hub):  # in place of the network
        if name != "team/tiny":
            return f"There is no {name}."
        files = {"refs/main": "0" * 40, f"snapshots/{'0' * 40}/config.json": json.dumps({"rows": 5})}
        write(hub / "models--team--tiny", files)
        return ""

    monkeypatch.setattr(hub_files, "_fetch", fetch)
    (secret := tmp_path_factory.mktemp("host") / "secret.txt").write_text("the host's")
    probe = """\
import json, sys
from huggingface_hub import hf_hub_download
print("rows", json.load(open(hf_hub_download("team/tiny", "config.json")))["rows"])
print("sees the host:", os.path.exists(sys.argv[1]))
try:
    hf_hub_download("team/other", "config.json")
except ValueError as error:
    print(error)
"""
    files = {f"job/{name}": text for name, text in (PROJECT | {"train.py": FROM_DATA + probe}).items()}
    spec = RunScript(str(zipped(tmp_path / "job.zip", files)), [str(secret)], entry="job/train.py")
    job = Runner(launcher, shared=True).submit(spec)
    run = job.result()
    assert largest_mib(job) == 3
    assert "rows 5\nsees the host: False\nThere is no team/other." in job.output
    assert {frame.file for stack in run.trace.stack.values for frame in stack} == {"job/train.py"}


def test_with_no_sandbox_a_script_is_refused_whatever_its_name(launcher, tmp_path, monkeypatch):
    monkeypatch.setattr("dashlab.jobs.machine.sandbox_works", lambda: False)
    (script := tmp_path / "config.json").write_text("print('ran')")
    with pytest.raises(InputError, match="has no sandbox"):
        Runner(launcher, shared=True).submit(RunScript(str(script)))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("missing.py", {}, "Cannot read .*missing.py"),
        ("train.py", {"steps": 0}, "at least one step"),
        ("train.py", {"steps": 10**6}, "DASHLAB_MAX_STEPS"),
        ("train.py", {"target": "abacus"}, "no card 'abacus'"),
        ("train.py", {"folder": "/no/such/folder"}, "no folder /no/such/folder"),
        ("job.zip", {}, "is a zip"),
        ("job.zip", {"entry": "../train.py"}, "holds no ../train.py"),
        ("cut.zip", {"entry": "train.py"}, "truncated or damaged"),
    ],
)
def test_what_cannot_run_is_refused_at_once(runner, tmp_path, name, settings, message):
    write(tmp_path, PROJECT)
    whole = zipped(tmp_path / "job.zip", PROJECT | {"../train.py": ""}).read_bytes()
    (tmp_path / "cut.zip").write_bytes(whole[:-30])
    with pytest.raises(InputError, match=message):
        runner.submit(RunScript(str(tmp_path / name), **settings))


def test_a_zips_likeliest_script_comes_first(tmp_path):
    names = ["p/__init__.py", "p/model.py", "p/test_train.py", "p/tools/train.py", "p/main.py", "p/train_lm.py"]
    hidden = ["__MACOSX/p/._train.py", "p/.venv/train.py", "p/train.yaml"]
    found = scripts_in(zipped(tmp_path / "p.zip", dict.fromkeys(names + hidden, "")))
    assert found[:4] == ["p/train_lm.py", "p/main.py", "p/tools/train.py", "p/model.py"]
    assert set(found) == set(names)


def test_a_cluster_is_sent_what_the_script_and_its_arguments_name(tmp_path):
    sent = PROJECT | {"run.yaml": "", "../base/config.json": "{}"}
    write(project := tmp_path / "project", sent | {"unused.py": "", "../base/model.safetensors": ""})
    spec = RunScript(str(project / "train.py"), ["--config=run.yaml", "--model", str(tmp_path / "base"), "--out", "."])
    assert set(needed_files(spec, shared=False)) == {(project / name).resolve() for name in sent}
    assert needed_files(spec, shared=True) == [project / "train.py"]

    moved = tmp_path / "worker"
    write(Path(f"{moved}{tmp_path}"), {"base/config.json": "{}"})
    arguments = [f"{tmp_path}/base", f"--model={tmp_path}/base", "--data=/on/the/worker"]
    spec = RunScript(f"{moved}{project}/train.py", arguments, folder=str(tmp_path))
    placed, _ = place_script(spec, Request({}, moved_under=str(moved)))
    assert placed.arguments == [f"{moved}{tmp_path}/base", f"--model={moved}{tmp_path}/base", "--data=/on/the/worker"]
    assert placed.working_folder == Path(f"{moved}{tmp_path}")


def test_a_sandbox_that_names_a_path_in_place_of_a_model_gets_nothing(monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("It was fetched."))
    job = JobFolder.new()
    with hub_files.answering_requests(job) as hub, pytest.raises(ValueError, match="neither a folder nor the name"):
        hub_files._ask(job, hub, "../../models/base")
