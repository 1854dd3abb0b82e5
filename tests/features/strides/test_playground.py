"""What the playground refuses, explains and draws, and what it says a layout costs."""

import json
import re
from dataclasses import replace

import plotly.graph_objects as go
import pytest
import torch

from dashlab.features.strides.analysis import access, sentences
from dashlab.features.strides.analysis.cost_sentences import cost_sentence, verdict
from dashlab.features.strides.analysis.presets import PRESETS
from dashlab.features.strides.analysis.window import indices
from dashlab.features.strides.charts.layout_costs import times_chart, walk_chart
from dashlab.features.strides.charts.storage_map import grid_cells, stride_map
from dashlab.features.strides.engine import costs
from dashlab.features.strides.engine.links import layout_of
from dashlab.features.strides.engine.playground import run_chain
from dashlab.features.strides.formats.chain import parse_chain
from dashlab.features.strides.records.chains import Chain, LayoutTimes, OperatorTimes, RunChain, TimeLayout
from dashlab.records.errors import InputError
from dashlab.records.timings import Timing


def run(expression, size, **more):
    return run_chain(RunChain(Chain(expression, size, **more)))


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("x.sum()", "sum is not allowed"),
        ("x.resize_(2, 6).t()", "resize_ is not allowed"),
        ("x.__class__", "__class__ is not allowed"),
        ("torch.save(x, [0])", "torch.save is not allowed"),
        ("y.t()", "The name y is not allowed"),
        ("x @ x", "x @ x is not allowed"),
        ("x.chunk(2).t()", r"several tensors. Choose one, as in .chunk\(2\)\[0\]"),
        ("x == x.unbind()", "several tensors"),
        ("x.chunk(2)[:1]", "by its number"),
        ("x.split([1] * 10**12)", "at most 1,000 numbers"),
        ("x[x > 0] = 1", "Writing into a tensor"),
        ("x > x.mean()", "mean is not allowed"),
        ("x.repeat(x)", "x is not allowed"),
        ("x" + " + x.T" * 13, "the limit is 24"),
        ("x.view(batch, -1)", "The name batch is not allowed"),
        ("x.view(max(x), -1)", "max is not allowed"),
        ("x.view(x.size(0) / 2, -1)", "divide with //"),
        ("x.view(x.shape + 1)", "x.shape is not allowed"),
        ("x.view(2**62 + 1)", "too large"),
        ("1 < x < 5", "Combine masks with &"),
        ("x.to(torch.load)", "torch.load is not allowed"),
        ("x.to('cuda')", "'cuda' is not allowed"),
        ("x.to(0)", "device is not allowed"),
        ("x.view(torch.int32)", "torch.int32 is not allowed"),
        ("x[1.5]", "1.5 is not allowed"),
        ("x.t", "needs brackets"),
        ("x.view(2,", "Cannot read the chain"),
        ("x.view(4 // 0)", "divides by zero"),
        ("x.repeat(9**9**9)", "exponent"),
        ("x.view(x.size(7))", "names no size"),
        ("x" + ".t()" * 25, "the limit is 24"),
        ("x.view(" + "-" * 900 + "1)", "nested too deeply"),
    ],
    ids=lambda text: text[:25],
)
def test_what_is_not_allowed_is_refused_by_name(expression, named):
    with pytest.raises(InputError, match=named):
        parse_chain(Chain(expression, (4, 6)))


def test_a_refused_expression_is_never_evaluated(cli, tmp_path):
    status, output, error = cli("strides", f"x.view(open({str(tmp_path / 'made')!r}, 'w'))", "--size", "4,6")
    assert (status, output, "open is not allowed" in error, list(tmp_path.iterdir())) == (2, "", True, [])


def test_sizes_may_be_written_as_in_a_model():
    report = run("x.view(*x.shape[:-1], 2, x.size(-1) // 2)\n  .flatten(start_dim=1)[..., -2 * 2:]", (3, 4, 6))
    assert [link.layout.shape for link in report.links[1:]] == [(3, 4, 2, 3), (3, 24), (3, 4)]


@pytest.mark.parametrize(
    "line",
    [
        "q = x.view(x.shape[:-1] + (2, 3))  # split the heads",
        "return x.view(len(x), x.size(dim=1), 1 + 1, x.numel() // 24)",
        "self.q = (x.view(3, 4, 6)  # a comment\n    .unflatten(-1, (2, 3)))",
    ],
)
def test_a_line_may_be_pasted_from_a_model(line):
    assert run(line, (3, 4, 6)).links[-1].layout.shape == (3, 4, 2, 3)


@pytest.mark.parametrize(
    ("expression", "part", "count"),
    [
        ("x.split(2, dim=1)", 0, 3),
        ("q, k, v = x.t().chunk(3)", 0, 3),
        ("torch.split(x, split_size_or_sections=[2] * 3, dim=-1)[-1]", 2, 3),
        ("torch.unbind(x.t())[4]", 4, 6),
        ("x.tensor_split([1, 4], 1)[1]", 1, 3),
        ("x.topk(2).indices", 1, 2),
    ],
)
def test_every_part_of_a_split_is_torchs(expression, part, count):
    link = run(expression, (4, 6)).links[-1]
    whole = re.sub(r"^q.* = |\[-?\d\]$|\.indices$", "", expression)
    tensors = eval(whole, {"x": torch.ones(4, 6), "torch": torch})
    assert (link.parts.chosen, link.parts.count, link.layout) == (part, count, layout_of(tensors[part]))
    assert link.parts.layouts == list(map(layout_of, tensors))
    assert link.copied_bytes == (sum(tensor.nbytes for tensor in tensors) if "topk" in expression else 0)
    assert f"[{count - 1}] is " in sentences.link_notes(link)[0]


def test_a_comparison_keeps_the_order_that_makes_a_view_fail():
    report = run("(x.t() > 9).view(-1)", (4, 6))
    assert "computes 24 B of bool into a new storage, with the strides (1, 6)" in sentences.link_sentence(report, 2)
    assert report.links[2].window.values == ["F"] * 10 + ["T"] * 14
    assert "because .t() put the dimensions out of order" in sentences.failure_sentence(report)
    assert report.failure.fixes[0].expression == "(x.t() > 9).reshape(-1)"
    assert all(run(fix.expression, (4, 6)).failure is None for fix in report.failure.fixes)


@pytest.mark.parametrize(
    "expression",
    [
        "x[(x > 3) & ~(x % 2 == 0)]",
        "x.t()[x[0] >= 4, 1:]",
        "x[x > 5][x[x > 5] % 2 == 1]",
        "x[torch.tensor([True, False, True, True])]",
        "x.t().masked_select(x[:, 0] != 6)",
    ],
)
def test_a_mask_selects_what_torch_selects(expression):
    link = run(expression, (4, 6)).links[-1]
    selected = eval(expression, {"x": torch.arange(24.0).view(4, 6), "torch": torch})
    assert (link.layout, link.copied_bytes) == (layout_of(selected), selected.nbytes)
    assert [link.window.held[link.layout.address(index)] for index in indices(link.window)] == selected.ravel().tolist()


@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("x.expand(10**10, 4, 6) > 0", (10**10, 4, 6)),
        ("x.expand(10**10, 4, 6).topk(1, 0).values", (1, 4, 6)),
        ("x.expand(10**10, 4, 6)[:, x > 20]", (10**10, 3)),
        ("x.expand(10**10, 4, 6).masked_select(x < 0)", (0,)),
        ("x[:0, :1].expand(0, 10**12).sort().values", (0, 10**12)),
        ("x.view_as(x.repeat(10**10, 1)[:4])", (4, 6)),
    ],
)
def test_what_would_take_much_memory_on_the_way_runs_without_data(expression, shape):
    report = run(expression, (4, 6))
    assert (report.links[-1].layout.shape, "meta" in report.provenance) == (shape, True)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("x.unbind()", "asks for 1,000,000 tensors"),
        ("x.split(dim=1, split_size=2)[0]", "asks for 500,000 tensors"),
        ("x[:0].chunk(10**9)", "asks for 1,000,000,000 tensors"),
        ("x.hsplit(sections=10**6)", "asks for 1,000,000 tensors"),
        ("x[x > 0]", "too large to make here"),
    ],
)
def test_too_many_parts_and_too_large_a_mask_are_refused(expression, cause):
    with pytest.raises(InputError, match=cause):
        run(expression, (10**6, 10**6))


def test_surprises_are_explained():
    assert "flip() reverses" in sentences.failure_sentence(run("x[::-1]", (4, 6)))
    report = run("x.t().to(memory_format=torch.contiguous_format)", (4, 6))
    assert "still not contiguous" in sentences.link_sentence(report, 2)
    assert "24 elements overlap in 4 B" in sentences.link_sentence(run("x[0, 0].expand(4, 6)", (4, 6)), 2)
    assert "as shape (24,), strides (1,)" in sentences.link_sentence(run("x.view(-1)", (4, 6)), 1)


def test_a_huge_tensor_is_handled_without_its_memory_or_refused():
    report = run("x.repeat(10**6, 10**6).t().reshape(-1)", (4, 6))
    assert (report.copied_bytes, report.provenance) == (2 * 96 * 10**12, "computed by torch on meta tensors")
    windows = run("x.unfold(0, 1000, 10)", (10**12,)).links[-1]
    assert (windows.overlaps, windows.used_bytes) == (True, 4 * 10**12)
    assert run("x.expand(10**9, 4, 6)", (4, 6)).provenance == "measured on CPU"
    for expression, size in [("x", (10**9, 10**9)), ("x.repeat(2**25, 2**25)", (4, 6))]:
        with pytest.raises(InputError, match="too large"):
            run(expression, size)
    for expression in ["x.repeat(2**62, 2**62)", "x.as_strided((5,), (10**12,))", "x[[0, 10**7]]"]:
        assert run(expression, (10**6, 10**6)).failure


def test_a_small_slice_keeps_its_storage_until_it_is_cloned():
    report = run("x[:, 0].contiguous().clone()", (1, 256, 512))
    assert [(link.used_bytes, link.storage_bytes) for link in report.links[1:]] == [(2048, 524288)] * 2 + [(2048, 2048)]
    assert "a view of 2 KiB keeps all 512 KiB alive" in sentences.link_sentence(report, 2)
    assert "torch.save would write all 512 KiB" in sentences.link_notes(report.links[2])[0]


def test_a_failing_view_is_traced_through_a_copy_that_kept_the_order():
    report = run("x.t().to(torch.bool).view(-1)", (6, 4))
    assert "dimensions 0 and 1, because .t() put the dimensions out of order" in sentences.failure_sentence(report)
    best = report.failure.fixes[0]
    assert (best.copied_bytes, best.caveat, "memory_format" in best.expression) == (0, "", True)
    assert run("x.t().to(torch.bool).view(2, 2, 6)", (6, 4)).links[-1].layout.stride == (2, 1, 4)


@pytest.mark.parametrize(
    ("expression", "size", "memory_format", "cause"),
    [
        ("x.transpose(0, 1).transpose(0, 1)[:, :, :2].view(-1)", (2, 3, 4), "contiguous", "[:, :, :2] left gaps"),
        ("x.expand(3, 4).view(-1)", (4,), "contiguous", ".expand(3, 4) made elements overlap"),
        ("x.view(2, -1)", (2, 3, 4, 5), "channels_last", "x is channels_last"),
        ("x.t().view(5)", (4, 6), "contiguous", "invalid for input of size 24"),
    ],
)
def test_a_failure_names_its_cause(expression, size, memory_format, cause):
    assert cause in sentences.failure_sentence(run(expression, size, memory_format=memory_format))


def test_batch_1_and_length_1_hide_a_failing_view_and_batch_1_is_warned():
    def effects(batch, length):
        report = run(
            f"x.view({batch}, {length}, 4, 8).transpose(1, 2).view({batch * 4}, {length}, 8)", (batch, length, 32)
        )
        return report.failure is not None, [(e.chain.size, e.outcome) for e in report.size_effects]

    assert effects(2, 5) == (True, [((1, 5, 32), "view"), ((2, 1, 32), "view")])
    assert effects(1, 5) == (False, [((2, 5, 32), "fails")])
    assert effects(2, 1) == (False, [((2, 2, 32), "fails")])


@pytest.mark.parametrize("batch", [1, 2])
def test_torchs_guess_at_the_format_is_the_one_that_a_convolution_follows(batch):
    report = run("x.reshape(x.shape)", (batch, 8, 5, 6), memory_format="channels_last")
    link = report.links[-1]
    result = torch.nn.Conv2d(8, 8, 1)(torch.empty_strided(link.layout.shape, link.layout.stride))
    assert link.taken_for_channels_last == result.is_contiguous(memory_format=torch.channels_last) == (batch == 2)
    assert ("drop channels_last" in sentences.link_sentence(report, 1)) == (batch == 1)


ODD = [
    Chain("x[0]", (1,)),
    Chain("x[:0]", (3, 2)),
    Chain("x", (0,)),
    Chain("x.T", (3,) * 7),
    Chain("x", (9, 2, 3, 9, 9)),
]


@pytest.mark.parametrize("chain", [*PRESETS.values(), *ODD], ids=lambda chain: chain.expression)
def test_the_picture_has_each_element_once_with_the_number_and_colour_of_its_storage_cell(chain):
    report = run_chain(RunChain(chain, window_at=(100, 100)))
    for link in report.links:
        bars, numbers = go.Figure(stride_map(link, report.links[0].layout.elements).to_dict()).data[:2]
        assert len(set(zip(bars.x, bars.base, strict=True))) == len(bars.x) <= 200
        assert max(bars.x, default=0) <= link.window.columns
        assert [cell.address for cell in grid_cells(link)] == list(map(link.layout.address, indices(link.window)))
        drawn = set(zip(bars.customdata, numbers.text, bars.marker.color, strict=True))
        assert sorted((at, number) for at, number, _ in drawn) == list(
            zip(link.window.addresses, link.window.values or map(str, link.window.held), strict=True)
        )


@pytest.mark.parametrize(
    ("expression", "sectors", "lines"),
    [("x", 4, 2), ("x.t()", 32, 32), ("x[:, ::2]", 8, 4), ("x[:, 1:33]", 5, 3), ("x[:, :1].expand(64, 64)", 1, 1)],
)
def test_the_walk_and_what_a_warp_touches(expression, sectors, lines):
    tensor = eval(expression, {"x": torch.arange(64 * 64, dtype=torch.int32).view(64, 64)})
    layout = layout_of(tensor)
    assert access.walk(layout, torch.arange(tensor.numel()).numpy()).tolist() == tensor.flatten().tolist()
    assert access.traffic(layout) == access.MemoryTraffic(lines, sectors)
    larger = access.sized_for_timing(layout, enlarge=True)
    assert larger.contiguous == layout.contiguous
    assert access.traffic(larger).sectors == sectors
    go.Figure(walk_chart(larger).to_dict())


@pytest.mark.parametrize(
    "expression", ["x.t()", "x[::1000, ::1000]", "x[0].unfold(0, 1000, 1)", "x[0].expand(9**9, -1)"]
)
def test_a_huge_layout_is_cut_down_before_it_is_timed(expression):
    layout = access.sized_for_timing(run(expression, (10**6, 10**6)).links[-1].layout, enlarge=True)
    made = torch.empty_strided(layout.shape, layout.stride, device="meta")
    assert max(made.nbytes, made.untyped_storage().nbytes()) <= 64 * 2**20
    assert not made.is_contiguous()


def test_contiguous_pays_once_it_has_saved_its_own_time():
    def timing(seconds):
        return Timing(seconds, 0.99 * seconds, 1.01 * seconds, 9, "a CPU")

    operators = [OperatorTimes(name, timing(own), timing(1)) for name, own in (("sum", 1.01), ("matrix product", 3))]
    times = LayoutTimes(layout_of(torch.empty(2, 3).t()), timing(5), operators, [])
    assert [verdict(times, op) for op in operators] == [
        "no clear difference",
        "3.0× slower: contiguous() pays after 3 uses",
    ]
    assert "after 3 uses in a matrix product" in cost_sentence(times)
    assert "does not pay" in cost_sentence(replace(times, operators=operators[:1]))
    slower = replace(times, operators=[OperatorTimes("sum", timing(0.002), timing(0.001)), operators[1]])
    assert [list(bars.x) for bars in go.Figure(times_chart(slower).to_dict()).data] == [[2, 3], [1, 1]]


@pytest.mark.parametrize("shape", [(4096, 1), (1, 4096), (64, 64)])
def test_no_timed_result_is_larger_than_the_tensor(monkeypatch, shape):
    sizes = []

    def once(actions, device, budget_s):
        sizes.extend(action().numel() for action in actions.values())
        return dict.fromkeys(actions, Timing(1, 1, 1, 1, device))

    monkeypatch.setattr(costs, "time_interleaved", once)
    costs.time_layout(TimeLayout(layout_of(torch.empty(shape))))
    assert max(sizes) == 4096


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_an_operator_that_a_dtype_lacks_is_left_out_with_its_reason(monkeypatch, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    monkeypatch.setattr(costs, "_BUDGET_S", 0)
    times = costs.time_layout(TimeLayout(layout_of(torch.empty(8, 9, dtype=torch.bool).t()), device))
    assert (len(times.operators), times.warnings[0].startswith("The matrix product was not timed")) == (4, True)


def test_the_command_gives_the_last_layout_and_every_copy(cli):
    status, output, _ = cli("strides", "x.t().contiguous()[1:].t().reshape(-1)[3::2]", "--size", "4,6", "--json")
    result = json.loads(output)
    assert (status, len(result["links"])) == (0, 7)
    assert [result[key] for key in ("shape", "stride", "offset", "contiguous", "copied_bytes")] == [
        [9],
        [2],
        3,
        False,
        176,
    ]
    status, output, _ = cli("strides", "x.t()", "--size", "40×60", "--dtype", "float16", "--time")
    assert (status, "matrix product: " in output, "Measured on" in output) == (0, True, True)
    status, output, error = cli("strides", "x.t().view(-1)", "--size", "4,6", "--json")
    assert (status, output, "(copies 96 B): x.t().reshape(-1)" in error) == (2, "", True)
