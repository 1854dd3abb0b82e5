"""Strategies and compiled recordings, really run. Most put a quick back end of their own in Inductor's place."""

import json
import os
import re
import shutil
import sys
from dataclasses import replace

import pytest
from torch._inductor import config

from dashlab.analysis.owners import source_line
from dashlab.analysis.usage import floor_bytes
from dashlab.engine.compiling.toolchain import use_kernel_cache
from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.features.strategies.records import TimeStrategies, Tuning
from dashlab.records.errors import InputError
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from dashlab.records.tasks import no_progress
from dashlab.records.trace import Category
from tests.support.compiling import as_in_a_worker, done  # noqa: F401
from tests.support.places import need
from tests.support.samples import backend

pytestmark = pytest.mark.compiler

CHAIN = "return (x.repeat(1, 512).sin() * 2).cos().sum(1)"  # fused, it needs none of its four large intermediates


def run_of(model, rows, **more):
    return Record(model, ShapeStream({"rows": rows}), **more)


def record(run):
    return run_or_predict(run, no_progress)


def timed(run, *strategies, **more):
    spec = TimeStrategies(run, **more)
    report = done(replace(spec, strategies=list(strategies or spec.strategies)))
    return {result.name: result for result in report.strategies}


@pytest.fixture(autouse=True)
def _compiler():
    need(shutil.which("g++") or sys.platform == "darwin", "needs a C++ compiler")


def test_each_strategy_compiles_what_it_should(model_file, tmp_path):
    log = tmp_path / "graphs"
    note = f"print([tuple(map(str, x.shape)) for x in inputs if hasattr(x, 'shape')], file=open({str(log)!r}, 'a'))"
    model = model_file("return self.linear(x.sum(0))", backend(f"{note}; return graph.forward"))
    results = timed(run_of(model, "4,5,4,6,7,4,5,6,1"), tuning=Tuning(ranges=2, cache_size=2))
    paths = {name: [compile.path for compile in result.compiles] for name, result in results.items()}
    assert paths == {
        "eager": [],
        "conservative": ["fixed parts"],
        "dynamic": ["dynamic", "dynamic"],  # once more for size 1
        "adaptive": ["rows 4 to 5", "rows 6 to 7"],
        "jit": ["rows=4"] * 2 + ["rows=5"] * 2 + ["rows=6"] * 2 + ["rows=7", "rows=1"],
        "hybrid": ["rows=4", "rows=5", "rows=6", "dynamic", "dynamic"],
    }
    graphs = sum(c.graphs for name in results if name != "hybrid" for c in results[name].compiles)
    assert len(log.read_text().splitlines()) == graphs + 1  # and one that starts the compiler
    assert results["jit"].hit_rate == pytest.approx(1 / 9)
    assert results["conservative"].notes == ["The parts with fixed shapes: linear."]
    for name, result in list(results.items())[1:]:
        assert [(check.shape["rows"], check.verdict) for check in result.checks] == [
            (1, "ran in eager" if name == "adaptive" else "matches"),
            *((rows, "matches") for rows in (5, 5, 7)),
        ]


def test_parts_that_cannot_be_compiled_do_not_stop_the_others(tmp_path):
    model = tmp_path / "parts.py"
    model.write_text(
        f"import torch\nfrom torch import nn\n{backend()}\n"
        "class Model(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.script, self.lstm, self.head = torch.jit.script(nn.ReLU()), nn.LSTM(8, 8), nn.Linear(8, 8)\n"
        "    def forward(self, x):\n"
        "        return self.head(self.lstm(self.script(x).sum(0, keepdim=True))[0])\n"
        "def build(): return Model()\n"
        "def inputs(rows=4): return torch.ones(rows, 8)\n"
    )
    result = timed(run_of(str(model), "4,5"), "conservative")["conservative"]
    assert result.notes == [
        "The parts with fixed shapes: lstm, head.",
        "The model has graph breaks, and nothing fuses across one. The fusion plan gives their lines.",
    ]
    assert {check.verdict for check in result.checks} == {"matches"}


@pytest.mark.parametrize(("capture_data", "graphs"), [(False, 2), (True, 1)])
def test_a_graph_break_is_reported_and_capturing_data_removes_it(model_file, capture_data, graphs):
    model = model_file("y = self.linear(x); return y[y > 0].sum().sin()", backend())
    dynamic = timed(run_of(model, "4,5"), "dynamic", capture_data=capture_data)["dynamic"]
    assert dynamic.compiles[0].graphs == graphs
    assert ["graph breaks" in note for note in dynamic.notes] == [True] * (graphs - 1)
    assert {check.verdict for check in dynamic.checks} == {"matches"}


def test_the_jit_is_not_stopped_by_the_recompile_limit(model_file):
    run = run_of(model_file(top=backend()), ",".join(map(str, range(2, 12))))
    jit = timed(run, "jit", tuning=Tuning(cache_size=10, timed_shapes=10))["jit"]
    assert [compile.graphs for compile in jit.compiles] == [1] * 10


def test_a_kernel_that_is_wrong_at_odd_sizes_is_caught(model_file):
    wrong = backend("return lambda *args: [out + len(out) % 2 for out in graph(*args)]")
    checks = timed(run_of(model_file(top=wrong), "4,8,16"), "dynamic")["dynamic"].checks
    assert [check.which for check in checks if check.verdict == "differs"] == ["odd"]


def test_wrong_gradients_are_caught(runner, model_file):
    wrong = backend("return lambda *args: [2 * out - out.detach() for out in graph(*args)]")
    spec = TimeStrategies(run_of(model_file(top=wrong), "5", train=True), ["dynamic"])
    _, result = runner.submit(spec).result().strategies
    assert {check.verdict for check in result.checks} == {"differs"}


def test_other_random_numbers_are_not_called_wrong(model_file):
    other_draws = backend("return lambda *args: (torch.rand(1), graph(*args))[1]")
    model = model_file("return x * torch.rand_like(x)", other_draws)
    (check, *_) = timed(run_of(model, "5"), "dynamic")["dynamic"].checks
    assert check.verdict == "not compared"
    assert "random" in check.note


def test_a_failed_compile_falls_back_and_says_so(cli, model_file):
    model = model_file(top=backend("raise ValueError('no kernel for this')"))
    status, out, _ = cli("strategies", model, "--shape", "rows=4,5", "--json")
    for result in json.loads(out)["strategies"][2:]:
        assert (status, result["fell_back"], result["payback_requests"]) == (0, True, None)
        assert result["notes"] == ["Compiling failed, so it ran in eager. ValueError: no kernel for this"]
    assert "Compiling failed, so the model ran in eager" in cli("strategies", model, "--shape", "rows=4,5")[1]
    recorded = record(run_of(model, "4,5", compile="auto"))
    assert recorded.warnings == ["Compiling failed, so this run is eager. ValueError: no kernel for this"]


def test_the_models_own_error_is_not_blamed_on_the_compiler(model_file):
    run = run_of(model_file("return x.view(2, -1, 8)", backend()), "4,5")
    with pytest.raises(InputError, match=r"model.py, line \d+ .* failed at rows=5"):
        timed(run)
    recorded = record(replace(run, compile="dynamic"))
    assert "model.py, line" in recorded.source.error
    assert recorded.warnings == []


def test_strategies_that_would_pass_the_time_limit_are_skipped(model_file):
    # Each compile after the first moves the job's clock on, by most of what the job is allowed.
    clock = "from dashlab.features.strategies.engine import paths\nreal, lost = time.monotonic, []\n"
    clock += "paths.time = type('Clock', (), {'monotonic': lambda: real() + 600 * (len(lost) > 1)})\n"
    model = model_file(top=clock + backend("lost.append(1); return graph.forward"))
    report = done(TimeStrategies(run_of(model, "4,5"), ["dynamic", "jit"]))
    assert [result.name for result in report.strategies] == ["eager", "dynamic"]
    assert "DASHLAB_MAX_JOB_SECONDS" in report.skipped["jit"]


def test_without_a_compiler_it_says_what_to_install(cli):
    message = "needs a C++ compiler, and no-such-compiler was not found. Install"
    with config.patch({"cpp.cxx": (None, "no-such-compiler")}):
        status, _, error = cli("strategies", "branching")
        with pytest.raises(InputError, match=re.escape(message)):
            record(Record("branching", compile="dynamic"))
    assert status == 2
    assert message in error


def test_a_recording_says_how_many_steps_passed_the_recompile_limit(model_file):
    run = run_of(model_file(top=backend()), ",".join(map(str, range(10, 22))), compile="static")
    assert record(run).warnings[0].startswith("4 of the steps ran in eager")


def test_compiling_leaves_nothing_of_its_own_in_a_recording(runner, model_file):
    """With a back end that changes nothing, and across a graph break, the steps ask for what eager's do."""
    body = "y = self.linear(x); y.max().item(); return y.sin()"
    run = run_of(model_file(body, backend("torch.ones(10**6); return graph.forward")), "4,5,6", train=True)
    eager, compiled = (runner.submit(replace(run, compile=mode)).result().trace for mode in ("off", "auto"))

    def requests(trace):
        rows = trace.step >= 0
        return sorted(zip(trace.step[rows], trace.size[rows], trace.category[rows], strict=True))

    assert requests(compiled) == requests(eager)
    assert floor_bytes(compiled) == floor_bytes(eager)


def test_inductor_saves_memory_and_its_buffers_keep_their_source_lines(model_file):
    run = run_of(model_file(CHAIN.replace("x.", "self.linear(x).")), "64,65")
    eager, compiled = (record(replace(run, compile=mode)) for mode in ("off", "dynamic"))
    trace = compiled.trace
    assert compiled.warnings == []
    assert floor_bytes(trace) < 65 * 4096 * 4 < floor_bytes(eager.trace) / 2
    made = [row for row in range(len(trace.size)) if trace.category[row] == Category.ACTIVATIONS]
    assert {trace.module[row] for row in made} == {"Model", "Model.linear"}
    assert all(source_line(trace.stack[row]).startswith("model.py:8") for row in made)


def test_inductor_is_timed_with_the_state_of_its_cache(runner, model_file):
    run = run_of(model_file(CHAIN), "65,64,65")
    eager, jit = timed(run, "jit", tuning=Tuning(cache_size=1)).values()
    assert [(compile.path, compile.cache) for compile in jit.compiles] == [
        ("rows=65", "cold"),
        ("rows=65", "warm"),
        ("rows=64", "cold"),
    ]
    assert {check.verdict for check in jit.checks} == {"matches"}
    assert jit.peak_requested_bytes < 65 * 4096 * 4 < eager.peak_requested_bytes / 2
    assert floor_bytes(runner.submit(run).result().trace) == pytest.approx(eager.peak_requested_bytes, abs=64)


def test_inductor_is_given_the_kernel_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DASHLAB_CACHE_DIR", str(tmp_path / "cache"))
    use_kernel_cache()
    assert os.environ["TORCHINDUCTOR_CACHE_DIR"] == str(tmp_path / "cache" / "kernels")
