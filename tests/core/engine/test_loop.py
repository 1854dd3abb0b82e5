"""`dashlab.record` around loops as users write them."""

import gc
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import dashlab
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import headline
from dashlab.analysis.growth import find_growth
from dashlab.analysis.opening.files import open_file
from dashlab.records.sizes import MIB
from dashlab.records.trace import Category, TensorInfo


@pytest.fixture
def path(tmp_path):
    gc.collect()
    return tmp_path / "run.dashlab"


def load(path):
    return open_file(path, path.name)


@pytest.mark.parametrize(("sizes", "reserved_mib"), [(range(20, 201, 20), 1100), (range(200, 19, -20), 200)])
def test_ten_tensors_one_a_step_in_a_process_without_the_dashboard(path, sizes, reserved_mib):
    program = f"""
import sys, torch, dashlab
with dashlab.record({str(path)!r}, device="cpu") as run:
    for size in {sizes}:
        torch.empty(size << 20, dtype=torch.uint8)
        run.step()
assert not {{"streamlit", "plotly", "pandas", "msgspec"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    run = load(path)
    assert AnalysedRun(run).summary.peak_reserved_bytes == reserved_mib * MIB
    assert run.trace.step.tolist() == list(range(10))
    assert run.trace.tensor[0] == TensorInfo((sizes[0] * MIB,), "uint8")


def at_the_end(run, model):
    for rows in (3, 5, 7):
        model(torch.ones(rows, 11))
        run.step()


def at_the_start(run, model):
    for rows in (3, 5, 7):
        run.step()
        model(torch.ones(rows, 11))


def as_a_block(run, model):
    for rows in (3, 5, 7):
        with run.step():
            model(torch.ones(rows, 11))


def under_an_annotation(run, model):
    with torch.profiler.record_function("epoch"):
        at_the_end(run, model)


@pytest.mark.parametrize("loop", [at_the_end, at_the_start, as_a_block, under_an_annotation])
def test_steps_wherever_the_call_is(path, loop):
    with dashlab.record(path, device="cpu") as run:
        loop(run, nn.Linear(11, 2))
    trace = load(path).trace
    assert trace.shapes == [{"shape[0]": rows, "shape[1]": 11} for rows in (3, 5, 7)]
    inputs = trace.category == Category.INPUTS
    assert list(zip(trace.step[inputs], trace.size[inputs], strict=True)) == [(0, 132), (1, 220), (2, 308)]


@pytest.mark.parametrize(("rows", "shape"), [((3, 3), {"shape[0]": 3}), ((3, 900), {})])
def test_a_loop_with_no_step_is_not_named_after_its_first_input(path, rows, shape):
    with dashlab.record(path):
        for count in rows:
            nn.ReLU()(torch.ones(count))
    assert load(path).trace.shapes == [shape]


def test_a_training_loop_whose_model_existed_before(path):
    model = nn.Sequential(nn.Linear(101, 103), nn.ReLU())
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(1, 101)).sum().backward()
    optimizer.step()
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(6, 101), torch.ones(6, 103)), 2)
    with dashlab.record(path, device="cpu") as run:
        for x, y in loader:
            optimizer.zero_grad()
            (model(x) - y).square().mean().backward()
            optimizer.step()
            run.step(batch=len(x))
    trace = load(path).trace
    assert trace.shapes == [{"batch": 2}] * 3
    matrices = np.flatnonzero((trace.size == 101 * 103 * 4) & (trace.category != Category.SCRATCH))
    seen = sorted(
        (bool(trace.birth[row]), Category(trace.category[row]).label, bool(trace.death[row] <= trace.events))
        for row in matrices
    )
    assert seen == [
        (False, "gradients", True),
        *[(False, "optimizer state", False)] * 2,
        (False, "weights", False),
        (True, "gradients", False),
        *[(True, "gradients", True)] * 2,
    ]
    assert "Sequential.0" in {trace.module[row] for row in matrices if trace.category[row] == Category.WEIGHTS}
    labels = [row for row in np.flatnonzero(trace.category == Category.INPUTS) if trace.size[row] == 2 * 103 * 4]
    assert [trace.stack[row][0].code for row in labels] == ["for x, y in loader:"] * 3


def test_what_a_loop_keeps_is_named_as_a_leak_and_not_as_input(path):
    model, kept = nn.Linear(13, 20_000), []
    with dashlab.record(path, device="cpu") as run:
        for _ in range(8):
            output = model(torch.ones(64, 13))
            output.sum().backward()
            kept.append(output.detach().softmax(-1))
            run.step()
    analysed = AnalysedRun(load(path))
    trace, [line] = analysed.trace, find_growth(analysed).lines
    assert (line.bytes_per_step, line.live_blocks) == (64 * 20_000 * 4, 7)
    assert line.line.endswith("kept.append(output.detach().softmax(-1))")
    assert "pile up by 4.88 MiB a step" in headline(analysed)
    assert set(trace.size[trace.category == Category.INPUTS].tolist()) == {64 * 13 * 4}
    assert trace.tensor[len(trace) - 1] == TensorInfo((64, 20_000), "float32")


def test_it_saves_when_the_loop_raises_and_lets_the_error_through(path):
    def fail():
        with dashlab.record(path, device="cpu") as run:
            torch.ones(1234)
            run.step()
            raise KeyError("bad batch")

    tracer = sys.gettrace()
    with pytest.raises(KeyError, match="bad batch"):
        fail()
    run = load(path)
    assert 1234 * 4 in run.trace.size
    assert run.warnings == ["The recorded code raised KeyError: 'bad batch'"]
    assert sys.gettrace() is tracer
    assert not torch.autograd._profiler_enabled()


def test_a_limit_ends_the_recording_and_not_the_loop(path, monkeypatch):
    monkeypatch.setenv("DASHLAB_MAX_STEPS", "3")
    with pytest.warns(UserWarning, match="DASHLAB_MAX_STEPS"), dashlab.record(path, device="cpu") as run:
        done = [(torch.ones(9), run.step()) for _ in range(10)]
    assert (len(done), len(load(path).trace.shapes)) == (10, 4)


def test_compiled_checkpointed_and_lazy_modules(path):
    lazy = nn.LazyLinear(37)
    graphs = []
    compiled = torch.compile(
        nn.Linear(37, 41), backend=lambda graph, _: graphs.append(graph) or graph.forward, fullgraph=True
    )
    with dashlab.record(path, device="cpu") as run:
        for _ in range(2):
            hidden = torch.utils.checkpoint.checkpoint(lazy, torch.ones(3, 5), use_reentrant=False)
            compiled(hidden).sum().backward()
            run.step()
    trace = load(path).trace
    assert len(graphs) == 1
    assert {37 * 5 * 4, 37 * 41 * 4} <= set(trace.size[trace.category == Category.WEIGHTS].tolist())
    assert trace.step[(trace.size == 3 * 41 * 4) & (trace.category == Category.ACTIVATIONS)].tolist()[-1] == 1
