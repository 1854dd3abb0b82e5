"""Real CUDA runs. They need only torch, numpy, psutil and pytest, so that they run on a bare GPU server."""

import gc
import os
import subprocess
import sys

import pytest
import torch

import dashlab
from dashlab.allocators.check import replay_as_recorded
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.engine.running.model_run import record_model
from dashlab.records.shapes import ShapeStream
from dashlab.records.sizes import MIB
from dashlab.records.specs import Record
from dashlab.records.trace import Category
from dashlab.workloads import BUILT_IN, SUGGESTED_SHAPES

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")]


@pytest.fixture(autouse=True)
def _empty_allocator():
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


@pytest.mark.parametrize("train", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("model", BUILT_IN)
def test_a_workload_replays_at_its_recorded_addresses(model, train):
    run = record_model(Record(model, ShapeStream(SUGGESTED_SHAPES[model], steps=6), train=train, device="cuda"))
    trace, summary, stats = run.trace, AnalysedRun(run).summary, torch.cuda.memory_stats()
    assert (summary.provenance.requests, summary.provenance.placement) == ("measured on CUDA", "recorded")
    assert summary.peak_requested_bytes == stats["requested_bytes.all.peak"]
    assert summary.peak_allocated_bytes == stats["allocated_bytes.all.peak"]
    assert summary.peak_reserved_bytes == stats["reserved_bytes.all.peak"]

    replayed = replay_as_recorded(trace, run.placement, run.placement.choice.torch_version)
    assert (replayed.address == run.placement.address).all()
    assert run.placement_match == 1

    assert set(trace.step.tolist()) == {-1, *range(6)}
    expected = {Category.WEIGHTS, Category.INPUTS, Category.ACTIVATIONS}
    expected |= {Category.GRADIENTS, Category.OPTIMIZER_STATE} if train else set()
    assert expected <= set(trace.category.tolist())
    row = int((trace.size * (trace.category == Category.ACTIVATIONS)).argmax())
    assert all([trace.operator[row], trace.stack[row], trace.tensor[row]])


@pytest.mark.parametrize("alloc_conf", ["expandable_segments:True", "max_split_size_mb:24,roundup_power2_divisions:4"])
def test_replay_is_exact_under_other_settings(alloc_conf):
    test = f"{__file__}::test_a_workload_replays_at_its_recorded_addresses"
    command = [sys.executable, "-m", "pytest", "-q", test, "-k", "transformer"]
    result = subprocess.run(
        command, env=os.environ | {"PYTORCH_CUDA_ALLOC_CONF": alloc_conf}, capture_output=True, text=True
    )
    assert "2 passed" in result.stdout, result.stdout


def test_a_loop_that_runs_out_of_memory_is_saved(tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr("dashlab.engine.recording.loop.save_run", lambda run, path: saved.append(run))

    def loop():
        with dashlab.record(tmp_path / "run.dashlab") as recording:
            for size in (20 * MIB, 40 * MIB, 2**42):
                torch.empty(size, dtype=torch.uint8, device="cuda")
                recording.step(size=size)

    with pytest.raises(torch.OutOfMemoryError):
        loop()
    [run] = saved
    assert run.trace.size[run.trace.birth > 0].tolist() == [20 * MIB, 40 * MIB, 2**42]
    assert (AnalysedRun(run).summary.ooms, run.placement_match) == (1, 1)
