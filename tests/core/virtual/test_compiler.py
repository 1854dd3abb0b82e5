"""`torch.compile` on the virtual GPU."""

import os
import runpy

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.backends.common import aot_autograd

from dashlab.engine.virtual.gpu import VirtualGpu
from tests.core.virtual.marks import holds_figures_of_torch_2_13
from tests.support.places import DATA

pytestmark = pytest.mark.compiler

# Peak bytes allocated and reserved, from PyTorch 2.13's CUDA build with Triton on a stand-in driver for an A100.
PEAKS = {
    "compiled_blocks.py": (428_210_688, 614_465_536),
    "compiled_flex_attention.py": (84_417_536, 119_537_664),
    "compiled_back_ends.py": (181_234_176, 257_949_696),
}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(64, 1024, bias=False), nn.Linear(1024, 64, bias=False)

    def forward(self, x):
        wide = self.up(x)
        return self.down(wide.sin().cos().tanh())


@pytest.fixture
def gpu():
    with VirtualGpu("a100-80gb") as gpu:
        yield gpu


@holds_figures_of_torch_2_13
@pytest.mark.parametrize("name", PEAKS)
def test_peaks_are_those_of_the_cuda_build(gpu, name):
    runpy.run_path(str(DATA / "scripts" / name))
    allocated, reserved = PEAKS[name]
    assert torch.cuda.max_memory_allocated() == pytest.approx(allocated, abs=1024)
    assert torch.cuda.max_memory_reserved() == reserved


def test_buffers_are_charged_to_their_lines_and_modules(gpu):
    model, calls = Network().cuda(), []
    gpu.journal.on_model_call.append(lambda module, arguments: calls.append((module, arguments[0][0].shape)))
    loss = torch.compile(lambda x: model(x).sum())(torch.ones(512, 64, device="cuda"))
    trace = gpu.result("", [], np.array([-1]), []).trace
    saved = np.flatnonzero((trace.death > trace.events) & (trace.size == 512 * 1024 * 4))
    # Without the compiler, the result of sin would be kept as well.
    lines = [next(frame.code for frame in trace.stack[row] if frame.file == __file__) for row in saved]
    assert list(zip((trace.module[row] for row in saved), lines, strict=True)) == [
        ("Network.up", "wide = self.up(x)"),
        ("Network", "return self.down(wide.sin().cos().tanh())"),
    ]
    assert calls == [(model, (512, 64))]
    loss.backward()
    assert model.up.weight.grad.is_cuda


def test_small_results_keep_true_values_and_others_are_noted(gpu):
    @torch.compile(fullgraph=True, dynamic=True)
    def step(ids, seen, x):
        seen.add_(ids.shape[1])
        return (ids != 0).sum(1) + seen, (ids > 1).nonzero(), (x @ x).argmax(-1)

    seen, x = torch.zeros((), dtype=torch.long, device="cuda"), torch.randn(600, 600, device="cuda")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        step(torch.tensor([[1, 1, 0], [1, 0, 0]]).cuda(), seen, x)
        lengths, places, tokens = step(torch.tensor([[5, 6, 7, 0], [1, 0, 0, 0]]).cuda(), seen, x)
    assert (seen.item(), lengths.tolist(), places.tolist()) == (7, [10, 8], [[0, 0], [0, 1], [0, 2]])
    assert not any("made up" in sentence for sentence in gpu.assumptions)
    assert 0 <= tokens[0].item() < 600
    assert any("made up" in sentence for sentence in gpu.assumptions)


def test_a_row_past_the_end_of_an_embedding_raises(gpu):
    table = nn.Embedding(16, 512).cuda().requires_grad_(False)
    with pytest.raises(IndexError, match="an embedding of 16 rows"):
        torch.compile(lambda x: table(torch.arange(len(x), device=x.device)) + x)(torch.ones(17, 512, device="cuda"))


def test_what_max_autotune_adds_is_named_with_the_line(gpu):
    torch.compile(lambda x: (x @ x).relu(), mode="max-autotune")(torch.ones(256, 256, device="cuda"))
    named = [sentence for sentence in gpu.assumptions if sentence.startswith("test_compiler.py:")]
    assert any("CUDA graphs are not covered" in sentence for sentence in named)
    assert any("search for the fastest kernels is not covered" in sentence for sentence in named)


def test_the_compilers_caches_and_state_are_left_as_they_were(tmp_path, monkeypatch):
    def double(x):
        return x * 2 + torch.ones(512, device=x.device)

    for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    environment = dict(os.environ)
    with VirtualGpu("a100-80gb"):
        assert torch.compile(double)(torch.ones(512, device="cuda")).is_cuda
        assert torch.compile(double)(torch.ones(512)).tolist() == [3] * 512  # the host's arithmetic is real
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert dict(os.environ) == environment
    assert not torch._dynamo.eval_frame._debug_get_cache_entry_list(double.__code__)
    assert torch.compile(double, backend="aot_eager", fullgraph=True)(torch.ones(512)).tolist() == [3] * 512


def test_attention_is_traced_as_before_once_the_gpu_has_gone():
    def operators(device):
        def note(graph, _):
            traced.extend(str(node.target) for node in graph.graph.nodes)
            return graph

        traced = []
        attend = torch.compile(nn.functional.scaled_dot_product_attention, backend=aot_autograd(fw_compiler=note))
        attend(*torch.ones(3, 2, 2, 8, 8, device=device))
        torch.compiler.reset()
        return traced

    before = operators("cpu")
    with VirtualGpu("a100-80gb"):
        assert "aten._scaled_dot_product_efficient_attention.default" in operators("cuda")
    assert operators("cpu") == before
