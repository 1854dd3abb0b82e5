"""A module's inputs are guessed, the guess is named, and a guess that fails is not blamed on the user's code."""

import pytest
import torch

from dashlab.engine.models.load import load_model
from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.engine.running.model_run import record_model
from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.records.errors import InputError
from dashlab.records.models.info import Setup
from dashlab.records.models.inputs import parse_inputs
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from dashlab.records.trace import Category

SOURCE = """import torch
from torch import nn
from torch.nn import Conv1d, Conv2d, Embedding, Linear
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c, *_ = {layers}, None, None
    def forward(self, {arguments}):
        a, b, c = self.a, self.b, self.c
        {forward}
{after}
"""
ENCODER = "nn.TransformerEncoderLayer(16, 2, 32, batch_first={})"
PAINTER = (
    "Embedding(10, 8), Conv2d(3, 8, 3, padding=1)",
    "batch",
    "return {'features': b(batch['images']) + a(batch['labels'])[:, :, None, None]}",
)
# The layers, the arguments and the body of forward; the inputs that its author means; sizes that only it takes.
MODELS = {
    "noise and a class": (
        "Embedding(10, 10), Linear(30, 16)", "noise, labels", "return b(torch.cat([a(labels), noise], -1))",
        "noise=batch,20; labels=batch:int64", {}),
    "a flattened image and a class": (
        "Embedding(10, 10), Linear(74, 1)", "img, labels", "return b(torch.cat([img.flatten(1), a(labels)], -1))",
        "img=batch,1,height,width; labels=batch:int64", {"height": 8, "width": 8}),
    "a linear layer before attention": (
        f"Linear(40, 16), {ENCODER.format(True)}", "x", "return b(a(x))", "batch,seq,40", {}),
    "length first": (f"Embedding(40, 16), {ENCODER.format(False)}", "x", "return b(a(x))", "seq,batch:int64", {}),
    "a shape in a comment": ("Linear(13, 16)", "x", "return a(x)\n        # x: (B, T, 13)", "batch,seq,13", {}),
    "a picture and a question": (
        "Embedding(50, 8), Conv2d(1, 8, 3)", "picture, question", "return b(picture).mean((2, 3)) + a(question).sum(1)",
        "picture=batch,1,height,width; question=batch,seq:int64", {}),
    "diffusion": (
        "Linear(1, 8), Embedding(10, 8), Conv2d(4, 8, 1)", "x, t, y",
        "return c(x) + (a(t[:, None].float()) + b(y))[:, :, None, None]",
        "x=batch,4,height,width; t=batch:int64; y=batch:int64", {"height": 224}),
    "two widths": (
        "Linear(32, 16), Linear(77, 16), nn.MultiheadAttention(16, 2, batch_first=True)", "x, context",
        "return c(a(x), b(context), b(context))", "x=batch,seq,32; context=batch,seq,77", {}),
    "a state": ("Embedding(9, 4), nn.LSTM(4, 8, batch_first=True)", "x, hidden", "return b(a(x), hidden)",
                "x=batch,seq:int64; hidden=None", {}),
    "a view that hides the batch": (
        "Conv2d(3, 2, 5), Linear(2 * 28 * 28, 10)", "x", "return b(a(x)[..., :56, :56].reshape(-1, 2 * 28 * 28))",
        "batch,3,height,width", {"height": 32}),
    "an unusual length": ("Conv1d(12, 2, 7), Linear(2 * 2494, 5)", "x", "return b(a(x).flatten(1))",
                          "batch,12,length", {"length": 2500}),
    "few positions": ("Embedding(9, 64), Embedding(50, 64)", "x", "return a(x) + b(torch.arange(x.shape[1]))",
                      "batch,seq:int64", {"seq": 50}),
    "a flat image and a one-hot class": (
        "Linear(794, 8)", "x, k", "return a(torch.cat([x.view(-1, 784), nn.functional.one_hot(k, 10)], 1))",
        "x=batch,784; k=batch:int64", {}),
    "a generator": (
        "Embedding(10, 50), nn.ConvTranspose2d(150, 8, 4)", "z, labels",
        "return b(torch.cat([z, a(labels)], 1)[:, :, None, None])", "z=batch,100; labels=batch:int64", {}),
    "a dict": (*PAINTER, "batch[images]=batch,3,height,width; batch[labels]=batch:int64", {}),
    "dicts in a dict": (
        "Linear(9, 4), Embedding(5, 4)", "batch",
        "moved = dict(batch.items()); return a(moved['obs']['arm.joints']) * b(moved['label'])",
        "batch[obs][arm.joints]=batch,9; batch[label]=batch:int64", {}),
    "a tuple": (
        "Conv2d(1, 4, 3), Linear(11, 2)", "pair", "x, y = pair; return b(torch.cat([a(x).mean((2, 3)), y], 1))",
        "pair[0]=batch,1,height,width; pair[1]=batch,7", {}),
    "attributes": ("Linear(11, 8)", "data", "return a(data.x)[data.edge_index[0]].sum()",
                   "data.x=batch,11; data.edge_index=2,edges:int64", {}),
    "keywords": ("Embedding(50, 16)", "**given", "return a(given['input_ids']) * given['mask'][..., None]",
                 "input_ids=batch,seq:int64; mask=batch,seq:bool", {}),
}  # fmt: skip


@pytest.fixture
def write(tmp_path):
    def write(layers, arguments, forward, after=""):
        (tmp_path / "net.py").write_text(
            SOURCE.format(layers=layers, arguments=arguments, forward=forward, after=after)
        )
        return str(tmp_path / "net.py")

    return write


def one_step(spec):
    model, shapes = open_model(spec)
    stepper = Stepper(model, spec).place()
    return model, shapes[0], stepper.step(stepper.inputs(shapes[0]))


@pytest.mark.parametrize("name", MODELS)
def test_the_guess_is_what_the_author_means(write, name):
    *source, meant, sizes = MODELS[name]
    model, shape, _ = one_step(Record(write(*source)))
    assert (model.guess, shape) == (meant, shape | sizes)
    assert "; ".join(map(str, parse_inputs([meant]))) == meant


@pytest.mark.parametrize("predict", [False, True], ids=["measured", "predicted"])
def test_the_guess_is_named_in_the_title_and_a_description_is_not(write, predict):
    path = write(*MODELS["noise and a class"][:3])
    guessed = run_or_predict(Record(path, predict=True), print) if predict else record_model(Record(path))
    assert "inputs guessed as noise=batch,20; labels=batch:int64" in guessed.source.description
    assert "If that is wrong, describe it (--input)" in guessed.warnings[0]
    described = record_model(Record(path, setup=Setup(inputs=["batch,20; batch:int64"])))
    assert "guess" not in described.source.description + "".join(described.warnings)


def test_the_dimensions_that_are_given_steer_the_guess(write):
    path = write("Linear(13, 16)", "x", "return a(x)")
    assert one_step(Record(path))[2].shape == (4, 16)
    assert one_step(Record(path, ShapeStream({"frames": "9"})))[2].shape == (4, 9, 16)
    with pytest.raises(InputError, match=r"no dimension 'bacth'\. Its input was guessed to be batch,13\."):
        open_model(Record(path, ShapeStream({"bacth": "9"})))


def test_a_guess_that_fails_says_so_first(write):
    path = write("Linear(5, 3)", "x, text", "return a(x)[:, : len(text.upper().strip())]")
    with pytest.raises(InputError, match=r"^dashlab could not guess the inputs of net\.py\. Describe them \(--input\)"):
        record_model(Record(path))


def test_a_failure_at_another_size_names_the_guess(write):
    path = write(*MODELS["few positions"][:3])
    with pytest.raises(InputError, match=r"(?s)^net\.py, line 10.*seq=51.*guessed to be batch,seq:int64"):
        record_model(Record(path, ShapeStream({"seq": "51"})))


def test_a_model_too_large_for_this_machine_keeps_the_usual_sizes(write):
    path = write("Conv2d(3, 2, 3)", "x", "return self.layer(x).repeat(1, 2**24, 1, 1)")
    assert open_model(Record(path))[1] == [{"batch": 4, "height": 224, "width": 224}]


def test_a_missing_package_is_not_put_down_to_the_guess(write):
    with pytest.raises(InputError, match="It imports absent") as raised:
        record_model(Record(write("Linear(5, 3)", "x", "import absent")))
    assert "guess" not in str(raised.value)


@pytest.mark.parametrize("predict", [False, True], ids=["measured", "predicted"])
@pytest.mark.parametrize(
    ("inputs", "after"),
    [
        (["batch[images]=2,3,5,7", "batch['labels']=2:int64"], ""),
        (["images=2,3,5,7; labels=2:int64"], ""),
        ([], "build = Net\ndef inputs(): return {'images': torch.rand(2, 3, 5, 7), 'labels': torch.tensor([1, 2])}"),
        ([], "build = Net\ndef inputs(): return (dict(images=torch.rand(2, 3, 5, 7), labels=torch.tensor([1, 2])),)"),
    ],
    ids=["entries", "keywords", "inputs()", "inputs() in a tuple"],
)
def test_a_dict_can_be_given_in_each_way(write, inputs, after, predict):
    spec = Record(write(*PAINTER, after), setup=Setup(inputs=inputs), train=True, dtype="bfloat16", predict=predict)
    trace = (run_or_predict(spec, print) if predict else record_model(spec)).trace
    assert {2 * 3 * 5 * 7 * 2, 2 * 8} <= set(trace.size[trace.category == Category.INPUTS])
    assert 2 * 8 * 5 * 7 * 2 in trace.size


def test_a_tuple_from_inputs_can_be_one_argument(write):
    after = "build = Net\ndef inputs(): return torch.rand(3, 1, 5, 5), torch.rand(3, 7)"
    assert one_step(Record(write(*MODELS["a tuple"][:3], after)))[2].shape == torch.Size([3, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [("batch[x]=3; batch=3", "batch is described twice"), ("bacth=3", "forward also needs batch")],
)
def test_a_slip_in_a_description_is_named(write, text, message):
    with pytest.raises(InputError, match=message):
        load_model(write(*PAINTER), Setup(inputs=[text]), {}).complete_dimensions({})
