"""Graphs, guards and breaks over a shape stream, against torch.compile with a back end that only counts."""

import linecache
import runpy

import plotly.graph_objects as go
import pytest
import torch

from dashlab.features.fusion.analysis.coverage import map_coverage
from dashlab.features.fusion.analysis.guards import failed_guards
from dashlab.features.fusion.analysis.readings import read_failure, special_sizes
from dashlab.features.fusion.analysis.sentences import (
    guard_origins,
    other_failures,
    plan_sentence,
    serves,
    stream_sentence,
)
from dashlab.features.fusion.charts.graphs import coverage_map, served_steps
from dashlab.features.fusion.engine.capture import capture_fusion
from dashlab.features.fusion.records.graphs import CaptureFusion
from dashlab.records.errors import InputError
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from dashlab.workloads import model_path
from tests.support.compiling import as_in_a_worker  # noqa: F401

pytestmark = pytest.mark.compiler

DYNAMIC = {"static": False, "dynamic": True, "auto": None}


@pytest.fixture
def model(tmp_path):
    def write(*lines, inputs="def inputs(n=8): return torch.linspace(-1, 1, n)"):
        path = tmp_path / "model.py"
        body = "".join(f"        {line}\n" for line in lines)
        head = "import torch\nclass Model(torch.nn.Module):\n    def forward(self, x):\n"
        path.write_text(f"{head}{body}def build(): return Model()\n{inputs}\n")
        linecache.checkcache(str(path))
        return str(path)

    return write


def capture(model, sizes, mode, options=None, **settings):
    report = capture_fusion(CaptureFusion(Record(model, ShapeStream(sizes), options or {}), mode, **settings))
    for figure in [served_steps(report), *([coverage_map(report, report.coverage)] if report.coverage else [])]:
        go.Figure(figure.to_dict())  # validates it
    return report


def counted(model, shapes, mode, **settings):
    """How many graphs torch makes, and those that run at each step."""
    file, graphs, ran = runpy.run_path(str(model_path(model))), [], []

    def backend(graph, _):
        index = len(graphs)
        graphs.append(graph)
        return lambda *arguments: (ran[-1].append(index), graph(*arguments))[1]

    torch.compiler.reset()
    compiled = torch.compile(file["build"]().eval(), backend=backend, dynamic=DYNAMIC[mode])
    with torch.no_grad(), torch._dynamo.config.patch(settings):
        for shape in shapes:
            ran.append([])
            compiled(file["inputs"](**shape))
    torch.compiler.reset()
    return len(graphs), ran


def assert_agrees(report, model, **settings):
    count, ran = counted(model, [step.shape for step in report.steps], report.mode, **settings)
    assert len(report.graphs) == count
    assert [step.graphs for step in report.steps] == ran
    assert report.eager_steps == ran.count([])


@pytest.mark.parametrize(("mode", "graphs", "eager"), [("static", 8, 4), ("auto", 2, 0), ("dynamic", 1, 0)])
def test_twelve_sizes_use_up_the_limit_only_when_static(model, mode, graphs, eager):
    path = model("return x.cos() + 2")
    report = capture(path, {"n": ",".join(map(str, [*range(10, 22), 10]))}, mode)
    assert_agrees(report, path)
    assert (len(report.graphs), report.eager_steps) == (graphs, eager)
    assert [step.past_limit for step in report.steps] == [False] * 8 + [bool(eager)] * 4 + [False]
    if eager:
        assert (report.limit_hit.step, report.limit_hit.failed_guards[0].condition) == (8, "n == 17")
        assert "At step 9" in stream_sentence(report)
        assert other_failures(report.limit_hit.failed_guards) == ""


def test_a_recompile_for_a_stride_says_so(model):
    layouts = "[torch.ones(4, 6), torch.ones(6, 4).t(), torch.ones(1, 6).expand(4, 6), torch.ones(5, 7)]"
    path = model("return x * 3", inputs=f"def inputs(layout=0): return {layouts}[layout]")
    report = capture(path, {"layout": "0,1,2,3"}, "dynamic")
    assert_agrees(report, path)
    assert [step.graphs for step in report.steps] == [[0], [1], [2], [0]]
    for graph in report.graphs[1:]:
        assert "differently in memory" in read_failure(graph.failed_guards[0], graph.shape)


PICKED, MASKED = "return y[x > 0].sum() * 2", "return torch.where(x > 0, y, 0).sum() * 2"
ITEM, TENSOR = "return y.cos() * y.max().item()", "return y.cos() * y.max()"


@pytest.mark.parametrize(
    ("line", "capture_data", "graphs"),
    [(PICKED, False, 2), (MASKED, False, 1), (PICKED, True, 1), (ITEM, False, 2), (TENSOR, False, 1), (ITEM, True, 1)],
)
def test_values_from_data_break_the_graph_at_their_line(model, line, capture_data, graphs):
    path = model("y = x.exp()", line)
    report = capture(path, {}, "auto", capture_data=capture_data)
    assert_agrees(report, path, capture_scalar_outputs=capture_data, capture_dynamic_output_shape_ops=capture_data)
    assert (len(report.graphs), report.warnings) == (graphs, [])
    assert [(found.file, found.line, found.code) for found in report.graph_breaks] == [(path, 5, line)] * (graphs - 1)


@pytest.mark.parametrize(("mode", "graphs"), [("dynamic", 3), ("auto", 4), ("static", 8)])
def test_a_branch_on_the_batch_gets_a_graph_for_each_side(mode, graphs):
    report = capture("branching", {"batch": "8,16,24,33,64,1,2,3,4,5"}, mode)
    assert_agrees(report, "branching")
    assert len(report.graphs) == graphs
    if mode == "dynamic":
        (failed,) = report.graphs[1].failed_guards
        assert failed.condition == "2 <= batch <= 32"
        assert failed.source.endswith("if len(x) > 32:")
        assert [special_sizes(graph, ["batch"]) for graph in report.graphs] == [[], [], ["batch=1"]]
        assert other_failures(report.graphs[2].failed_guards) == "Older graphs need 2 ≤ batch ≤ 32."
        near = map_coverage(report.graphs[:1], report.steps[:2])
        assert (near.largest, near.boxes) == ([41], [[[2, 32]]])


def test_the_coverage_map_holds_for_every_shape_on_it(model):
    inputs = "def inputs(rows=4, columns=4): return torch.ones(rows, 2 * columns + 1)"
    path = model("return x.sin() if x.shape[0] * x.shape[1] > 40 else x.cos()", inputs=inputs)
    report = capture(path, {"rows": "2,8,1", "columns": "3,7,4"}, "dynamic")
    assert (report.coverage.dimensions, report.coverage.largest) == (["rows", "columns"], [11, 9])
    shapes = [{"rows": rows, "columns": columns} for rows in range(1, 12) for columns in range(1, 10)]
    _, ran = counted(path, [step.shape for step in report.steps] + shapes, "dynamic")
    for shape, (graph,) in zip(shapes, ran[3:], strict=True):
        covering = [
            index
            for index, boxes in enumerate(report.coverage.boxes)
            if any(a <= shape["rows"] <= b and c <= shape["columns"] <= d for a, b, c, d in boxes)
        ]
        assert covering == [graph] * (graph < 3), shape


def test_equal_sizes_and_sizes_that_the_code_fixes_are_named(model):
    inputs = "def inputs(rows=6, columns=6): return torch.ones(rows, columns)"
    report = capture(model("return x * 2", inputs=inputs), {"rows": "6,7"}, "dynamic")
    assert report.graphs[1].failed_guards[0].condition in ("rows == columns", "columns == rows")

    path = model("y = x.sin()", "return y + torch.ones(12)")
    (graph,) = capture(path, {"n": "12"}, "dynamic").graphs
    assert guard_origins(graph) == ["n = 12 comes from model.py:5: return y + torch.ones(12)"]


def test_a_strided_size_after_a_graph_break_is_named_only_if_one_formula_fits(model):
    path = model("x = x[::2] + 1", "torch._dynamo.graph_break()", "return x.sin()")
    named = capture(path, {"n": "8,11,20"}, "auto").graphs[-1]
    assert named.failed_guards[0].condition == "(n + 1)//2 == 4"
    unnamed = capture(path, {"n": "8,12,20"}, "auto").graphs[-1]  # which n//2 fits too
    assert unnamed.failed_guards[0].condition == "x.size(0) == 4"
    assert read_failure(unnamed.failed_guards[0], unnamed.shape).endswith("it is now 6.")


def test_a_limit_within_torchs_own_layer_is_not_blamed_on_the_model():
    said = "0/0: 2 <= x.size()[0] <= 15  # return F.conv1d(  # nn/modules/conv.py:380 in _conv_forward (a.py:1 in f)"
    (guard,) = failed_guards([said], {"x.size()[0]": "batch"})
    assert (guard.condition, guard.source) == ("2 <= batch <= 15", "torch/nn/modules/conv.py:380")
    assert "torch's own" in read_failure(guard, {"batch": 16})


def test_torch_cond_keeps_a_branch_on_data_in_one_graph():
    broken, whole = (capture("branching", {}, "static", {"branch_on": way}) for way in ("data", "cond"))
    assert (len(broken.graphs), [found.code for found in broken.graph_breaks]) == (2, ["if x.sum() > 0:"])
    assert serves(broken.graphs[1]) == "only the sizes that it was traced with"
    assert (len(whole.graphs), whole.graph_breaks) == (1, [])
    names = {plan.part: {operator.name for operator in plan.operators} for plan in whole.graphs[0].plans[1:]}
    assert names == {"forward, true branch 0": {"softmax"}, "forward, false branch 0": {"relu", "mul"}}


def test_an_lstm_is_not_compiled_and_the_reason_is_given():
    report = capture("lstm", {"frames": "5,6"}, "auto")
    assert (report.graphs, report.eager_steps) == ([], 2)
    assert "LSTM" in plan_sentence(report)


def test_a_fault_of_the_model_is_given_its_line_and_keeps_the_steps_before(model):
    path = model("return x.view(2, -1).sum(0)")
    report = capture(path, {"n": "8,7,6"}, "static")
    assert len(report.steps) == 1
    assert "model.py, line 4" in report.warnings[0]
    with pytest.raises(InputError, match=r"model.py, line 4 .* \(n=7\)"):
        capture(path, {"n": "7"}, "static")


def test_a_fault_of_the_compiler_falls_back_to_eager(model):
    def broken(graph):
        raise NotImplementedError("a broken pass")

    with torch._inductor.config.patch(post_grad_custom_post_pass=broken):
        report = capture(model("return x.sin()"), {"n": "4,5"}, "auto")
    assert (report.graphs, report.eager_steps) == ([], 2)
    assert "a broken pass" in report.warnings[0]


def test_a_number_taken_from_a_tensor_is_warned_of_unless_it_is_captured(model):
    path = model("return x.sin() / x.abs().max().item()")
    [warning] = capture(path, {"n": "8,8"}, "static").warnings
    assert str(warning).startswith("model.py:4 takes a number out of a tensor")
    assert capture(path, {"n": "8,8"}, "static", capture_data=True).warnings == []


def test_a_limit_reached_at_one_shape_names_the_value_that_changed(model):
    path = model("self.calls = getattr(self, 'calls', 0) + 1", "return x * self.calls")
    sentence = stream_sentence(capture(path, {"n": "8,8,8,8"}, "static", recompile_limit=2))
    assert "at a known shape for which self.calls = 1 failed" in sentence
