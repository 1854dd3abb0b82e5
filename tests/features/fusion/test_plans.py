"""Plans against real compiles, against Inductor's own counters, and against the code that it generated."""

import json
import os
import subprocess
import sys

import msgspec
import plotly.graph_objects as go
import pytest
from torch._inductor import metrics

from dashlab.cli import waiting
from dashlab.engine.compiling.toolchain import missing_compiler
from dashlab.features.fusion.analysis.difference import compare, plans_of
from dashlab.features.fusion.analysis.folding import fold, modules_at, repeated_layers
from dashlab.features.fusion.analysis.readings import operator_names, read_refusal
from dashlab.features.fusion.analysis.sentences import comparison_sentence
from dashlab.features.fusion.charts.kernels import kernel_graph
from dashlab.features.fusion.records.graphs import CaptureFusion, FusionReport
from dashlab.jobs.launch import WORKER_SETTINGS, FreshLauncher
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from dashlab.workloads import BUILT_IN
from tests.support.compiling import as_in_a_worker, done  # noqa: F401
from tests.support.places import ROOT, need

pytestmark = pytest.mark.compiler

SMALLEST = {
    "transformer": Record("transformer", ShapeStream({"batch": "2", "seq": "24"}), {"layers": "1"}),
    "decoder": Record("decoder", ShapeStream({"batch": "2", "prompt": "9", "new_tokens": "1"}), {"layers": "1"}),
    "cnn": Record("cnn", ShapeStream({"height": "20", "width": "24"}), {"stages": "1"}),
}


def preview(model, options=None, mode="static", freezing=False, train=False, **sizes):
    stream = ShapeStream({name: str(size) for name, size in sizes.items()})
    return done(CaptureFusion(Record(model, stream, options or {}, train=train), mode, freezing=freezing))


def kernels(report):
    return [(kernel.kind, *operator_names(plan, kernel)) for plan in plans_of(report) for kernel in plan.kernels]


REAL_COMPILES = """
import msgspec, runpy, sys, torch
from dataclasses import replace
from torch._dynamo.utils import counters
from dashlab.features.fusion.engine.capture import capture_fusion
from dashlab.features.fusion.records.graphs import CaptureFusion
from dashlab.workloads import model_path

specs = msgspec.json.decode(sys.stdin.read(), type=dict[str, CaptureFusion])
reports = {name: capture_fusion(replace(spec, preview=False)) for name, spec in specs.items()}
file = runpy.run_path(str(model_path("reductions")))
for _ in range(2):
    torch.compiler.reset()
    with torch.no_grad():
        torch.compile(file["build"]().eval(), dynamic=False)(file["inputs"]())
assert counters["inductor"]["fxgraph_cache_hit"], "torch's caches are not warm"
warm = [capture_fusion(replace(specs["reductions"], preview=preview)) for preview in (False, True)]
sys.stdout.write(msgspec.json.encode([reports, warm]).decode())
"""


def decisions(report):
    return [(p.operators, p.kernels, p.refusals, p.absorbed, list(p.kernel_code)) for p in plans_of(report)]


@pytest.mark.thorough
def test_the_preview_has_the_plan_of_the_real_compile_and_warm_caches_hide_none_of_it():
    """One process does all the real compiles. It has made no preview, so it has asked the compiler about the CPU."""
    need(not missing_compiler("cpu"), "needs a C++ compiler")
    specs = {model: CaptureFusion(SMALLEST.get(model, Record(model)), "static") for model in BUILT_IN}
    command = [sys.executable, "-c", REAL_COMPILES]
    output = subprocess.check_output(
        command, input=msgspec.json.encode(specs), cwd=ROOT, env=WORKER_SETTINGS | os.environ
    )
    cold, warm = msgspec.json.decode(output, type=tuple[dict[str, FusionReport], list[FusionReport]])
    for model, spec in specs.items():
        previewed, real = done(spec), cold[model]
        assert (previewed.provenance, real.provenance, real.warnings) == ("previewed", "compiled", []), model
        assert bool(kernels(real)) == (model != "lstm")
        assert decisions(previewed) == decisions(real), model
    assert [decisions(report) for report in warm] == [decisions(cold["reductions"])] * 2


def test_a_plan_changes_between_two_shapes():
    single, several = (preview("matmul_relu", {"product": "batched"}, rows=rows) for rows in (1, 8))
    assert kernels(single) == [("generated", "bmm", "add", "relu")]
    assert kernels(several) == [("library", "bmm"), ("generated", "add", "relu")]
    difference = compare(single, several)
    assert (difference.first, difference.second) == ([(0, 0)], [(0, 0), (0, 1)])
    assert comparison_sentence(single, several, difference).startswith(
        "The plan changes: 1 generated kernel for rows=1"
    )


def test_a_plan_changes_between_static_and_dynamic_only_for_narrow_rows():
    static, dynamic = (preview("reductions", mode=mode, width=4) for mode in ("static", "dynamic"))
    assert (len(kernels(static)), len(kernels(dynamic))) == (2, 1)
    assert compare(static, dynamic).regrouped
    (plan,) = plans_of(static)
    assert [(r.first, r.second, r.reason) for r in plan.refusals] == [(0, 1, "memory deps did not match")]
    assert read_refusal(plan, plan.refusals[0])

    wide = preview("reductions", width=64)
    assert comparison_sentence(wide, dynamic, compare(wide, dynamic)).startswith("The plan is the same")


def test_freezing_puts_conv_bn_and_relu_in_one_call():
    plain, frozen = (preview("cnn", {"stages": "1"}, freezing=on, height=20, width=24) for on in (False, True))
    assert {("library", "convolution"), ("generated", "batch_norm", "relu")} <= set(kernels(plain))
    assert kernels(frozen).count(("library", "convolution", "relu")) == 2
    (plan,) = plans_of(frozen)
    assert sum("'relu'" in kernel.call for kernel in plan.kernels) == 2
    assert "batch_norm" in {o.name for o in plan.absorbed} - {o.name for o in plan.operators}


def test_a_kernel_has_its_lines_bytes_and_code_and_only_its_own_operators():
    (plan,) = plans_of(preview("branching", batch=16))
    product, loop = plan.kernels
    tensor = 16 * 250 * 4
    assert (product.function, operator_names(plan, product), product.module) == (
        "extern_kernels.addmm",
        ["addmm"],
        "linear",
    )
    assert (product.read_bytes, product.written_bytes) == (tensor + 251 * 250 * 4, tensor)
    assert (loop.reads_from, loop.read_bytes, loop.written_bytes) == ([0], tensor, tensor)
    assert [(o.name, o.code, o.stored, o.result_bytes) for o in plan.operators[1:]] == [
        ("tanh", "scores = self.linear(x).tanh()", False, tensor),
        ("relu", "return scores.relu() * 2", False, tensor),
        ("mul", "return scores.relu() * 2", True, tensor),
    ]
    assert "tanh" in plan.kernel_code[loop.function]
    assert loop.call.startswith(loop.function)
    assert loop.call in plan.host_code


def test_training_has_a_backward_plan_and_no_loop_is_lost():
    metrics.reset()
    plans = plans_of(preview("matmul_relu", train=True))
    assert [plan.part for plan in plans] == ["forward", "backward"]
    found = [kernel for plan in plans for kernel in plan.kernels]
    assert sum(len(kernel.loops) or 1 for kernel in found) == metrics.ir_nodes_pre_fusion
    assert sum(kernel.kind == "generated" for kernel in found) == metrics.generated_kernel_count
    assert sum(kernel.kind == "library" for kernel in found) == sum(p.host_code.count("extern_kernels.") for p in plans)


def test_repeated_layers_fold_into_one_row_and_keep_their_kernels():
    plans = plans_of(preview("cnn", {"stages": "3", "channels": "2"}, height=40, width=48))
    rows = fold(plans, repeated_layers(plans))
    (folded,) = [row for row in rows if row.folded]
    assert folded.title == "stages.1 to 2"
    assert folded.reads_from
    assert any(rows.index(folded) in row.reads_from for row in rows)
    for some in (rows, fold(plans, modules_at(plans, 1)), fold(plans, ())):
        assert sorted(kernel for row in some for kernel in row.kernels) == list(range(len(plans[0].kernels)))
        go.Figure(kernel_graph(plans, some, ["<b>"], [(0, 1)]).to_dict())  # validates it


def test_with_no_compiler_the_command_still_gives_plans_and_says_what_to_install(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("dashlab.features.fusion.cli.commands.finish", waiting.finish)
    monkeypatch.setattr(waiting, "FreshLauncher", FreshLauncher)
    monkeypatch.setenv("CXX", str(tmp_path / "missing"))
    arguments = ["fusion", "branching", "--shape", "batch=16,64,9", "--mode", "static", "--recompile-limit", 2]
    status, out, _ = cli(*arguments, "--json")
    report = msgspec.json.decode(out, type=FusionReport)
    assert (status, len(report.graphs), report.eager_steps, report.provenance) == (0, 2, 1, "previewed")
    assert "needs a C++ compiler" in report.warnings[0]
    assert decisions(report)[:1] == decisions(preview("branching", batch=16))
    assert "Step 3: eager" in cli(*arguments)[1]


def test_the_command_compares(cli):
    arguments = ["fusion", "branching", "--preview", "--against", "batch=64"]
    assert json.loads(cli(*arguments, "--json")[1])["same_plan"] is False
    assert "Only for batch=64" in cli(*arguments)[1]
    assert "linear: addmm" in cli(*arguments[:3])[1]
    assert cli(*arguments[:4], "dynamic")[1].startswith("The plan is the same for static and dynamic")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--against", "faster"], "--against takes"),
        (["--against", "batch=many"], "Cannot read"),
        (["--against", "dynamic", "--shape", "batch=1,2"], "single shapes"),
        (["--recompile-limit", "0"], "--recompile-limit"),
    ],
)
def test_bad_flags_are_refused(cli, flags, message):
    status, out, error = cli("fusion", "branching", *flags)
    assert (status, out) == (2, "")
    assert message in error
