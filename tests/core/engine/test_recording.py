"""Recordings of model files, against independent runs under torch.profiler."""

import gc
import runpy
from itertools import accumulate

import numpy as np
import pytest
import torch

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.owners import users_first
from dashlab.analysis.resident import resident_sentence
from dashlab.engine.recording import recorder
from dashlab.engine.running.model_run import record_model
from dashlab.records.shapes import ShapeStream
from dashlab.records.sizes import MIB
from dashlab.records.specs import Record
from dashlab.records.trace import Category, TensorInfo
from dashlab.workloads import model_path
from tests.support.places import DATA

SMALL = {
    "transformer": {"batch": "2", "seq": "48,130,77"},
    "decoder": {"batch": "2", "prompt": "5,40,17", "new_tokens": "3"},
    "cnn": {"batch": "2", "height": "33,64,48", "width": "40"},
    "lstm": {"batch": "2", "frames": "20,90,41"},
    str(DATA / "encoder.py"): {"batch": "2", "seq": "48,130,77"},
}


def profile_independently(spec):
    """The signed size of every allocation and free, from a plain loop with nothing of ours in it."""
    file = runpy.run_path(str(model_path(spec.model)))
    torch.manual_seed(0)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        torch.set_default_dtype(getattr(torch, spec.dtype))
        model = file["build"](**spec.options).train(spec.train)
        optimizer = torch.optim.AdamW(model.parameters()) if spec.train else None
        for shape in spec.stream.shapes():
            torch.set_default_dtype(getattr(torch, spec.dtype))
            inputs = file["inputs"](**shape)
            torch.set_default_dtype(torch.float32)
            with torch.set_grad_enabled(spec.train):
                output = model(*inputs) if isinstance(inputs, tuple) else model(inputs)
            if optimizer:
                file.get("loss", torch.mean)(output).backward()
                optimizer.step()
            del inputs, output
            model.zero_grad()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]


@pytest.mark.parametrize("train", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize(
    ("model", "options", "dtype"),
    [
        *((model, {}, dtype) for model in SMALL for dtype in ("float32", "bfloat16")),
        ("transformer", {"attention": "fused"}, "float32"),
        ("decoder", {"cache": "preallocated"}, "float32"),
    ],
    ids=lambda value: str(value).split("/")[-1],
)
def test_watching_does_not_change_the_run(runner, model, options, dtype, train):
    spec = Record(model, ShapeStream(SMALL[model]), options, train=train, dtype=dtype)
    run = runner.submit(spec).result()
    gc.collect()  # or an earlier test's model could be freed inside the profile
    changes = profile_independently(spec)
    summary = AnalysedRun(run).summary
    assert summary.peak_requested_bytes == max(accumulate(changes))
    assert summary.allocations == sum(change > 0 for change in changes)
    assert run.trace.size.tolist() == [change for change in changes if change > 0]


@pytest.mark.parametrize("train", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("model", SMALL, ids=lambda value: value.split("/")[-1])
def test_a_recording_is_the_same_however_often_the_profiler_is_restarted(monkeypatch, model, train):
    def recorded(shortest_window_s):
        monkeypatch.setattr(recorder, "SHORTEST_WINDOW_S", shortest_window_s)
        run = record_model(Record(model, ShapeStream(SMALL[model]), train=train))
        trace = run.trace
        numbers = (trace.size, trace.birth, trace.death, trace.step, trace.category)
        labels = (trace.phase, trace.operator, trace.module, trace.stack, trace.tensor)
        rows = [[column[row] for column in numbers + labels] for row in np.flatnonzero(trace.birth)]
        return rows, run.resident.tensors_after_step_bytes

    assert recorded(0) == recorded(float("inf"))


@pytest.fixture
def training(runner):
    return runner.submit(Record("transformer", ShapeStream(SMALL["transformer"]), train=True)).result().trace


def test_categories_add_up_to_the_models_own_figures(training):
    model = runpy.run_path(str(model_path("transformer")))["build"]()
    weights = sum(parameter.nbytes for parameter in model.parameters())

    def total(category, step=None):
        return training.size[(training.category == category) & (step is None or training.step == step)].sum()

    assert total(Category.WEIGHTS) == weights + model.frequencies.nbytes
    assert [total(Category.GRADIENTS, step) for step in range(3)] == [weights] * 3
    assert total(Category.OPTIMIZER_STATE) == 2 * weights + 4 * len(list(model.parameters()))
    assert [total(Category.INPUTS, step) for step in range(3)] == [2 * seq * 8 for seq in (48, 130, 77)]
    assert total(Category.UNKNOWN) == 0
    survivors = training.category[training.death > training.events]
    assert set(survivors.tolist()) == {Category.WEIGHTS, Category.OPTIMIZER_STATE}


def test_an_allocation_knows_who_made_it(training):
    facts = {
        (training.phase[row], training.operator[row], training.module[row], users_first(training.stack[row])[0].code)
        for row in np.flatnonzero(training.step == 1)
        if training.tensor[row] == TensorInfo((2, 4, 130, 130), "float32")
    }
    attention = "Transformer.blocks.1.attention"
    assert ("forward", "aten::mul", attention, "scaled = scores * q.shape[-1] ** -0.5") in facts
    assert ("forward", "aten::softmax", attention, "weights = scaled.softmax(-1)") in facts
    # Backward has no Python line of its own, and is charged to the line that it differentiates.
    backward = "aten::_softmax_backward_data in SoftmaxBackward0"
    assert ("backward", backward, attention, "weights = scaled.softmax(-1)") in facts


@pytest.mark.parametrize("model", SMALL)
def test_whatever_outlives_its_operator_has_a_tensor_of_its_size(runner, model):
    trace = runner.submit(Record(model, ShapeStream(SMALL[model]), train=True)).result().trace
    for row in np.flatnonzero(trace.category != Category.SCRATCH):
        shape, dtype = trace.tensor[row]
        assert np.prod(shape) * getattr(torch, dtype).itemsize == trace.size[row]


def test_an_operators_scratch_space_is_seen(runner):
    trace = runner.submit(Record("lstm", ShapeStream(SMALL["lstm"]))).result().trace
    scratch = [row for row in np.flatnonzero(trace.category == Category.SCRATCH) if trace.operator[row] == "aten::lstm"]
    assert trace.size[scratch].max() >= 4 * 128 * 128 * 4  # a reordered copy of a layer's weights


def test_inputs_that_torch_did_not_allocate_are_counted(runner, tmp_path):
    path = tmp_path / "from_numpy.py"
    path.write_text(
        "import numpy, torch\n"
        "TABLE = torch.ones(1000)\n"
        "def build(): return torch.nn.Identity()\n"
        "def inputs(n=1): return torch.from_numpy(numpy.ones(n, 'uint8'))\n"
    )
    analysed = AnalysedRun(runner.submit(Record(str(path), ShapeStream({"n": "5000,7000"}))).result())
    assert analysed.usage.requested.tolist() == [4000, 9000, 4000, 11000, 4000]
    assert analysed.trace.category[1:].tolist() == [Category.INPUTS] * 2


@pytest.mark.thorough
def test_resident_memory_grows_with_distinct_shapes_while_tensors_do_not(runner, tmp_path):
    path = tmp_path / "conv.py"
    path.write_text(
        "import torch\n"
        "torch.set_num_threads(1)\n"
        "def build(): return torch.nn.Conv1d(32, 32, 5)\n"
        "def inputs(n=1000): return torch.ones(2, 32, n)\n"
    )

    def growth(sizes, **fields):
        run = runner.submit(Record(str(path), ShapeStream({"n": sizes}, steps=400), **fields)).result()
        assert len(set(run.resident.tensors_after_step_bytes)) == 1
        return run.resident.after_step_bytes[-1] - run.resident.after_step_bytes[0], resident_sentence(run)

    falling = ",".join(map(str, range(1000, 600, -1)))
    (varied, sentence), (fixed, _), (uncached, _) = (
        growth(falling),
        growth("1000"),
        growth(falling, kernel_caches=False),
    )
    assert varied > 4 * max(fixed, uncached, MIB)
    assert "400 distinct shapes, while live tensors did not grow" in sentence
