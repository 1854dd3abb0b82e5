"""Saving and loading on the virtual GPU takes neither disk nor memory for weights, and keeps other values."""

import io

import psutil
import pytest
import safetensors.torch
import torch
from torch import nn

from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.engine.virtual.storage import is_hollow
from dashlab.records.sizes import GIB, KIB, MIB

FORMATS = {
    "torch": (lambda *args: torch.save(*args), lambda path, device: torch.load(path, map_location=device)),
    "torch, mapped": (lambda *args: torch.save(*args), lambda path, device: torch.load(path, device, mmap=True)),
    "safetensors": (lambda *args: safetensors.torch.save_file(*args), lambda *args: safetensors.torch.load_file(*args)),
}


def resident_bytes():
    return psutil.Process().memory_info().rss


@pytest.mark.parametrize(("save", "load"), FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_weights_are_saved_in_no_space_and_read_back(tmp_path, save, load, device):
    path = tmp_path / "state"
    with VirtualGpu("h100"):
        model = nn.Sequential(nn.Linear(2**15, 2**15, bias=False)).to(device)
        save(model.state_dict() | {"lengths": torch.tensor([3, 5], device=device)}, path)
        assert path.stat().st_size < 4 * KIB
        before = torch.cuda.memory_allocated()
        state = load(path, "cuda")
        assert torch.cuda.memory_allocated() - before == 4 * GIB + 512
        assert state.pop("lengths").tolist() == [3, 5]
        model.load_state_dict(state)
        assert is_hollow(load(path, "cpu")["0.weight"])


def test_a_buffer_in_memory_stays_small_and_remembers_the_device():
    with VirtualGpu("h100"):
        torch.save(nn.Linear(2**14, 2**14).cuda(), buffer := io.BytesIO())
        assert buffer.tell() < MIB
        buffer.seek(0)
        assert torch.load(buffer, weights_only=False).weight.is_cuda


@pytest.mark.parametrize(("save", "load"), FORMATS.values(), ids=FORMATS)
def test_a_real_checkpoint_takes_no_memory_and_a_real_data_set_keeps_its_values(tmp_path, save, load):
    features = torch.arange(2**24 + 2**20, dtype=torch.float32)
    save({"0.weight": features.view(-1, 1024), "0.bias": torch.tensor([1.5])}, tmp_path / "model")
    save({"features": features}, tmp_path / "data")
    with VirtualGpu("h100"):
        before = resident_bytes()
        state = load(tmp_path / "model", "cpu")
        halved, moved = state["0.weight"].half(), load(tmp_path / "data", "cuda")
        assert resident_bytes() - before < features.nbytes / 4
        assert (halved.shape, moved["features"].shape) == ((2**14 + 2**10, 1024), features.shape)
        assert state["0.bias"].item() == 1.5
        data = load(tmp_path / "data", "cpu")
        save(data, tmp_path / "data")  # over the file that it is mapped from
        assert torch.equal(data["features"], features)
    assert torch.equal(load(tmp_path / "data", "cpu")["features"], features)


def test_a_safetensors_file_answers_as_the_library_does(tmp_path):
    path = tmp_path / "a.safetensors"
    tensors = {"b": torch.arange(6).view(2, 3), "a": torch.ones(3, dtype=torch.bfloat16), "empty": torch.ones(0, 2)}
    safetensors.torch.save_file(tensors, path, {"note": "kept"})

    def answers():
        with safetensors.safe_open(path, framework="pt") as file:
            part = file.get_slice("b")
            contents = {name: (one.dtype, one.shape, one.tolist()) for name, one in file.get_tensors().items()}
            return file.keys(), file.metadata(), part.get_dtype(), part.get_shape(), part[:, 1:].tolist(), contents

    expected, original = answers(), safetensors.torch.safe_open
    with VirtualGpu("h100"):
        assert answers() == expected
        path.write_bytes(b"not such a file")
        with pytest.raises(safetensors.SafetensorError):
            answers()
    assert safetensors.torch.safe_open is original
