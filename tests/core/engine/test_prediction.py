import json
from dataclasses import replace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional as F

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.usage import floor_bytes
from dashlab.engine.models.whole_sequences import WholeSequences
from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.engine.running.model_run import record_model
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.features.sizing.engine.fit import find_largest, map_fit
from dashlab.features.sizing.records import Fit, MapFit
from dashlab.records.errors import TooLargeError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeStream
from dashlab.records.sizes import MIB
from dashlab.records.specs import Record
from dashlab.records.trace import Category

WORKSPACE_BYTES = 8_519_680
LT_WORKSPACE_BYTES = MIB if torch.__version__.startswith("2.11") else 0  # later, cuBLASLt shares that of cuBLAS


def quiet(fraction, text):
    pass


def predict(model, shape=None, **settings):
    stream = ShapeStream({name: str(size) for name, size in (shape or {}).items()}, settings.pop("steps", None))
    return run_or_predict(Record(model, stream, predict=True, **settings), quiet)


def bytes_of(run, category):
    return run.trace.size[run.trace.category == category].sum()


@pytest.mark.parametrize(
    ("model", "flags", "recording"),
    [
        ("attention.py", ["--train", "--optimizer", "none"], "attention-from-empty.pickle"),
        ("decoder.py", ["--steps", "5"], "lm-small-ctx512-nograd.pickle"),
    ],
)
def test_predictions_are_within_one_percent_of_real_gpu_recordings(cli, shared, model, flags, recording):
    real = json.loads((shared / "snapshots" / "expected.json").read_text())[recording]["0"]
    predicted = json.loads(cli("run", shared / "models" / model, *flags, "--predict", "--json")[1])
    assert predicted["provenance"]["requests"] == "predicted"
    for key in ("peak_requested_bytes", "peak_reserved_bytes"):
        assert predicted[key] == pytest.approx(real[key], rel=0.01)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_plain_operators_need_what_they_do_in_a_real_run_plus_a_workspace(dtype, monkeypatch):
    spec = Record("transformer", ShapeStream({"seq": "400"}), dtype=dtype)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # its scratch space depends on the processor
    real, predicted = record_model(spec), run_or_predict(replace(spec, predict=True), quiet)
    workspace_bytes = WORKSPACE_BYTES + LT_WORKSPACE_BYTES
    assert floor_bytes(predicted.trace) - workspace_bytes == pytest.approx(floor_bytes(real.trace), rel=0.02)


def test_training_keeps_what_a_real_run_keeps():
    spec = Record("transformer", ShapeStream({"seq": "64"}, steps=2), train=True)
    real, predicted = record_model(spec), run_or_predict(replace(spec, predict=True), quiet)
    for category in (Category.WEIGHTS, Category.GRADIENTS, Category.INPUTS):
        assert bytes_of(predicted, category) == bytes_of(real, category)
    # A real run on the CPU also holds the counts of steps, which stay on the host beside a GPU.
    state = bytes_of(real, Category.OPTIMIZER_STATE)
    assert bytes_of(predicted, Category.OPTIMIZER_STATE) == pytest.approx(state, rel=0.001)


def test_checkpointing_saves_what_it_saves_in_a_real_run():
    plain = Record("transformer", ShapeStream({"seq": "300"}), {"layers": "4"}, train=True, optimizer="none")

    def saved(measure):
        return floor_bytes(measure(plain).trace) - floor_bytes(measure(replace(plain, checkpoint=True)).trace)

    real = saved(record_model)
    assert real > 10 * MIB
    predicted = saved(lambda spec: run_or_predict(replace(spec, predict=True), quiet))
    # The backward thread takes a workspace of its own to compute a layer again.
    assert predicted + LT_WORKSPACE_BYTES == pytest.approx(real, rel=0.02)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_fused_attention_never_holds_the_scores(dtype):
    def largest(kind):
        run = predict("transformer", {"seq": 8192}, options={"attention": kind}, train=True, dtype=dtype)
        return run.trace.size[run.trace.category != Category.SCRATCH].max()

    assert largest("fused") < 8192**2 < largest("unfused")


AUTOCAST_CALLS = {
    "linear": lambda x: F.linear(x.float(), x.float()),
    "softmax": lambda x: x.softmax(-1),
    "layer_norm": lambda x: F.layer_norm(x, (8,)),
    "sum": lambda x: x.sum(-1),
    "exp": torch.exp,
    "pow": lambda x: x**2,
    "gelu": F.gelu,
    "addcmul": lambda x: torch.addcmul(x, x.float(), x),
    "mse_loss": lambda x: F.mse_loss(x, x),
    "avg_pool3d": lambda x: F.avg_pool3d(x.view(1, 4, 4, 4), 2),
}


@pytest.mark.parametrize("name", AUTOCAST_CALLS)
def test_autocast_gives_the_types_of_cudas_own(name):
    def result_type():
        return AUTOCAST_CALLS[name](torch.empty(8, 8, dtype=torch.bfloat16, device="cuda")).dtype

    before = torch.get_autocast_dtype("cuda")
    torch.set_autocast_enabled("cuda", True)  # torch.autocast turns itself off where there is no GPU
    torch.set_autocast_dtype("cuda", torch.bfloat16)
    try:
        with FakeTensorMode():
            truth = result_type()
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", before)
    with VirtualGpu("a100-80gb"), torch.autocast("cuda", torch.bfloat16):
        assert result_type() == truth


@pytest.mark.compiler
def test_a_compiled_prediction_loses_the_temporaries_that_are_fused(model_file):
    model = model_file("return (self.linear(x).sin() * 2 + x.cos()).exp()")
    eager, compiled = (predict(model, {"rows": 2**16}, compile=mode, steps=2).trace for mode in ("off", "static"))
    # The first step also has the compiler's own trials.
    assert [(trace.size[trace.step == 1] == 2**16 * 8 * 4).sum() for trace in (eager, compiled)] == [7, 2]


def test_the_target_sets_the_capacity_and_the_workspace():
    default, hopper = (predict("transformer", target=card) for card in ("", "h100"))
    assert floor_bytes(hopper.trace) - floor_bytes(default.trace) == 32 * MIB - WORKSPACE_BYTES
    ooms = {card: AnalysedRun(predict("transformer", {"seq": 20_000}, target=card)).summary.ooms for card in ("", "t4")}
    assert ooms[""] == 0 < ooms["t4"]


@pytest.mark.parametrize(
    "body",
    [
        "return self.linear(x.cuda().to('cuda:0') + torch.zeros(1, device='cuda'))",
        "with torch.inference_mode(): return self.linear(x)",
        "return self.linear(x[: int(torch.arange(50_000).diff().sum()) - 49_995])",
    ],
)
def test_code_written_for_a_gpu_or_that_reads_its_own_integers_is_predicted(model_file, body):
    assert 4 * 4 * 8 in predict(model_file(body)).trace.size


@pytest.mark.parametrize("body", ["return x if self.linear(x).sum() > 0 else -x", "return x[self.linear(x) > 0]"])
def test_code_that_depends_on_values_is_predicted_and_its_line_is_named(model_file, body):
    (assumption,) = predict(model_file(body)).assumptions
    assert ".py:8: " in assumption


def test_a_run_too_large_for_this_machine_is_refused_with_its_size(runner, model_file):
    model = model_file("return [torch.ones(2**38) for _ in range(3)]")
    with pytest.raises(TooLargeError, match=r"would not fit this machine.* 3,072 GiB.*A prediction"):
        runner.submit(Record(model)).result()


@pytest.mark.parametrize(("vary", "multiple_of", "train"), [("batch", 1, False), ("seq", 1, True), ("seq", 64, False)])
def test_the_largest_fit_fits_and_the_next_size_does_not(cli, vary, multiple_of, train):
    flags = ["transformer", "--capacity", "300MiB", "--json", *["--train"] * train]
    found = json.loads(cli("fit", *flags, "--vary", vary, "--multiple-of", multiple_of)[1])
    assert (found["largest"] % multiple_of, found["limited_by"]) == (0, "memory")
    for size, fails in ((found["largest"], False), (found["largest"] + multiple_of, True)):
        run = cli("run", *flags, "--predict", "--shape", f"{vary}={size}", "--steps", found["steps"])[1]
        assert (json.loads(run)["ooms"] > 0) == fails


def test_a_fit_says_when_nothing_fits_and_when_the_model_is_the_limit(model_file):
    spec = Record(model_file("return x + torch.ones(100, 8)[: len(x)]"), predict=True)
    found = find_largest(Fit(spec, "rows", AllocatorChoice(capacity_bytes=64 * MIB)), quiet)
    assert (found.largest, found.limited_by) == (100, "the model")
    assert find_largest(Fit(spec, "rows", AllocatorChoice(capacity_bytes=MIB)), quiet).largest == 0


def test_each_cell_of_the_map_fits_in_the_capacity_that_it_gives(cli):
    cells = map_fit(MapFit(Record("transformer"), {"batch": [1, 8], "seq": [700]}, AllocatorChoice()), quiet)
    assert [cell.shape for cell in cells] == [{"batch": 1, "seq": 700}, {"batch": 8, "seq": 700}]
    for cell in cells:
        shape = [f"--shape={name}={size}" for name, size in cell.shape.items()]
        output = cli("run", "transformer", "--predict", *shape, "--capacity", cell.smallest_capacity_bytes, "--json")[1]
        summary = json.loads(output)
        assert (summary["ooms"], summary["peak_requested_bytes"]) == (0, cell.peak_requested_bytes)


def test_a_model_that_takes_only_multiples_is_searched_in_them(model_file):
    spec = Record(model_file("return x.view(len(x) // 4, 4, 8).repeat(1, 1, 99)"), predict=True)
    plain, told = (find_largest(Fit(spec, "rows", AllocatorChoice(capacity_bytes=64 * MIB), n), quiet) for n in (1, 4))
    assert (plain.largest, plain.limited_by) == (told.largest, "memory")
    assert "Only multiples of 4" in plain.warnings[-1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.GRU(8, 6, 2, batch_first=True, bidirectional=True),
        lambda: torch.nn.LSTM(8, 6, 2, proj_size=3),
        lambda: torch.nn.RNN(8, 6),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_recurrent_layer_in_one_piece_has_the_shapes_of_torchs_own(make):
    def shapes(data):
        layer = make()
        outputs = list(tensors_in(layer(data)))
        outputs[0].sum().backward()
        return [tensor.shape for tensor in outputs + [parameter.grad for parameter in layer.parameters()]]

    padded = torch.rand(3, 5, 8)
    for data in (padded, padded[0], torch.nn.utils.rnn.pack_padded_sequence(padded, [5, 4, 1], True)):
        with WholeSequences():
            ours = shapes(data)
        assert ours == shapes(data)
