import json

import pytest
import torch
from torch import nn

from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.features.sizing.analysis.jobs import shapes_job
from dashlab.features.sizing.analysis.layers import broken_conditions, size_layers
from dashlab.features.sizing.engine.shape_inference import infer_shapes
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from tests.features.sizing.samples import MASKED_ENCODER


def infer(model, **dimensions):
    return infer_shapes(shapes_job(Record(model, ShapeStream(dimensions))), lambda *_: None)


def real_outputs(model, shape):
    spec, outputs = Record(model), {}
    stepper = Stepper(open_model(spec)[0], spec)
    for name, module in stepper.module.named_modules(prefix=type(stepper.module).__name__):

        def note(module, inputs, output, name=name):
            outputs.setdefault(name, next(tensors_in(output)))

        module.register_forward_hook(note)
    stepper.step(stepper.inputs(shape))
    return {name: (list(tensor.shape), tensor.nbytes) for name, tensor in outputs.items()}


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        ("cnn", {"batch": 17, "height": 37, "width": 50}),
        ("transformer", {"batch": 1, "seq": 77}),
        ("lstm", {"batch": 3, "frames": 13}),
        ("decoder", {"batch": 3, "prompt": 5, "new_tokens": 8}),
    ],
)
@pytest.mark.thorough
def test_formulas_give_the_real_sizes_at_another_shape(model, shape):
    report = infer(model)
    assert (report.provenance, broken_conditions(report, shape)) == ("predicted", [])
    worked_out = {sized.layer.name: (sized.sizes, sized.output_bytes) for sized in size_layers(report, shape)}
    assert worked_out == real_outputs(model, shape)


def test_the_command_prints_formulas(cli):
    layers = json.loads(cli("shapes", "cnn", "--json")[1])["layers"]
    assert "(height - 1)//2 + 1" in {size for layer in layers for size in layer["shape"]}


def test_the_valid_range_ends_where_the_model_does(model_file):
    model = model_file("return torch.max_pool1d((x + torch.ones(40, 8)[: len(x)]).t(), 5)")
    assert infer(model, rows="16").ranges == {"rows": (5, 40)}


def test_a_branch_is_a_condition_and_not_a_limit(model_file):
    report = infer(model_file("return x if len(x) > 32 else x.repeat(2, 1)"), rows="64")
    assert (report.ranges, report.conditions) == ({"rows": (1, None)}, ["rows > 32"])
    assert broken_conditions(report, {"rows": 32}) == ["rows > 32"]


def test_the_valid_range_ends_with_a_table_that_is_looked_up(model_file):
    model = model_file("return x + TABLE(torch.arange(len(x)))", top="TABLE = torch.nn.Embedding(40, 8)")
    assert infer(model, rows="16").ranges == infer(model, rows="64").ranges == {"rows": (1, 40)}


def test_an_encoder_with_a_padding_mask_has_formulas(tmp_path, monkeypatch):
    (path := tmp_path / "encoder.py").write_text(MASKED_ENCODER)
    report, shape = infer(str(path)), {"batch": 3, "seq": 41}
    assert (report.has_formulas, report.conditions, report.ranges["seq"]) == (True, [], (1, 48))
    monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", False)  # whose nested tensors have no sizes
    worked_out = {sized.layer.name: (sized.sizes, sized.output_bytes) for sized in size_layers(report, shape)}
    assert worked_out == real_outputs(str(path), shape)


def test_an_encoder_that_reads_its_mask_gets_measured_sizes(tmp_path):
    (path := tmp_path / "encoder.py").write_text(MASKED_ENCODER.replace("[:, 0]", "[x[..., 0] < torch.inf]"))
    report = infer(str(path))
    assert (report.provenance, report.layers[-1].shape) == ("measured on CPU", ["16", "3"])


@pytest.mark.parametrize(
    ("layers", "size"),
    [
        ([nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Conv2d(4, 4, 1)], (3, 12, 12)),
        ([nn.Conv1d(3, 6, 3, groups=3), nn.MaxPool1d(2), nn.ConvTranspose1d(6, 2, 2)], (3, 12)),
    ],
)
def test_the_choice_of_a_convolutions_kernel_is_no_condition(tmp_path, layers, size):
    module, batch = nn.Sequential(*layers).eval(), {0: torch.export.Dim("batch", max=1024)}
    exported = torch.export.export(module, (torch.ones(2, *size),), dynamic_shapes=(batch,))
    torch.export.save(exported, path := tmp_path / "cnn.pt2")
    report = infer(str(path))
    assert (report.has_formulas, report.conditions, report.ranges["batch"][1]) == (True, [], 1024)
    assert size_layers(report, {"batch": 40})[-1].sizes == list(module(torch.ones(40, *size)).shape)


def test_a_model_that_reads_values_gets_measured_sizes(model_file):
    report = infer(model_file("return self.linear(x) if self.linear(x).abs().sum() >= 0 else x"))
    assert (report.provenance, report.layers[0].shape) == ("measured on CPU", ["4", "8"])


def test_a_recurrent_layer_leaves_the_length_free(model_file):
    report = infer(model_file("return GRU(x)[0]", top="GRU = torch.nn.GRU(8, 3)"))
    assert (report.layers[-1].shape, report.conditions) == (["rows", "3"], [])


def test_halving_and_doubling_is_a_condition_on_multiples(model_file):
    body = "a = x[: len(x) // 2]; return x + (a + a[: len(a) // 2].repeat(2, 1)).repeat(2, 1)"
    assert infer(model_file(body), rows="16").conditions == ["rows % 4 == 0"]
