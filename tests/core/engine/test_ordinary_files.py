"""Python written with no thought of dashlab: config objects, training scripts, fixed sizes and calls of `.cuda()`."""

import json
import subprocess
import sys

import pytest
import torch

from dashlab.engine.models.load import load_model
from dashlab.engine.running.model_jobs import describe_model, run_or_predict
from dashlab.engine.running.model_run import record_model
from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.records.errors import InputError
from dashlab.records.models.info import Setup
from dashlab.records.specs import Describe, Record

TOP = "import argparse, torch\nfrom dataclasses import dataclass\nfrom torch import nn\n"


@pytest.fixture
def write(tmp_path):
    def write(init, forward="return self.layer(x)", before="", after="", arguments="", inputs="x"):
        path = tmp_path / "net.py"
        path.write_text(
            f"{TOP}{before}\nclass Net(nn.Module):\n"
            f"    def __init__(self, {arguments}): super().__init__(); {init}\n"
            f"    def forward(self, {inputs}): {forward}\n{after}\n"
        )
        return str(path)

    return write


def one_step(spec):
    model, shapes = open_model(spec)
    stepper = Stepper(model, spec).place()
    return stepper.step(stepper.inputs(shapes[0]))


DATACLASS = "@dataclass\nclass NetConfig:\n    width: int = 6\n"


@pytest.mark.parametrize(
    ("before", "argument", "width"),
    [
        (DATACLASS, "config", "config.width"),
        (DATACLASS + "@dataclass\nclass TrainConfig:\n    lr: float = 0.1", "cfg", "cfg.width"),
        (DATACLASS.replace("NetConfig", "Sizes"), "sizes: 'Sizes'", "sizes.width"),
        (DATACLASS, "config=NetConfig()", "config.width"),
        ("class Config:\n    width = 6", "config", "config.width"),
        ("class ModelArgs:\n    def __init__(self, width=6): self.width = width", "args", "args.width"),
        ("NET_CONFIG_124M = dict(width=6)", "cfg", "cfg['width']"),
        ("p = argparse.ArgumentParser()\np.add_argument('--width', default=6)\nargs = p.parse_args()", "args",
         "args.width"),
    ],
)  # fmt: skip
def test_the_fields_of_a_config_are_options(write, before, argument, width):
    path = write(f"self.layer = nn.Linear(3, {width})", before=before, arguments=argument)
    for options, expected in (({}, 6), ({"width": "9"}, 9)):
        model = load_model(path, Setup(), options)
        assert ([option.name for option in model.options], model.build().layer.out_features) == (["width"], expected)
    with pytest.raises(InputError, match=r"no option 'depth'\. Its options: width"):
        load_model(path, Setup(), {"depth": "2"}).build()


def test_a_config_that_is_defined_elsewhere_is_asked_for_field_by_field(write):
    path = write("self.layer = nn.Linear(3, config.width, getattr(config, 'bias', True))", arguments="config")
    with pytest.raises(InputError, match=r"needs a value for width \(--option width=VALUE\)"):
        open_model(Record(path))
    assert one_step(Record(path, options={"width": "5"})).shape == (4, 5)


def test_a_training_script_defines_its_model_and_does_not_train(write, tmp_path):
    before = "sizes = []\nfor n in (3, 7): sizes.append(n)\nx = torch.load('absent.pt')\nprint(len(x))"
    after = (
        f"model = Net(2).cuda()\nfor _ in range(9): open({str(tmp_path / 'trained')!r}, 'w')\n"
        "optimizer = torch.optim.SGD(model.parameters())\nmodel.load_state_dict(torch.load('absent.pt'))"
    )
    path = write("self.layer = nn.Linear(sizes[0], n * sizes[1])", before=before, after=after, arguments="n")
    assert one_step(Record(path)).shape == (4, 14)
    assert one_step(Record(path, options={"n": "3"})).shape == (4, 21)
    assert not (tmp_path / "trained").exists()
    assert "not run: lines 6, 7, 12, 13, 14." in open_model(Record(path))[0].warnings[0]


@pytest.mark.parametrize(
    ("init", "forward", "inputs", "dimensions"),
    [
        ("self.a = nn.Conv2d(1, 2, 3); self.b = nn.Linear(2 * 26 * 26, 3)", "return self.b(self.a(x).flatten(1))", "x",
         {"height": 28, "width": 28}),
        ("self.a = nn.Embedding(9, 4); self.block_size = 20", "assert x.shape[1] <= 20; return self.a(x)", "x",
         {"seq": 20}),
        ("self.a = nn.Linear(4, 4)", "b, t, c = x.shape; return self.a(x)", "x", {"seq": 128}),
        ("self.a = nn.Embedding(9, 4)", "return self.a(x) + self.a(tags)", "x, tags", {"seq": 128}),
        ("self.a = nn.Embedding(9, 4)", "return nn.utils.rnn.pack_padded_sequence(self.a(x), lengths, True)",
         "x, lengths", {"seq": 128}),
    ],
)  # fmt: skip
def test_guessed_inputs_are_ones_that_the_model_takes(write, init, forward, inputs, dimensions):
    path = write(init, forward, inputs=inputs)
    assert describe_model(Describe(path), print).dimensions == {"batch": 4} | dimensions
    one_step(Record(path))


def test_an_input_that_is_left_out_is_named(write):
    path = write("self.layer = nn.Linear(3, 3)", inputs="x, memory")
    with pytest.raises(InputError, match="forward also needs memory"):
        open_model(Record(path, setup=Setup(inputs=["batch,3"])))


def test_a_model_that_returns_its_loss_trains_on_it(write):
    forward = "y = self.layer(x); return y, None if targets is None else nn.functional.mse_loss(y, targets)"
    path = write("self.layer = nn.Linear(3, 3)", forward, inputs="x, targets=None")
    unlabelled = run_or_predict(Record(path, train=True, predict=True), lambda *_: None)
    assert any("also takes targets" in warning for warning in unlabelled.warnings)
    model = load_model(path, Setup(inputs=["batch,3; targets=batch,3"]), {})
    output = model.build()(torch.rand(2, 3), torch.rand(2, 3))
    assert model.loss(output) is output[1]


def test_code_that_names_cuda_runs_on_the_cpu(write):
    forward = "return self.layer(x.cuda()) + SHIFT + torch.ones(1, device='cuda:0')"
    path = write("self.layer = nn.Linear(3, 5).to('cuda')", forward, before="SHIFT = torch.ones(5).cuda()")
    trace = record_model(Record(path)).trace
    assert 4 * 4 * 5 in trace.size


def test_an_embedding_is_predicted_in_a_process_that_first_loads_torchs_compiler_for_it(tmp_path):
    """Its weights are drawn while the file's `device` is redirected, and that import keeps the redirection as a key."""
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Sequential):\n"
        "    def __init__(self):\n"
        "        super().__init__(nn.Embedding(100, 16))\n"
    )
    flags = ["--input", "batch,seq:int64", "--shape", "batch=2", "--shape", "seq=10", "--predict", "--json"]
    printed = subprocess.check_output([sys.executable, "-m", "dashlab", "run", tmp_path / "net.py", *flags])
    assert json.loads(printed)["peak_requested_bytes"] == 100 * 16 * 4 + 2 * 10 * (8 + 16 * 4)
