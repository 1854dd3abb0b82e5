"""`dashlab.record`, `dashlab.load` and their result, against the commands and against torch's own sizes."""

import json
import re
import subprocess
import sys

import plotly.graph_objects as go
import pytest
import torch
from torch import nn

import dashlab
from dashlab.formats.run_writer import save_run
from dashlab.records.sizes import MIB
from tests.support.builders import one_a_step, run_of
from tests.support.odd_names import TAG, oddly_named_run
from tests.support.places import ROOT


@pytest.fixture
def saved(tmp_path):
    save_run(run_of(one_a_step([20, 40, 60, 80])), tmp_path / "run.dashlab")
    return tmp_path / "run.dashlab"


def test_the_readmes_example_runs(capsys):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert len(example.splitlines()) <= 6
    exec(compile(example, "example.py", "exec"), names := {})
    assert capsys.readouterr().out.startswith("Fits: it needs")
    assert names["run"].result.provenance.requests == "predicted"


def test_importing_is_light_and_a_recording_with_its_result_needs_only_torch_numpy_and_psutil(tmp_path):
    program = """
import sys
import dashlab, dashlab.public.pytest_plugin
assert not {"torch", "pandas", "numpy"} & set(sys.modules)
assert {name for name in sys.modules if "dashlab." in name} == {"dashlab.public", "dashlab.public.pytest_plugin"}
absent = "pandas plotly streamlit msgspec tabulate platformdirs numba llvmlite pyarrow PIL huggingface_hub simpleeval"
sys.modules.update(dict.fromkeys(absent.split()))
import torch
with dashlab.record() as run:
    for size in range(1, 5):
        torch.ones(size * 2**22)
        run.step(size=size)
result = run.result
result.save("run.dashlab")
print(result, result.advise(), result._repr_html_()[:1], dashlab.diff(result, result.replay(allocator="direct")))
"""
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert "Tensors need 64 MiB" in ended.stdout
    assert "The allocator accounts for the change" in ended.stdout


def test_a_recording_needs_no_path_and_has_its_result_after_an_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = dashlab.record()

    def work():
        with run:
            kept = torch.empty(5 * MIB, dtype=torch.uint8)
            with pytest.raises(ValueError, match="when the with block has ended"):
                _ = run.result
            raise KeyError(len(kept))

    with pytest.raises(KeyError):
        work()
    assert run.result is run.result
    assert run.result.holders.lines[0].bytes == 5 * MIB
    assert "KeyError" in run.result.warnings[0]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ({}, ""),
        ({"alloc_conf": "expandable_segments:True"}, "--alloc-conf expandable_segments:True"),
        ({"capacity": 70 * MIB, "empty_cache_every": 2}, "--capacity 70MiB --empty-cache-every 2"),
        (
            {"capacity": "t4", "allocator": "pool", "memory_fraction": 0.5},
            "--capacity t4 --allocator pool --memory-fraction .5",
        ),
    ],
)
def test_a_result_has_the_commands_keys_and_figures(cli, saved, keywords, flags):
    printed = json.loads(cli("replay", saved, "--json", *flags.split())[1])
    result = dashlab.load(saved).replay(**keywords)
    assert result.to_dict() == printed
    assert all(hasattr(result, key) for key in printed)
    assert result.peak_reserved_bytes == printed["peak_reserved_bytes"]


def test_advice_is_the_commands(cli, saved):
    advice, printed = dashlab.load(saved).advise(), json.loads(cli("advise", saved, "--json")[1])
    assert [each.change for each in advice.advice] == [each["change"] for each in printed["advice"]] != []
    assert str(advice).startswith(printed["verdict"])


def test_a_snapshots_table_adds_up_to_its_known_peak(shared):
    result = dashlab.load(shared / "snapshots" / "llama8b-fsdp-oom.pickle")
    table = result.to_pandas()
    assert table[table.at_peak].requested_bytes.sum() == result.peak_requested_bytes
    assert table[table.failed].requested_bytes.tolist() == [result.failure.requested_bytes]
    assert table[table.failed].address.isna().all()


def test_the_table_names_each_tensor_and_the_figures_are_ordinary_ones():
    model = nn.Sequential(nn.Linear(64, 512), nn.Tanh())
    with dashlab.record() as run:
        for rows in (100, 300):
            model(torch.ones(rows, 64)).sum().backward()
            run.step(rows=rows)
    table = run.result.to_pandas()
    made = table[(table.module == "Sequential.1") & (table.phase == "forward")]
    assert made[["step", "requested_bytes", "tensor"]].values.tolist() == [
        [1, 100 * 512 * 4, "float32[100, 512]"],
        [2, 300 * 512 * 4, "float32[300, 512]"],
    ]
    assert (made.freed_at > made.allocated_at).all()
    result = run.result
    for figure in (
        result.plot_timeline(),
        result.plot_blocks(),
        result.plot_peak(),
        *map(result.plot_peak, ["stack", "line"]),
    ):
        assert isinstance(figure.update_layout(title="Mine"), go.Figure)
    assert result.plot_peak().data[0].values[0] == result.peak_requested_bytes


def test_saving_gives_the_same_result_or_a_report_and_never_replaces_the_source(saved, tmp_path):
    result = dashlab.load(saved).replay(capacity="70MiB")
    result.save(tmp_path / "copy.dashlab")
    assert dashlab.load(tmp_path / "copy.dashlab").to_dict() == result.to_dict()
    result.save(tmp_path / "report.HTML")
    assert "Does not fit" in (tmp_path / "report.HTML").read_text()
    before = saved.read_bytes()
    with pytest.raises(ValueError, match="Will not overwrite"):
        result.save(saved)
    assert saved.read_bytes() == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda saved: dashlab.load(saved.with_name("lost")), "Cannot read"),
        (lambda saved: dashlab.load(saved).replay(capacity="lots"), "not a size"),
        (lambda saved: dashlab.load(saved).replay(allocator="best"), "best"),
        (lambda saved: dashlab.load(saved).plot_peak("colour"), "module"),
        (lambda saved: dashlab.diff(saved, saved).save(saved), "html"),
        (lambda saved: dashlab.predict(target="h9000"), "h9000"),
    ],
)
def test_bad_arguments_are_named(saved, call, message):
    with pytest.raises(ValueError, match=message):
        call(saved)


def test_names_stay_text_in_a_notebook(tmp_path):
    save_run(oddly_named_run(), tmp_path / "odd.dashlab")
    save_run(run_of(one_a_step([1])), tmp_path / "plain.dashlab")
    odd = dashlab.load(tmp_path / "odd.dashlab")
    for html in (odd._repr_html_(), dashlab.diff(tmp_path / "plain.dashlab", odd)._repr_html_()):
        assert TAG not in html
        assert "&lt;img" in html
