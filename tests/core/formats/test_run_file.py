import json
import random
import zipfile
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import findings
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.opening.placing import with_allocator
from dashlab.analysis.whole.runs import with_step
from dashlab.formats import run_writer
from dashlab.formats.run_reader import load_run
from dashlab.formats.run_writer import HEADER_NAME, save_run
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Record
from dashlab.records.trace import Category, TensorInfo
from tests.support.places import DATA

VERSION_1 = DATA / "format-1.dashlab"


def plain(value):
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    return value.tolist() if isinstance(value, np.ndarray) else value


def rewritten(path, change):
    with zipfile.ZipFile(VERSION_1) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))
    return path


def test_a_file_of_format_1_opens_whole():
    run = load_run(VERSION_1)
    trace, summary = run.trace, AnalysedRun(run).summary
    assert trace.shapes == [{"batch": 4, "seq": 96}, {"batch": 4, "seq": 300}]
    assert run.placement.choice.alloc_conf == "expandable_segments:True"
    assert (summary.peak_requested_bytes, summary.peak_reserved_bytes, summary.allocations) == (
        33352540,
        50331648,
        1081,
    )
    row = int(trace.size.argmax())
    assert (trace.tensor[row], trace.category[row]) == (TensorInfo((4, 4, 300, 300), "float32"), Category.ACTIVATIONS)
    assert (trace.operator[row], trace.module[row]) == ("aten::matmul", "Transformer.blocks.0.attention")
    assert trace.stack[row][0].code.startswith("scores = q @ k")
    assert len(run.resident.after_step_bytes) == 2


def test_a_file_of_format_2_opens_whole(tmp_path):
    run = load_run(DATA / "format-2.dashlab")
    assert (run.source.is_script, run.source.stopped, len(run.trace.shapes)) == (True, True, 2)
    assert run.assumptions[0].startswith("The script was stopped after 2 steps.")
    assert run.trace.size[run.trace.category == Category.KV_CACHE].tolist() == [32, 64]
    save_run(run, tmp_path / "run.dashlab")
    assert plain(load_run(tmp_path / "run.dashlab")) == plain(run)


def test_a_file_of_format_2_with_a_law_computes_its_steps_again():
    """It holds 12,000 rows of `matmul_relu`, of which the trace keeps a few."""
    run = open_file(DATA / "format-2-law.dashlab", "law")
    summary = AnalysedRun(run).summary
    assert len(run.trace.shapes) < summary.steps == 12_000
    rebuilt = with_step(run, 7_000)
    largest = rebuilt.trace.size[rebuilt.trace.step == rebuilt.trace.position_of(7_000)].max()
    assert summary.step_peaks[7_000].shape == {"batch": 128, "rows": 2 + 7_000 % 40}
    assert largest < summary.step_peaks[7_000].peak_requested_bytes
    direct = AnalysedRun(with_allocator(run, AllocatorChoice("direct"))).summary
    assert direct.peak_requested_bytes == summary.peak_requested_bytes
    assert direct.driver_allocations == summary.allocations


def test_saving_loses_nothing(tmp_path, runner):
    run = runner.submit(Record("cnn", train=True)).result()
    save_run(run, tmp_path / "run.dashlab")
    assert plain(load_run(tmp_path / "run.dashlab")) == plain(run)


def test_a_recorded_placement_survives_saving(tmp_path, shared):
    run = open_file(shared / "snapshots" / "expandable-3gpu-oom.pickle", "oom")
    save_run(run, tmp_path / "run.dashlab")
    assert plain(open_file(tmp_path / "run.dashlab", "oom")) == plain(run)


def test_it_holds_json_and_plain_numbers_only():
    with zipfile.ZipFile(VERSION_1) as archive:
        assert json.loads(archive.read(HEADER_NAME))["format_version"] == 1
        columns = [
            np.load(archive.open(name), allow_pickle=False) for name in archive.namelist() if name != HEADER_NAME
        ]
    assert {column.dtype for column in columns} == {np.dtype("int64")}


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def write_part(run, file, compress):
        file.write(b"part")
        raise OSError(28, "No space left on device")

    path = tmp_path / "run.dashlab"
    path.write_bytes(b"old")
    monkeypatch.setattr(run_writer, "write_run", write_part)
    with pytest.raises(InputError, match="No space left"):
        save_run(load_run(VERSION_1), path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("run.dashlab", b"old")]


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    path = rewritten(
        tmp_path / "new.dashlab", lambda name, data: b'{"format_version": 99}' if name == HEADER_NAME else data
    )
    with pytest.raises(InputError, match=r"newer dashlab \(format 99\)"):
        load_run(path)


def test_a_truncated_file_says_so(tmp_path):
    (tmp_path / "cut.dashlab").write_bytes(VERSION_1.read_bytes()[:3000])
    with pytest.raises(InputError, match="damaged or truncated"):
        open_file(tmp_path / "cut.dashlab", "cut.dashlab")


def test_damaged_contents_give_a_result_or_a_clear_error(tmp_path):
    rng, refused = random.Random(0), 0
    members = zipfile.ZipFile(VERSION_1).namelist()
    for _ in range(200):
        victim = rng.choice(members)

        def damage(name, data, victim=victim):
            position = rng.randrange(len(data))
            return data[:position] + rng.randbytes(1) + data[position + 1 :] if name == victim else data

        try:
            assert len(findings(AnalysedRun(open_file(rewritten(tmp_path / "bad.dashlab", damage), "bad")))) == 3
        except InputError:
            refused += 1
    assert refused > 100


def test_traits_are_kept_whole_and_a_file_without_them_has_its_description(tmp_path):
    released = load_run(DATA / "format-1.dashlab")
    with zipfile.ZipFile(DATA / "format-1.dashlab") as archive:
        saved = json.loads(archive.read(HEADER_NAME))["source"]
    assert ("traits" in saved, released.source.description) == (False, saved["description"])
    assert "float32" in released.source.traits
    traits = ["inference", "seq=8, 16"]
    save_run(replace(released, source=replace(released.source, traits=traits)), tmp_path / "new.dashlab")
    assert load_run(tmp_path / "new.dashlab").source.traits == traits
