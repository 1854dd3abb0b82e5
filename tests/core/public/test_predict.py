"""`dashlab.predict`: its figures against the command's, and what it leaves behind."""

import copy
import json
import runpy

import pytest
import torch
from torch import nn

import dashlab

TRAINING = """import torch
from torch import nn
model = nn.Sequential(nn.Linear(4096, 16384), nn.GELU(), nn.Linear(16384, 4096)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for rows in (500, 3000, 1000):
    model(torch.randn(rows, 4096, device="cuda")).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    globals().get("step", lambda: None)()
"""


def build():
    return nn.Sequential(nn.Linear(256, 256), nn.BatchNorm1d(256), nn.Linear(256, 4))


def take_a_step(model, optimizer, device):
    model(torch.randn(8, 256, device=device)).square().mean().backward()
    optimizer.step()


def test_a_block_has_the_figures_of_the_same_script(cli, tmp_path):
    (script := tmp_path / "train.py").write_text(TRAINING)
    printed = json.loads(cli("predict", "--target", "h100", "--json", script)[1])
    with dashlab.predict(tmp_path / "run.dashlab", target="H100") as run:
        runpy.run_path(str(script), {"step": run.step})
    for key in ("peak_requested_bytes", "peak_reserved_bytes", "allocations", "steps", "settings"):
        assert run.result.to_dict()[key] == printed[key]
    assert [step.shape["shape[0]"] for step in run.result.step_peaks] == [500, 3000, 1000]
    assert dashlab.load(tmp_path / "run.dashlab").to_dict() == run.result.to_dict()


def test_leaving_restores_torch_and_real_training_goes_on_as_if_nothing_had_run(tmp_path):
    torch.manual_seed(0)
    model = build()
    optimizer = torch.optim.AdamW(model.parameters())
    take_a_step(model, optimizer, "cpu")
    twin, twins_optimizer = copy.deepcopy((model, optimizer))
    for own, twins in zip(model.parameters(), twin.parameters(), strict=True):
        twins.grad = own.grad.clone()
    (checkpoint := tmp_path / "last.pt").write_text("real")
    run, owners = dashlab.predict(), (torch, torch.Tensor, torch.cuda, torch._C, nn.Module, nn.Parameter)
    names, generator = [dict(vars(owner)) for owner in owners], torch.get_rng_state()

    def work():
        with run:
            model.load_state_dict(build().cuda().state_dict())  # made-up values, into the host's real weights
            model.cuda()
            optimizer.load_state_dict(optimizer.state_dict())  # which moves its state
            take_a_step(model, optimizer, "cuda")
            torch.save(model.state_dict(), checkpoint)
            torch.set_default_device("cuda")
            torch.set_default_dtype(torch.bfloat16)
            torch.set_grad_enabled(False)
            raise KeyError("the end")

    with pytest.raises(KeyError):
        work()
    for owner, before in zip(owners, names, strict=True):
        assert [name for name in before if vars(owner)[name] is not before[name]] == []
    assert (torch.cuda.is_available(), torch.ones(1).device.type, torch.ones(1).dtype) == (False, "cpu", torch.float32)
    assert torch.equal(torch.get_rng_state(), generator)
    assert checkpoint.read_text() == "real"
    for pair in ((model, optimizer), (twin, twins_optimizer)):
        torch.manual_seed(1)
        take_a_step(*pair, "cpu")
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert str(run.result).startswith("Cannot tell whether it fits")
    assert any("last.pt" in text for text in run.result.assumptions)


def test_a_made_up_model_serves_later_predictions_and_nothing_else():
    def train_anew():
        with dashlab.predict() as run:
            model = build().cuda()
            take_a_step(model, optimizer := torch.optim.AdamW(model.parameters()), "cuda")
        return run.result, model, optimizer

    (first, model, optimizer), (second, *others) = train_anew(), train_anew()
    assert first.peak_requested_bytes == second.peak_requested_bytes
    assert "a second step can need more" in first.assumptions[0]
    for use in (model.state_dict, optimizer.step, lambda: model(torch.ones(8, 256))):
        with pytest.raises(ValueError, match="its values are made up"):
            use()
    del others
    with dashlab.predict() as later:
        take_a_step(model, optimizer, "cuda")
    held = {category.name: category.bytes for category in later.result.holders.categories}
    parameter_bytes = sum(parameter.nbytes for parameter in model.parameters())
    assert held["weights"] == parameter_bytes + sum(buffer.nbytes for buffer in model.buffers())
    assert (held["optimizer state"], held["gradients"]) == (2 * parameter_bytes, parameter_bytes)
    assert "earlier predictions" in later.result.assumptions[0]


def test_blocks_do_not_nest_and_an_empty_one_is_not_said_to_fit():
    with (
        dashlab.predict() as outer,
        pytest.raises(ValueError, match="inside a recording or another"),
        dashlab.predict(),
    ):
        pass
    assert str(outer.result).startswith("Cannot tell whether it fits: nothing was put on the GPU")
    assert not torch.cuda.is_available()
