"""Snapshots as they are really saved, and as they are really damaged."""

import copy
import gzip
import pickle
import random

import pytest
from torch.cuda import _memory_viz

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.opening.export import as_snapshot
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.opening.recorded import run_from_snapshot
from dashlab.features.diagnosis.analysis.advice import advise
from dashlab.records.errors import InputError
from dashlab.records.sizes import MIB
from tests.support.builders import one_a_step, run_of
from tests.support.charts import check_everything
from tests.support.places import DATA

EVENTS = [("alloc", "kept", 3000), ("alloc", "other", 3 * MIB, 1), *one_a_step([20, 60, 40, 200]), ("empty_cache",)]


def small_snapshot(**choice):
    return as_snapshot(AnalysedRun(run_of(EVENTS, capacity_bytes=150 * MIB, **choice)))


def open_bytes(tmp_path, data):
    (tmp_path / "snapshot").write_bytes(data)
    return open_file(tmp_path / "snapshot", "snapshot")


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("protocol", range(6))
def test_any_protocol(tmp_path, protocol, pack):
    summary = AnalysedRun(open_bytes(tmp_path, pack(pickle.dumps(small_snapshot(), protocol)))).summary
    assert (summary.peak_reserved_bytes, summary.ooms, summary.steps, summary.placement_match) == (102 * MIB, 1, 4, 1)


def test_integers_past_63_bits():
    snapshot = small_snapshot()
    snapshot["allocator_settings"]["max_split_size"] = 2**64 - 1
    for item in snapshot["segments"] + snapshot["device_traces"][0]:
        item["stream"] *= 2**64 - 1
        item.update({key: item[key] + 2**63 for key in ("addr", "address") if key in item})
    run = run_from_snapshot(snapshot, "large")
    assert (run.placement_match, run.placement.choice.alloc_conf, run.trace.stream.max()) == (1, "", 1)
    check_everything(AnalysedRun(run))


def test_a_block_that_awaits_another_stream_is_pending():
    snapshot = as_snapshot(AnalysedRun(run_of([("alloc", 0, 20 * MIB), ("alloc", 1, 20 * MIB), ("free", 0)])))
    history = snapshot["device_traces"][0]
    history.insert(2, history.pop(-2))  # its free is requested before the second allocation, and completed after
    analysed = AnalysedRun(run_from_snapshot(snapshot, "streams"))
    assert (analysed.usage.pending / MIB).tolist() == [0, 0, 20, 20, 0]
    assert (analysed.summary.peak_requested_bytes, analysed.run.placement_match) == (20 * MIB, 1)


def test_a_poor_match_is_a_warning():
    snapshot = as_snapshot(AnalysedRun(run_of(one_a_step([60, 50, 40, 30]), allocator="direct")))
    snapshot["device_traces"][0][:] = [e for e in snapshot["device_traces"][0] if e["action"] != "segment_free"]
    summary = AnalysedRun(run_from_snapshot(snapshot, "another allocator")).summary
    assert summary.placement_match == 0.25
    assert "replay puts only 25.0%" in summary.warnings[-1]


def test_a_pickle_that_names_a_global_is_refused_without_running_it(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(InputError, match=r"names the Python object _?io\.open"):
        open_bytes(tmp_path, pickle.dumps({"segments": [Touches()]}))
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pickle.dumps(small_snapshot())[:900], "truncated"),
        (gzip.compress(pickle.dumps(small_snapshot()))[:300], "truncated"),
        (b'{"traceEvents": []}', "neither a saved run nor"),
        (pickle.dumps({"weights": [1]}), "no list of segments"),
        (pickle.dumps({"segments": [{"device": 0}]}), "the field 'total_size' is missing"),
    ],
    ids=["cut", "cut gzip", "json", "other pickle", "missing field"],
)
def test_the_cause_is_named(tmp_path, data, cause):
    with pytest.raises(InputError, match=cause):
        open_bytes(tmp_path, data)


def test_a_small_gzip_of_a_huge_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("DASHLAB_MAX_FILE_SIZE", "1MiB")
    with pytest.raises(InputError, match="too large once unpacked"):
        open_bytes(tmp_path, gzip.compress(bytes(2 * MIB)))


def mutate_structure(snapshot, rng):
    parent, key = snapshot, rng.choice(["segments", "device_traces", "device_traces", *snapshot])
    while isinstance(child := parent[key], dict | list) and child and rng.random() < 0.9:
        parent, key = child, rng.choice(list(child) if isinstance(child, dict) else range(len(child)))
    nearby = [child + 512, child - 512, child * 2, child + 2 * MIB] * 3 if type(child) is int else []
    if rng.random() < 0.25:
        del parent[key]
    else:
        parent[key] = rng.choice([None, 0, -1, 2**63, 2**70, 1.5, float("nan"), "alloc", "oom", [], {}, b"x", *nearby])


@pytest.mark.parametrize("alloc_conf", ["", "expandable_segments:True"])
def test_mutations_give_a_result_or_a_clear_error(tmp_path, alloc_conf):
    rng, original, opened = random.Random(0), small_snapshot(alloc_conf=alloc_conf), 0
    for trial in range(360):
        snapshot = copy.deepcopy(original)
        if trial % 3:
            mutate_structure(snapshot, rng)
        data = bytearray(pickle.dumps(snapshot))
        if not trial % 3:
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            run = open_bytes(tmp_path, data)
        except InputError:
            continue
        opened += 1
        assert (AnalysedRun(run).usage.stranded >= 0).all()
        assert advise(run, run.placement.choice).verdict
        if opened % 25 == 0:
            check_everything(AnalysedRun(run))
    assert 60 < opened < 330


def test_torchs_own_tools_read_an_exported_run(cli, tmp_path):
    assert cli("export", DATA / "format-1.dashlab", "-o", tmp_path / "run.pickle")[0] == 0
    snapshot = pickle.loads((tmp_path / "run.pickle").read_bytes())
    assert "total_reserved: 48.0MiB" in _memory_viz.segsum(snapshot)
    assert "transformer.py" in _memory_viz.memory(snapshot, format_flamegraph=str)
    assert _memory_viz.trace(snapshot).count("\ndel ") > 500
    reopened = open_file(tmp_path / "run.pickle", "run")
    assert (reopened.source.requests, len(reopened.trace.shapes)) == ("measured on CPU", 2)
    assert {"forward", "backward", "optimizer"} <= set(reopened.trace.phase.values)
