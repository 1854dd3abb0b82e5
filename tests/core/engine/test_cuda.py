"""Real CUDA runs. They need only torch, numpy, psutil and pytest, so that they run on a bare GPU server."""

import gc
import os
import subprocess
import sys
from contextlib import suppress

import pytest
import torch

import dashlab
from dashlab.allocators.check import replay_as_recorded
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import headline
from dashlab.analysis.growth import find_growth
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


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """The runs by their file's name. Reading the files would need msgspec."""
    runs = {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "dashlab.engine.recording.destination.save_run", lambda run, path: runs.update({path.name: run})
    )
    return runs


@pytest.fixture
def capped():
    """Leaves the process 200 MiB more than it holds."""
    capacity = torch.cuda.memory_reserved() + 200 * MIB
    torch.cuda.set_per_process_memory_fraction(capacity / torch.cuda.mem_get_info()[1])
    yield capacity
    torch.cuda.set_per_process_memory_fraction(1.0)


def take(mib, device="cuda"):
    return torch.empty(mib * MIB, dtype=torch.uint8, device=device)


TOO_MANY_MIB = 2**22


def test_a_loop_that_runs_out_of_memory_is_saved(saved):
    def loop():
        with dashlab.record("run") as recording:
            for mib in (20, 40, TOO_MANY_MIB):
                take(mib)
                recording.step(mib=mib)

    with pytest.raises(torch.OutOfMemoryError):
        loop()
    run = saved["run"]
    assert run.trace.size[run.trace.birth > 0].tolist() == [20 * MIB, 40 * MIB, TOO_MANY_MIB * MIB]
    assert (AnalysedRun(run).summary.ooms, run.placement_match) == (1, 1)


def empties_the_cache(mib):
    torch.cuda.empty_cache(), take(mib)  # on one line, so that the stacks cannot tell


def benchmarks_convolutions(mib):
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        torch.conv2d(torch.empty(mib, 16, 128, 128, device="cuda"), torch.empty(16, 16, 3, 3, device="cuda"))


def deletes_a_pool(mib):
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        take(mib)


@pytest.mark.parametrize("step", [empties_the_cache, benchmarks_convolutions, deletes_a_pool])
def test_a_flush_that_the_program_asks_for_is_no_retry(saved, step):
    with dashlab.record("run") as recording:
        for mib in (20, 40, 60, 80):
            step(mib)
            recording.step()
    run = saved["run"]
    assert (len(run.placement.retries), run.placement_match, run.warnings) == (0, 1, [])
    assert run.placement.choice.capacity_bytes == pytest.approx(
        torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved(), rel=0.05
    )


def test_retries_and_the_capacity_are_those_of_torch(saved, capped):
    before = torch.cuda.memory_stats()["num_alloc_retries"]
    with dashlab.record("run"):
        empties_the_cache(20)
        for mib in (90, 120, 150):
            take(mib)
        empties_the_cache(160)
    run = saved["run"]
    assert len(run.placement.retries) == torch.cuda.memory_stats()["num_alloc_retries"] - before == 2
    assert (run.placement.choice.capacity_bytes, run.placement_match) == (pytest.approx(capped, abs=MIB), 1)


def test_a_failure_that_was_caught_is_not_the_headline(saved):
    with dashlab.record("run"):
        with suppress(torch.OutOfMemoryError):
            take(TOO_MANY_MIB)
        take(20)
    assert len(saved["run"].trace.caught) == 1
    assert not headline(AnalysedRun(saved["run"])).startswith("Out of memory")


def test_a_failure_that_ends_the_block_was_not_caught_whatever_follows_it(saved):
    def fail():
        with dashlab.record("run"):
            try:
                take(TOO_MANY_MIB)
            finally:
                take(20)

    with pytest.raises(torch.OutOfMemoryError):
        fail()
    assert (len(saved["run"].placement.failed), len(saved["run"].trace.caught)) == (1, 0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two NVIDIA GPUs")
@pytest.mark.parametrize(
    ("device", "goes_on", "files"),
    [
        (None, False, {"run": 1, "run.cuda0": 0}),
        (None, True, {"run": 0, "run.cuda1": 1}),
        ("cuda:0", False, {"run": 0, "run.cuda1": 1}),
    ],
)
def test_a_failure_on_a_less_busy_gpu_is_kept(saved, device, goes_on, files):
    with suppress(torch.OutOfMemoryError), dashlab.record("run", device=device):
        for _ in range(5):
            take(100, "cuda:0")
        with suppress(*[torch.OutOfMemoryError] if goes_on else []):
            take(TOO_MANY_MIB, "cuda:1")
        take(1, "cuda:1")
    assert {name: run.source.device_index for name, run in saved.items()} == files
    assert all(len(run.placement.failed) == run.source.device_index for run in saved.values())


@pytest.mark.parametrize("collections", [[], [9, 19, 29]], ids=["none", "regular"])
def test_a_reference_cycle_is_garbage(saved, collections):
    with dashlab.record("run") as recording:
        for step in range(35):
            cycle = [take(1)]
            cycle.append(cycle)
            del cycle
            if step in collections:
                gc.collect(0)
            recording.step()
    growth = find_growth(AnalysedRun(saved["run"]))
    assert [(line.kind, line.bytes_per_step) for line in growth.lines] == [("garbage", pytest.approx(MIB, rel=0.1))]


def test_a_long_history_keeps_its_end_with_its_labels(saved, monkeypatch):
    monkeypatch.setenv("DASHLAB_MAX_CUDA_HISTORY", "300")
    kept = []
    with pytest.warns(UserWarning, match="DASHLAB_MAX_CUDA_HISTORY"), dashlab.record("run") as recording:  # noqa: PT031
        for step in range(500):
            kept.append(torch.empty(1000, device="cuda"))
            torch.empty(2000 + step, device="cuda")
            recording.step(step=step)
    trace = saved["run"].trace
    rows = (trace.birth > 0) & (trace.size > 4000)
    assert trace.events <= 300
    assert [trace.shapes[k]["step"] for k in trace.step[rows]] == (trace.size[rows] // 4 - 2000).tolist()
    assert (trace.shapes[-1], find_growth(AnalysedRun(saved["run"])).kind) == ({"step": 499}, "leak")


@pytest.mark.parametrize("options", [{"enabled": None}, {"clear_history": True}], ids=["stopped", "cleared"])
def test_a_history_that_the_program_changes_is_said_to_be_incomplete(saved, options):
    def loop():
        with dashlab.record("run"):
            take(20)
            torch.cuda.memory._record_memory_history(**options)
            take(40)

    with pytest.warns(UserWarning, match="changed torch's memory history"):
        loop()
    assert any("are missing" in warning for warning in saved["run"].warnings)


def test_an_allocator_with_no_history_does_not_end_the_job(tmp_path):
    program = "import torch, dashlab\nwith dashlab.record('run'): torch.empty(9, device='cuda')"
    variables = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert (result.returncode, "cudaMallocAsync" in result.stderr, (tmp_path / "run").exists()) == (0, True, True)
