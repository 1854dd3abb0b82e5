"""The search of a model for copies, kept storages and lost formats."""

import json
import textwrap

import pytest
import torch
from torch.profiler import profile

from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.features.strides.analysis.copy_sentences import copies_sentence, pair_up
from dashlab.features.strides.engine.playground import run_chain
from dashlab.features.strides.engine.survey import find_copies
from dashlab.features.strides.records.chains import RunChain
from dashlab.features.strides.records.copies import FindCopies
from dashlab.records.specs import Record

IMAGES = "torch.ones(batch, 8, 5, 6).contiguous(memory_format=torch.channels_last)"
FIRST_LINE = 9  # of the forward pass


@pytest.fixture
def model(tmp_path):
    def write(body, inputs, layers="pass"):
        path = tmp_path / "model.py"
        path.write_text(
            "import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"
            f"class Model(nn.Module):\n    def __init__(self):\n        super().__init__()\n        {layers}\n"
            f"    def forward(self, x):\n{textwrap.indent(body, ' ' * 8)}\n"
            f"def build(): return Model()\ndef inputs(batch=2): return {inputs}\n"
        )
        return str(path)

    return write


def search(path, **mode):
    """At the default batch, against batch 1."""
    report = find_copies(FindCopies(Record(path, **mode), against={}))
    assert report.at.error is None or report.at.failed_view, report.at.error
    return report


def in_playground(finding):
    return run_chain(RunChain(finding.chain))


@pytest.mark.parametrize("mode", [{}, {"predict": True}], ids=["real", "predicted"])
@pytest.mark.parametrize("context", ["no_grad", "inference_mode"])
def test_permuted_q_k_and_v_are_copied_inside_matmul_at_batch_2_but_not_at_batch_1(model, mode, context):
    body = (
        f"with torch.{context}():\n"
        "    q, k, v = (x * 2).view(len(x), 5, 3, 4, 8).permute(2, 0, 3, 1, 4)\n"
        "    scores = q @ k.transpose(-1, -2)\n"
        "    return scores.softmax(-1) @ v"
    )
    report = search(model(body, "torch.ones(batch, 5, 96)"), **mode)
    each = 2 * 5 * 32 * 4
    found = [(c.op, c.line - FIRST_LINE, c.bytes, c.made_by.op, c.made_by.line - FIRST_LINE) for c in report.at.copies]
    assert found == [("aten::matmul", line, each, "aten::permute", 1) for line in (2, 2, 3)]
    assert report.against.copies == []
    assert copies_sentence(report).endswith("At batch=1 it copies nothing.")
    assert [(pair.bytes, pair.other_bytes) for pair in pair_up(report.at.copies, [])] == [(each, 0)] * 3
    for copy in report.at.copies:
        opened = in_playground(copy)
        assert (opened.copied_bytes, opened.links[-2].layout.stride) == (each, copy.layout.stride)


@pytest.mark.parametrize(
    ("expression", "op", "maker", "copied"),
    [
        ("x.t().contiguous()", "contiguous", "t", 384),
        ("x.t().reshape(-1)", "reshape", "t", 384),
        ("x.t().relu().flatten()", "flatten", "t", 384),
        ("F.layer_norm(x.t(), [8])", "layer_norm", "t", 384),
        ("x[:, ::2] @ torch.ones(6, 40)", "matmul", "slice", 192),
        ("F.conv2d(x.view(2, 2, 4, 6).transpose(2, 3), torch.ones(2, 2, 3, 3))", "conv2d", "transpose", 384),
        ("x[:, None].expand(8, 2, 12).reshape(16, 12)", "reshape", "expand", 768),
        ("x.chunk(2, 1)[1].view(8, 2, 3).transpose(0, 1).reshape(2, -1)", "reshape", "transpose", 192),
    ],
)
def test_a_copy_has_its_bytes_its_line_and_the_operator_that_made_the_layout(model, expression, op, maker, copied):
    (copy,) = search(model(f"return {expression}", "torch.ones(8, 12)")).at.copies
    assert (copy.op, copy.made_by.op, copy.bytes) == (f"aten::{op}", f"aten::{maker}", copied)
    assert (copy.file.endswith("model.py"), copy.line) == (True, FIRST_LINE)
    assert in_playground(copy).links[-1].copied_bytes == copied


REARRANGING = [
    "x.repeat_interleave(3, dim=1)",
    "torch.repeat_interleave(x, 1, 0)",
    "x.transpose(1, 2).repeat_interleave(2)",
    "x.repeat(1, 2, 1, 1)",
    "x.transpose(1, 2).tile(3)",
    "torch.cat([x] * 3, 1)",
    "torch.stack([x, x], 2)",
    "torch.cat([x[..., ::2], x[..., 1::2]], 1)",
    "x.flip(1, 2)",
    "x.roll(1, 1)",
    "x.roll((1, 2), (2, 3))",
    "x.transpose(1, 2).roll(1)",
    "x.rot90(1, (2, 3))",
    "F.pixel_shuffle(x, 2)",
    "F.pixel_unshuffle(x.transpose(2, 3), 2)",
    "F.channel_shuffle(x, 2)",
    "torch.empty(2, 6, 4, 8).copy_(x.transpose(1, 2))",
]


@pytest.mark.parametrize("mode", [{}, {"predict": True}], ids=["real", "predicted"])
@pytest.mark.parametrize("context", ["no_grad", "inference_mode"])
def test_an_operator_that_only_repeats_or_reorders_copies_what_torch_allocates(model, mode, context):
    body = f"with torch.{context}():\n" + "".join(f"    y = {line}\n" for line in REARRANGING) + "return y"
    copies = find_copies(FindCopies(Record(model(body, "torch.ones(2, 4, 6, 8)"), **mode))).at.copies
    x, allocated, found = torch.ones(2, 4, 6, 8), {}, {}
    for number, line in enumerate(REARRANGING, FIRST_LINE + 1):
        with profile(profile_memory=True) as profiler:
            eval(line, {"x": x, "torch": torch, "F": torch.nn.functional})
        sizes = [event.nbytes() for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
        allocated[line] = sum(size for size in sizes if size >= x.nbytes)  # the smaller ones hold indices
        found[line] = sum(copy.bytes for copy in copies if copy.line == number)
    if mode:  # it runs no kernel, so it misses the copy that each of these makes of its input
        allocated |= dict.fromkeys(["x.transpose(1, 2).roll(1)", "F.pixel_unshuffle(x.transpose(2, 3), 2)"], x.nbytes)
    assert found == allocated
    for copy in copies:
        assert in_playground(copy).failure is None


@pytest.mark.parametrize("counts", ["4", "torch.tensor([4, 4])", "torch.tensor(4)"])
def test_repeating_the_heads_of_keys_and_values_is_the_same_copy_however_it_is_written(model, counts):
    body = (
        f"k = x[:, :, None].expand(2, 2, 4, 5, 8).reshape(2, 8, 5, 8)\nreturn k, x.repeat_interleave({counts}, dim=1)"
    )
    expanded, repeated = search(model(body, "torch.ones(2, 2, 5, 8)")).at.copies[:2]
    assert (repeated.op, repeated.line, repeated.bytes) == ("aten::repeat_interleave", FIRST_LINE + 1, expanded.bytes)
    assert "stores the same elements again" in repeated.reason
    assert in_playground(repeated).copied_bytes == (2560 if counts == "4" else 0)


def test_unfolding_an_image_copies_its_patches(model):
    (copy,) = search(model("return F.unfold(x, 3)", "torch.ones(2, 4, 6, 8)")).at.copies
    assert copy.bytes == torch.nn.functional.unfold(torch.ones(2, 4, 6, 8), 3).nbytes


def test_copies_that_make_data_or_keep_the_layout_are_not_listed(model):
    body = (
        "return (x.contiguous(), x.t().clone(), x.t().double(), x[[0, 2]], F.pad(x, (1, 1)), x.t() @ x,\n"
        "    torch.cat([x.t(), -x.t()]), torch.ones(2, 12, 8)[0].copy_(x.t()),\n"
        "    self.linear(x.t()), x.t().reshape(3, 4, 8))"
    )
    assert search(model(body, "torch.ones(8, 12)", "self.linear = nn.Linear(8, 8)")).at.copies == []


@pytest.mark.parametrize("train", [False, True])
def test_the_total_is_what_the_profiler_sees_cloned_in_an_unwatched_step(train):
    run = Record("transformer", train=train, optimizer="none")
    loaded, (shape,) = open_model(run)
    stepper = Stepper(loaded, run).place()
    call = stepper.inputs(shape)
    with profile(record_shapes=True) as profiler:
        stepper.step(call)
    cloned = sum(4 * torch.Size(e.input_shapes[0]).numel() for e in profiler.events() if e.name == "aten::clone")
    survey = find_copies(FindCopies(run)).at
    assert survey.copied_bytes == cloned == sum(call.copied_bytes for call in survey.operators) > 0
    assert {copy.phase for copy in survey.copies} == {"forward", *["backward"] * train}
    assert all(copy.file == "transformer.py" and copy.count == 2 for copy in survey.copies)
    matmul = next(call for call in survey.operators if call.op == "aten::matmul")
    assert [layout.stride for layout in matmul.inputs] == [(24576, 16, 192, 1), (24576, 16, 1, 192)]
    assert [layout.shape for layout in matmul.outputs] == [(4, 4, 128, 128)]


@pytest.mark.parametrize(
    ("kept", "at_batch_2", "at_batch_1"),
    [("", True, True), (".detach()", True, True), (".contiguous()", False, True), (".clone()", False, False)],
)
def test_a_kept_token_holds_the_whole_activation(model, kept, at_batch_2, at_batch_1):
    body = f"h = x + 1\nself.features.append(h[:, 0]{kept})\nreturn h.sum()"
    report = search(model(body, "torch.zeros(batch, 256, 512)", "self.features = []"))
    assert (bool(report.at.kept_alive), bool(report.against.kept_alive)) == (at_batch_2, at_batch_1)
    for found in report.against.kept_alive:
        assert (found.bytes, found.line, found.made_by.op) == (524288 - 2048, FIRST_LINE + 1, "aten::add")
        assert "A view of 2 KiB keeps 512 KiB alive after the step has ended. Keep a clone()" in found.reason
        link = in_playground(found).links[-1]
        assert (link.used_bytes, link.storage_bytes) == (2048, 524288)


@pytest.mark.parametrize(
    ("start", "is_found"),
    [("first = (x + 1)[:, 0]", True), ("h = x + 1; first = h[:, 0]", False), ("first = x[:, 0]", False)],
)
def test_within_a_step_a_view_is_blamed_only_if_nothing_else_holds_the_storage(model, start, is_found):
    body = f"{start}\nreturn x.sin().cos().exp().sum(1) + first"
    assert bool(search(model(body, "torch.zeros(batch, 64, 64)")).at.kept_alive) == is_found


def test_a_failing_view_is_traced_to_a_transpose_through_a_new_tensor(model, cli):
    path = model("turned = x.t()\nhits = turned > 0\nreturn hits.view(-1)", "torch.zeros(3 * batch - 2, 6)")
    report = search(path)
    failed = report.at.failed_view
    assert (failed.line, failed.made_by.op, failed.made_by.line) == (FIRST_LINE + 2, "aten::t", FIRST_LINE)
    assert (failed.layout.stride, report.against.error) == ((1, 6), None)
    assert in_playground(failed).failure.cause == 1
    status, _, error = cli("copies", path)
    assert status == 2
    assert f"The layout comes from t at model.py:{FIRST_LINE}" in error


def test_a_reshape_that_does_nothing_loses_channels_last_at_batch_1_only(model):
    report = search(model("y = x.reshape(x.shape)\nreturn self.conv(y)", IMAGES, "self.conv = nn.Conv2d(8, 8, 1)"))
    (lost,) = report.against.channels_last_lost
    assert (lost.op, lost.made_by.op, lost.made_by.line) == ("aten::conv2d", "aten::reshape", FIRST_LINE)
    assert "left the strides (8, 1, 48, 8)" in lost.reason
    assert [link.taken_for_channels_last for link in in_playground(lost).links[:2]] == [True, False]
    assert report.at.channels_last_lost == []


def test_the_layers_that_lose_channels_last_are_listed(model):
    body = (
        "a = self.batch(x)\nb = self.group(x)\nc = self.instance(x)\nd = torch.cat([x, c], 1)\ne = x.contiguous()\n"
        "f = x.view(-1, 2, 4, 5, 6).transpose(1, 2).reshape(x.shape)\nreturn x.permute(0, 2, 3, 1).relu()"
    )
    layers = "self.batch, self.group, self.instance = nn.BatchNorm2d(8), nn.GroupNorm(2, 8), nn.InstanceNorm2d(8)"
    lost = search(model(body, IMAGES, layers)).at.channels_last_lost
    assert sorted((found.line - FIRST_LINE, found.op) for found in lost) == [
        (2, "aten::instance_norm"),
        (3, "aten::cat"),
        (4, "aten::contiguous"),
        (5, "aten::reshape"),
    ]


def test_the_advice_on_keeping_channels_last_can_be_followed(model):
    body = "a = x.contiguous()\nreturn x.view(-1, 2, 4, 5, 6).transpose(1, 2).contiguous().view(x.shape)"
    plain, shuffled = sorted(search(model(body, IMAGES)).at.channels_last_lost, key=lambda found: found.line)
    assert plain.reason.endswith("Pass memory_format=torch.channels_last.")
    assert "has 4 dimensions again, contiguous(memory_format=torch.channels_last)" in shuffled.reason


@pytest.mark.parametrize("flags", [[], ["--predict"]])
def test_the_command_converts_to_channels_last_and_compares_a_streams_ends(model, cli, flags):
    path = model("return self.conv(x).contiguous()", "torch.ones(batch, 3, 8, 8)", "self.conv = nn.Conv2d(3, 4, 1)")
    status, output, _ = cli("copies", path, "--shape", "batch=1,4,2", "--channels-last", "--json", *flags)
    result = json.loads(output)
    assert (status, result["provenance"]) == (0, "predicted" if flags else "measured on CPU")
    assert [(c["bytes"], c["op"], c["file"], c["line"]) for c in result["copies"]] == [
        (4096, "aten::contiguous", path, FIRST_LINE)
    ]
    assert (result["against"]["shape"], result["against"]["copied_bytes"]) == ({"batch": 1}, 1024)
    assert len(result["channels_last_lost"]) == 1


@pytest.mark.parametrize(("against", "cause"), [("rows=1", "no dimension 'rows'"), ("batch", "such as batch=1")])
def test_a_bad_second_shape_is_refused(cli, against, cause):
    status, _, error = cli("copies", "lstm", "--against", against)
    assert (status, cause in error) == (2, True)
