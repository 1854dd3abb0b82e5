"""Streams on the virtual GPU, each with its own pools."""

import numpy as np
import pytest
import torch

from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.records.sizes import MIB


@pytest.fixture
def gpu():
    with VirtualGpu("h100") as gpu:
        yield gpu


def block():
    return torch.empty(20 * MIB, dtype=torch.uint8, device="cuda")


def test_a_stream_does_not_reuse_anothers_blocks(gpu):
    block()
    with torch.cuda.stream(torch.cuda.Stream()):
        block()
    with torch.Stream() as stream:
        assert torch.accelerator.current_stream() == stream
        block()
    block()
    assert torch.cuda.max_memory_reserved() == 3 * 20 * MIB


def test_streams_come_round_again_after_32(gpu):
    assert len({torch.cuda.Stream() for _ in range(100)}) == 32
    assert torch.cuda.Stream(priority=-1) not in {torch.cuda.Stream() for _ in range(32)}


def test_backward_allocates_on_the_stream_of_forward(gpu):
    weights = torch.ones(1000, device="cuda", requires_grad=True)
    first = weights.exp()
    with torch.cuda.stream(torch.cuda.Stream()):
        second = torch.cat([first, first]).exp()
    torch.cat([second, second]).exp().sum().backward()
    trace = gpu.result("", [], np.array([-1]), []).trace
    products = [row for row in range(len(trace)) if trace.operator[row].startswith("aten::mul")]
    assert [(trace.size[row], trace.stream[row]) for row in products] == [(16_000, 0), (8000, 1), (4000, 0)]


def test_record_stream_is_named_once(gpu):
    block().record_stream(torch.cuda.Stream())
    block().record_stream(torch.cuda.Stream())
    (assumption,) = gpu.assumptions
    assert assumption.startswith("test_streams.py:")
    assert "may reserve more" in assumption
