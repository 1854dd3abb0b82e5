"""Small tensors keep their true values. The rest are made up, and each line that reads one is named."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from dashlab.engine.virtual.gpu import VirtualGpu


@pytest.fixture
def gpu():
    with VirtualGpu("a100-80gb") as gpu:
        yield gpu


def unknown(*shape):
    """As a model's output is."""
    return nn.Linear(256, shape[-1]).cuda()(torch.ones(*shape[:-1], 256, device="cuda")).detach()


def assigned(ids):
    result = torch.full((4, 9), -100, device=ids.device)
    result[:, 2:8] = ids
    result[result == 0] = 5
    result[0, 0] += 1
    return result


OF_TOKENS = {
    "lengths": lambda ids: (ids != 0).sum(1),
    "positions": lambda ids: (ids.ne(0).long().cumsum(-1) - 1).masked_fill(ids == 0, 1),
    "causal mask": lambda ids: torch.ones(6, 6, dtype=torch.bool, device=ids.device).tril() & ids.bool()[:, None],
    "float mask": lambda ids: (1.0 - (ids > 0).float()) * -1e4,
    "padding": lambda ids: F.pad(ids, (1, 2), value=7).roll(1, 0),
    "joined": lambda ids: torch.cat([ids, ids.new_ones(4, 1), torch.arange(4, device=ids.device)[:, None]], 1),
    "nonzero": lambda ids: ids.nonzero(),
    "picked": lambda ids: ids[ids > 2],
    "unique": lambda ids: torch.stack(ids.unique(return_counts=True)),
    "repeated": lambda ids: ids[0].repeat_interleave(ids[1]),
    "counted": lambda ids: ids.flatten().bincount(),
    "sorted": lambda ids: ids.sort(dim=1, descending=True, stable=True).indices,
    "remainder": lambda ids: (ids % 3 & 1) << 2,
    "one hot": lambda ids: F.one_hot(ids),
    "assigned": assigned,
    "conjugate": lambda ids: torch.complex(ids.float(), ids.float()).conj().imag + 1,
    "out": lambda ids: torch.add(ids, 1, out=ids.new_empty(0)),
}


@pytest.mark.parametrize("name", OF_TOKENS)
def test_what_follows_from_tokens_is_as_on_the_cpu(name):
    ids = torch.randint(5, (4, 6), generator=torch.Generator().manual_seed(0))
    truth = OF_TOKENS[name](ids)
    with VirtualGpu("a100-80gb") as gpu:
        result = OF_TOKENS[name](ids.cuda())
        assert (result.is_cuda, result.dtype, result.tolist()) == (True, truth.dtype, truth.tolist())
    assert gpu.assumptions == []


def test_the_usual_checks_of_a_loop_pass(gpu):
    logits = unknown(8, 1000)
    assert torch.isfinite(logits).all()
    assert not torch.isnan(logits).any()
    assert 0 < logits.square().mean().item() < float("inf")
    assert len(gpu.assumptions) == 3
    assert all(text.startswith("test_values.py:") and "made up" in text for text in gpu.assumptions)


@pytest.mark.parametrize("choose", [lambda x: x.argmax(-1), lambda x: x.softmax(-1).multinomial(1)])
def test_a_made_up_token_is_an_ordinary_one(gpu, choose):
    assert all(1000 < token < 31_000 for token in choose(unknown(8, 32_000)).flatten().tolist())


def test_experts_are_loaded_evenly(gpu):
    chosen = unknown(400, 8).topk(2).indices
    assert [len(torch.where(chosen == expert)[0]) for expert in range(8)] == [100] * 8
    assert "spread evenly" in gpu.assumptions[0]


@pytest.mark.parametrize(
    "select",
    [lambda x: x[x > 0], lambda x: x[x[:, 0] > 0], torch.nonzero, lambda x: x.masked_select(x > 0), torch.unique],
)
def test_a_size_that_depends_on_arithmetic_takes_its_bound(select):
    largest = select(torch.arange(1.0, 301).view(30, 10)).shape
    with VirtualGpu("a100-80gb") as gpu:
        assert select(unknown(30, 10)).shape == largest
    assert "largest size" in gpu.assumptions[0]


def test_a_true_index_past_the_end_is_an_error(gpu):
    with pytest.raises(IndexError, match="index 512 is out of range for an embedding of 512 rows"):
        nn.Embedding(512, 64).cuda()(torch.arange(513, device="cuda"))


def test_a_gradient_scaler_skips_no_step(gpu):
    model, scaler = nn.Linear(256, 256).cuda(), torch.amp.GradScaler()
    optimizer = torch.optim.Adam(model.parameters())
    with torch.autocast("cuda"):
        output = model(torch.ones(4, 256, device="cuda"))
    scaler.scale(output.sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert (output.dtype, optimizer.state[model.weight]["step"], scaler.get_scale()) == (torch.float16, 1, 2**16)
