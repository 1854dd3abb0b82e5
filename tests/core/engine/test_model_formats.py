"""Each format goes from a real file to a trace."""

import json
import warnings
import zipfile
from dataclasses import replace

import pytest
import torch
from torch import nn

from dashlab.analysis.usage import floor_bytes
from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.engine.running.model_run import record_model
from dashlab.jobs.validation import resolve_model
from dashlab.records.errors import InputError
from dashlab.records.models.info import Setup
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Describe, Record
from dashlab.records.trace import Category
from tests.support.samples import NET

SIZES = ShapeStream({"batch": "3", "height": "21", "width": "30"})
OUTPUT_BYTES = 4 * 3 * 8 * 11 * 15
WEIGHT_BYTES = 4 * (8 * 3 * 3 * 3 + 8)
TEXT = {"vocab_size": 100, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
CONFIGS = {
    "GPT2LMHeadModel": {"model_type": "gpt2", "vocab_size": 100, "n_embd": 32, "n_layer": 2, "n_head": 2},
    "BertForMaskedLM": {"model_type": "bert", "intermediate_size": 64, **TEXT},
    "T5ForConditionalGeneration": {"model_type": "t5", "vocab_size": 100, "d_model": 32, "d_ff": 64, "num_layers": 2},
    "ResNetForImageClassification": {"model_type": "resnet", "hidden_sizes": [8, 16], "depths": [1, 1]},
    "LlamaForCausalLM": {"model_type": "llama", "intermediate_size": 64, "num_key_value_heads": 1, **TEXT},
}


def net():
    scope = {"__name__": "net"}
    exec(NET, scope)
    return nn.Sequential(scope["Net"]().conv, nn.ReLU()).eval(), (torch.rand(2, 3, 16, 24),)


def write_python(path):
    path.write_text(NET)


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("project/nets/__init__.py", "")
        archive.writestr("project/nets/sizes.py", "WIDTH = 8")
        archive.writestr("project/nets/net.py", "from .sizes import WIDTH\n" + NET.replace("=8", "=WIDTH"))


def write_exported(path):
    sizes = {0: torch.export.Dim("b", max=16), 2: torch.export.Dim("h", min=8), 3: torch.export.Dim("w", min=8)}
    torch.export.save(torch.export.export(*net(), dynamic_shapes=[sizes]), path)


def write_torchscript(path):
    torch.jit.trace(*net()).save(path)


def write_onnx(path):
    names = {"input_names": ["image"], "dynamic_axes": {"image": {0: "batch", 2: "height", 3: "width"}}}
    torch.onnx.export(*net(), path, dynamo=False, **names)


WRITERS = {
    "net.py": write_python,
    "net.zip": write_zip,
    "net.pt2": write_exported,
    "net.pt": write_torchscript,
    "net.onnx": write_onnx,
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    with warnings.catch_warnings(action="ignore"):
        for name, write in WRITERS.items():
            write(folder / name)
    return folder


def weight_bytes(run):
    return run.trace.size[run.trace.category == Category.WEIGHTS].sum()


@pytest.mark.parametrize("predict", [False, True], ids=["real", "predicted"])
@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_modules_own_tensors(runner, files, name, predict):
    job = runner.submit(Record(str(files / name), SIZES, predict=predict))
    if predict and name == "net.pt":
        with pytest.raises(InputError, match="TorchScript, which cannot be traced"):
            job.result()
        return
    run = job.result()
    assert weight_bytes(run) == WEIGHT_BYTES
    assert OUTPUT_BYTES in run.trace.size


def test_an_exported_program_keeps_its_ranges(runner, files):
    model = str(files / "net.pt2")
    assert runner.submit(Describe(model)).result().ranges == {
        "batch": (1, 16),
        "height": (8, None),
        "width": (8, None),
    }
    with pytest.raises(InputError, match="takes batch from 1 to 16, not 17"):
        runner.submit(Record(model, ShapeStream({"batch": "17"}))).result()


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_trains_as_transformers_own_model_and_is_predicted_alike(tmp_path, name):
    import transformers

    (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name]))
    spec = Record(resolve_model(str(tmp_path)), train=True, optimizer="none")
    truth = getattr(transformers, name)(transformers.AutoConfig.from_pretrained(tmp_path))
    parameter_bytes = sum(parameter.nbytes for parameter in truth.parameters())
    buffer_bytes = sum(buffer.nbytes for buffer in truth.buffers())
    del truth  # or a recording would count it as live
    predicted = run_or_predict(replace(spec, predict=True), lambda *_: None)
    for run in (record_model(spec), predicted):
        assert weight_bytes(run) == parameter_bytes + buffer_bytes
        assert floor_bytes(run.trace) > 2 * parameter_bytes


def test_a_models_name_fetches_its_config_alone(cli, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "made-up", "auto_map": {"AutoModel": "code.Net"}}))
    fetched = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *w: fetched.append(w) or tmp_path / "config.json")
    status, _, error = cli("run", "https://huggingface.co/some-lab/some-model", "--predict")
    assert fetched == [("some-lab/some-model", "config.json")]
    assert (status, "code from the Hub is never run" in error) == (2, True)


def test_a_class_its_arguments_and_its_inputs_are_asked_for_in_turn(cli, tmp_path):
    path = tmp_path / "two.py"
    path.write_text(
        NET + "class Scorer(nn.Module):\n"
        "    def __init__(self, scale): super().__init__(); self.scale = scale\n"
        "    def forward(self, ids, mask): return ids * mask * self.scale\n"
    )
    assert "several models: Net, Scorer" in cli("run", path)[2]
    assert "needs a value for scale" in cli("run", path, "--class", "Scorer")[2]
    flags = ["--class", "Scorer", "--option", "scale=2"]
    assert "Describe two.py's inputs" in cli("run", path, *flags)[2]
    inputs = ["--input", "batch,seq:int64", "--input", "mask=batch,seq:bool", "--shape", "seq=1000"]
    summary = json.loads(cli("run", path, *flags, *inputs, "--predict", "--json")[1])
    assert summary["peak_requested_bytes"] == 4 * 1000 * (8 + 1 + 8 + 8)


@pytest.mark.parametrize("name", ["weights.pt", "weights.safetensors"])
def test_weights_alone_say_what_is_missing(cli, tmp_path, name):
    if name.endswith(".pt"):
        torch.save(net()[0].state_dict(), tmp_path / name)
    else:
        pytest.importorskip("safetensors.torch").save_file(net()[0].state_dict(), tmp_path / name)
    status, _, error = cli("run", tmp_path / name)
    assert (status, "holds weights, but not the code" in error) == (2, True)


@pytest.mark.parametrize("predict", [False, True], ids=["real", "predicted"])
def test_an_error_at_a_later_shape_keeps_the_steps_before_it(runner, model_file, predict):
    model = model_file("return self.linear(x).view(2, -1, 8)")
    run = runner.submit(Record(model, ShapeStream({"rows": "2,4,5,6"}), predict=predict)).result()
    assert [shape["rows"] for shape in run.trace.shapes] == [2, 4, 5]
    assert run.source.error.startswith(
        "model.py, line 8 (return self.linear(x).view(2, -1, 8)), failed at step 3 of 4 (rows=5)."
    )


def test_a_file_that_states_its_inputs_refuses_others(runner, files):
    with pytest.raises(InputError, match="states its own class and inputs"):
        runner.submit(Record(str(files / "net.onnx"), setup=Setup(inputs=["batch,3"]))).result()
