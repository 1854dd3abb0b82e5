"""Padding joined to real models: masks, FLOPs, memory, time and alignment."""

import json
from dataclasses import replace

import plotly.graph_objects as go
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.features.padding.analysis.alignment import concerns_cublas, judge, misses, operation_flops, sweep_job
from dashlab.features.padding.analysis.policy_streams import find_feed
from dashlab.features.padding.charts.alignment import achieved_rate, neighbouring_sizes
from dashlab.features.padding.charts.policies import time_bars, trade_off
from dashlab.features.padding.records.alignment import ListProducts, TimedSize
from dashlab.features.padding.records.studies import CountFlops, PolicyMemory
from dashlab.records.models.info import Setup
from dashlab.records.shapes import PaddedShape, ShapeStream
from dashlab.records.specs import Record
from dashlab.records.timings import Timing

LENGTHS = [9, 4, 1, 12]


def stepper_for(model, train=False, **options):
    spec = Record(model, options=options, train=train)
    return Stepper(open_model(spec)[0], spec).place()


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("tokens,reply\n" + "".join(f"{n},{n % 3 + 1}\n" for n in (9, 40, 12, 300, 33, 10, 64, 41)))
    return path


@pytest.mark.parametrize(
    ("model", "dimension", "options"),
    [
        ("transformer", "seq", {"attention": "unfused"}),
        ("transformer", "seq", {"attention": "fused"}),
        ("lstm", "frames", {}),
        ("lstm", "frames", {"bidirectional": "true"}),
    ],
)
def test_padded_and_masked_outputs_equal_the_unpadded(model, dimension, options):
    stepper = stepper_for(model, **options)
    call = stepper.inputs(PaddedShape({"batch": 4, dimension: 16}, LENGTHS))
    padded, rows = stepper.step(call), call.args[0]
    with torch.no_grad():
        for row, length in enumerate(LENGTHS):
            torch.testing.assert_close(padded[row, :length], stepper.module(rows[row : row + 1, :length])[0])
        if options:  # without the mask, the padding would have shown
            assert not torch.allclose(stepper.module(rows)[1, :4], padded[1, :4], atol=1e-4)


@pytest.mark.parametrize("cache", ["growing", "preallocated"])
def test_padded_prompts_generate_what_they_would_alone(cache):
    stepper, logits = stepper_for("decoder", cache=cache), []
    stepper.module.head.register_forward_hook(lambda module, inputs, output: logits.append(output))
    call = stepper.inputs(PaddedShape({"batch": 4, "prompt": 16, "new_tokens": 3}, LENGTHS))
    generated, padded = stepper.step(call), torch.stack(logits, 1)
    for row, length in enumerate(LENGTHS):
        logits.clear()
        alone = stepper.module(call.args[0][row : row + 1, -length:], 3)
        assert torch.equal(generated[row, -3:], alone[0, -3:])
        torch.testing.assert_close(padded[row], torch.cat(logits))


def test_the_decoder_does_not_train_on_padding():
    module, prompt = stepper_for("decoder", train=True).module, torch.randint(1000, (1, 12))
    torch.testing.assert_close(module(prompt, 0, torch.tensor([7])), module(prompt[:, -7:], 0))


@pytest.mark.parametrize(
    ("model", "lengths", "train"),
    [("transformer", ["seq"], False), ("transformer", ["seq"], True), ("cnn", ["height", "width"], False)],
)
def test_the_cost_formula_holds_at_a_size_that_it_was_not_fitted_to(runner, model, lengths, train):
    cost = runner.submit(CountFlops(Record(model, train=train), lengths, "batch")).result()
    stepper, size = stepper_for(model, train), 328
    with FlopCounterMode(display=False) as counter:
        stepper.step(stepper.inputs({"batch": 2} | dict.fromkeys(lengths, size)))
    assert size not in cost.counted_at
    assert 2 * cost(size ** len(lengths)) == pytest.approx(counter.get_total_flops(), rel=1e-6)
    assert (cost.quadratic > 0) == (model == "transformer")


def test_fused_attention_and_recurrent_layers_are_counted(runner):
    def cost(model, name, **options):
        return runner.submit(CountFlops(Record(model, options=options), [name], "batch")).result()

    assert cost("transformer", "seq", attention="fused")(999) == pytest.approx(cost("transformer", "seq")(999))
    weights = sum(p.numel() for p in stepper_for("lstm").module.parameters() if p.dim() == 2)
    assert cost("lstm", "frames")(999) == pytest.approx(2 * weights * 999)


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_model_that_cannot_be_predicted_is_counted_for_real(runner, tmp_path):
    torch.jit.script(torch.nn.Linear(8, 8)).save(model := str(tmp_path / "scripted.pt"))
    run = Record(model, setup=Setup(inputs=["rows,8"]))
    cost = runner.submit(CountFlops(run, ["rows"], None)).result()
    assert (cost(10), cost.predictable) == (pytest.approx(10 * 2 * 8 * 8), False)


def test_which_dimensions_a_log_feeds():
    def feed(columns=None, **dimensions):
        found = find_feed(ShapeStream(dimensions), columns)
        return found.lengths, found.batch

    assert feed(batch="4", new_tokens="8", prompt="16..99") == (["prompt"], "batch")
    assert feed(batch="1..8", seq="128") == (["seq"], "batch")
    assert feed(batch="1..8") == (["batch"], None)
    assert feed(["w", "h"], batch="4", height="64", width="64") == (["width", "height"], "batch")


def test_memory_under_a_policy_is_that_of_running_its_batches(result, log, tmp_path):
    model = tmp_path / "masked.py"
    model.write_text(
        "import torch\n"
        "def build(): return torch.nn.Linear(512, 2048)\n"
        "def inputs(batch=4, seq=8, lengths=None):\n"
        "    assert lengths is None or (len(lengths) == batch and 0 < lengths.min() <= lengths.max() <= seq)\n"
        "    return torch.ones(batch, seq, 512)\n"
    )
    for mode in ([], ["--predict"]):
        found = result("padding", log, "--model", model, "--memory", "--multiples", "", "--count", 2, *mode)
        memory = {policy["kind"]: policy["memory"] for policy in found["policies"]}
        alone = result("run", model, "--shape", "batch=4", "--shape", "seq=300,64", *mode)
        assert memory["longest"] == {key: alone[key] for key in memory["longest"]}
        assert found["provenance"]["requests"] == alone["provenance"]["requests"]
        assert memory["none"]["peak_requested_bytes"] < memory["maximum"]["peak_requested_bytes"]
    figures = {name: (0.1, PolicyMemory(**own)) for name, own in memory.items()}
    go.Figure(trade_off(figures, "FLOPs", "none", 300).to_dict())


def test_time_under_each_policy_is_measured(result, log, model_file):
    found = result("padding", log, "--model", model_file("time.sleep(len(x) / 1e5); return self.linear(x)"), "--time")
    times = {policy["kind"]: Timing(**policy["time_per_request"]) for policy in found["policies"]}
    assert times["maximum"].low_s > 300 / 1e5  # every request then sleeps as long as the longest
    assert times["none"].low_s > 50 / 1e5
    assert "CPU" in found["provenance"]["time"]
    go.Figure(time_bars(times).to_dict())


def test_buckets_on_the_command_line(result, cli, log, tmp_path):
    found = result("buckets", log, "--column", "TOKENS", "--count", 2, "--multiple-of", 8, "-o", tmp_path / "b.json")
    assert (found["boundaries"], found["padding_fraction"]) == ([64, 304], pytest.approx(1 - 509 / 752))
    assert json.loads((tmp_path / "b.json").read_text()) == found
    assert "64, 300" in cli("buckets", log, "--count", 2)[1]
    for arguments, message in (
        ([log, "--count", 0], "--count"),
        ([log, "--minimise", "flops"], "needs a model"),
        ([tmp_path / "none.csv"], "Cannot read none.csv: No such file"),
        ([log, "-o", log], ""),
    ):
        status, output, errors = cli("buckets", *arguments)
        assert (status, output) == (2, "")
        assert message in errors


def test_a_log_is_a_shape_stream_and_a_changed_one_is_a_new_run(result, log, model_file):
    arguments = ["run", model_file(), "--shape", f"rows=@{log}:tokens"]
    whole, sampled = result(*arguments), result(*arguments, "--steps", 2)
    assert (whole["steps"], whole["warnings"], sampled["steps"]) == (8, [], 2)
    assert sampled["peak_requested_bytes"] == whole["peak_requested_bytes"]
    assert "samples 2 of the 8 rows" in sampled["warnings"][0]
    log.write_text(log.read_text().replace("300", "301") + "x,1\n")
    changed = result(*arguments)
    assert changed["peak_requested_bytes"] == whole["peak_requested_bytes"] + 2 * 8 * 4
    assert "Left out 1 of the 9 rows" in changed["warnings"][0]


def timed(size, low, median, high):
    return TimedSize(size, size, Timing(median, low, high, 9, "a device"))


def test_the_verdict_follows_the_spread():
    own = timed(77, 9, 10, 11)
    assert judge([own, timed(80, 5, 6, 7)], "m", 77, 8).name == "padding is faster"
    assert judge([own, timed(80, 12, 13, 14)], "m", 77, 8).name == "padding is slower"
    assert judge([own, timed(80, 5, 6, 9.5)], "m", 77, 8).name == "no clear difference"
    assert "from 61 to 64 adds 4.9% more FLOPs" in judge([timed(61, 1, 1, 1), timed(64, 1, 1, 1)], "m", 61, 8).text


def test_a_sweep_counts_flops_as_torch_does():
    sizes = sweep_job("attention", {}, None, 8, "float32", "cpu").fixed
    query = torch.empty([sizes[name] for name in ("batch", "heads", "seq", "head_dim")], device="meta")
    with FlopCounterMode(display=False) as counter:
        query @ query.mT @ query
    assert operation_flops("attention", sizes) == counter.get_total_flops()


def test_a_sweep_on_the_command_line(result, cli):
    found = result("alignment", "--op", "attention", "--size", "heads=1", "--size", "seq=5", "--multiple-of", 16)
    sizes, squares = (
        [TimedSize(t["size"], t["flops"], Timing(**t["time"])) for t in found[key]] for key in ("sizes", "squares")
    )
    assert [timed.size for timed in sizes] == [*range(1, 14), 16]
    assert found["verdict"] == judge(sizes, "seq", 5, 16).name
    for figure in (neighbouring_sizes(sizes, "seq", 16, (5, 16), 300), achieved_rate(squares, 300)):
        go.Figure(figure.to_dict())
    assert cli("alignment", "--size", "k=999999999")[0] == cli("alignment", "--vary", "seq")[0] == 2


def test_the_rule_finds_attention_and_spares_rows_that_the_batch_aligns(runner):
    run = Record("transformer", ShapeStream({"batch": "8", "seq": "61"}), dtype="bfloat16")

    def missing(run):
        products = runner.submit(ListProducts(run)).result().products
        return {(p.m, p.k, p.n): ("".join(misses(p)), concerns_cublas(p), p.file) for p in products if misses(p)}

    assert missing(run) == {
        (61, 16, 61): ("mn", True, "transformer.py"),
        (61, 61, 16): ("mk", True, "transformer.py"),
        (488, 64, 10): ("n", True, "transformer.py"),
    }
    assert missing(replace(run, stream=ShapeStream({"batch": "1", "seq": "61"})))[61, 64, 256][:2] == ("m", False)
