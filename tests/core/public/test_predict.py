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


def test_an_earlier_models_layers_flags_schedule_and_copies_are_as_they_were():
    model = build().eval()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    layers, best = list(model), copy.deepcopy(model.state_dict())
    odd = [torch.eye(2).to_sparse(), torch.ones(2, device="meta"), torch.ones(1).expand(3), nn.LazyLinear(2)]
    expected = {name: tensor.tolist() for name, tensor in best.items()}
    with dashlab.predict():
        take_a_step(model.train(), optimizer, "cpu")  # a real step, which writes to large and small weights
        schedule.step()
        model.requires_grad_(False).cuda()
        for name, tensor in model.state_dict().items():
            best[name].copy_(tensor * 2)
        model[2] = nn.Linear(256, 9).cuda()
        wrapper = nn.Sequential(model)
    assert (list(model), model.training, len(odd)) == (layers, False, 4)
    assert [(weight.requires_grad, weight.grad) for weight in model.parameters()] == [(True, None)] * 6
    assert (optimizer.param_groups[0]["lr"], schedule.last_epoch) == (0.5, 0)
    for state in (best, model.state_dict()):
        assert {name: tensor.tolist() for name, tensor in state.items()} == expected
    assert model(torch.ones(2, 256)).shape == (2, 4)
    with dashlab.predict(), pytest.raises(ValueError, match="wrap it again"):
        wrapper(torch.ones(2, 256))


def test_a_made_up_tensor_says_so_and_gives_no_value():
    with dashlab.predict():
        weight = nn.Parameter(torch.ones(3, device="cuda"))
        (loss := weight.sum()).backward()
    assert str(loss) == "tensor(size=(), dtype=torch.float32, made up by dashlab.predict)"
    assert (weight.shape, isinstance(weight, nn.Parameter)) == ((3,), True)
    for read in (loss.item, lambda: f"{loss:.2f}", lambda: loss + 1, weight.grad.tolist):
        with pytest.raises(ValueError, match="its values are made up"):
            read()
    with dashlab.predict():
        assert (weight * loss).is_cuda


def test_the_buckets_that_ddp_makes_anew_are_no_pile():
    with dashlab.predict(gpus=4) as run:
        torch.distributed.init_process_group("nccl")
        model = nn.parallel.DistributedDataParallel(nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(4))).cuda())
        for _ in range(4):
            model(torch.ones(8, 2048, device="cuda")).sum().backward()
            model.zero_grad()
            run.step()
        torch.distributed.destroy_process_group()
    assert run.result.advise().growth.kind == "steady"
