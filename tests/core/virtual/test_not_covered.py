"""What the virtual GPU does not cover is named, with the line that uses it."""

import runpy
import sys

import pytest
import torch
from torch import nn

from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.records.errors import InputError
from dashlab.records.sizes import MIB

OPENING = (
    "import torch, torch.distributed as dist; dist.init_process_group('nccl'); layer = torch.nn.Linear(8, 8).cuda()\n"
)
STOPS = {
    "torch.nn.DataParallel(layer)": "DataParallel over several GPUs",
    "import deepspeed; deepspeed.initialize(model=layer)": "DeepSpeed is not covered",
    "from vllm import LLM; LLM('name')": "vLLM is not covered",
    "import accelerate; accelerate.DeepSpeedPlugin(zero_stage=3)": "DeepSpeed is not covered",
    "from torch.distributed.pipelining import *; PipelineStage(layer, 0, 2, 'cuda')": "Pipeline parallelism",
    "from torch.utils.cpp_extension import load; load('mine', ['mine.cpp', 'mine.cu'])": "Custom CUDA kernels",
    "torch.cuda.CUDAPluggableAllocator('mine.so', 'take', 'give')": "An allocator other than PyTorch's own",
}
GOES_ON = {
    "from torch.distributed.tensor.parallel import *; "
    "parallelize_module(layer, dist.init_device_mesh('cuda', (2,)), ColwiseParallel())": "Tensor parallelism",
    "dist.send(layer.weight, 1); dist.irecv(layer.bias, 1).wait()": "Messages between ranks",
    "torch.cuda.make_graphed_callables(layer, (layer.bias,))(layer.bias)": "CUDA graphs are not covered",
    "with torch.cuda.use_mem_pool(torch.cuda.MemPool()): layer(layer.bias)": "A MemPool is not covered",
    "import ctypes; ctypes.cdll.LoadLibrary(torch._C.__file__)": "Custom kernels are not covered",
    "import xformers": "xformers is not covered",
    "import multiprocessing as mp; p = mp.get_context('fork').Process(); p.start(); p.join()": "Another process",
}
PACKAGES = {"deepspeed": "def initialize(model): ...", "vllm": "class LLM: ...", "xformers": ""}


@pytest.fixture
def run(tmp_path, monkeypatch):
    for name, text in PACKAGES.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)

    def run(line):
        (tmp_path / "train.py").write_text(OPENING + line)
        runpy.run_path(str(tmp_path / "train.py"))

    yield run
    for name in PACKAGES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(("line", "words"), STOPS.items(), ids=STOPS.values())
def test_what_would_make_the_figures_meaningless_stops_the_script(run, line, words):
    import accelerate  # noqa: F401 (before the stand-in for DeepSpeed can be found)

    with VirtualGpu("h100", count=2) as gpu, pytest.raises(InputError, match=rf"^train\.py:2.*: {words}"):
        run(line)
    assert any(words in assumption for assumption in gpu.assumptions)


@pytest.mark.parametrize(("line", "words"), GOES_ON.items(), ids=GOES_ON.values())
def test_the_rest_is_an_assumption(run, line, words):
    with VirtualGpu("h100", count=2) as gpu:
        run(line)
    assert any(assumption.startswith(f"train.py:2: {words}") for assumption in gpu.assumptions)


def test_a_missing_package_says_that_installing_it_would_not_help(run):
    with VirtualGpu("h100", count=2), pytest.raises(ModuleNotFoundError, match="does not cover it"):
        run("import importlib.util; assert importlib.util.find_spec('apex') is None; import apex.normalization")


def test_a_cuda_graph_is_counted_once():
    with VirtualGpu("h100") as gpu:
        values, graph = torch.ones(5 * MIB, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            assert torch.cuda.is_current_stream_capturing()
            result = values.exp()
        graph.replay()
        assert not torch.cuda.is_current_stream_capturing()
        assert torch.cuda.max_memory_allocated() == values.nbytes + result.nbytes
    assert "CUDA graphs are not covered" in gpu.assumptions[0]


def test_data_parallel_on_one_gpu_is_the_module_itself():
    with VirtualGpu("h100") as gpu:
        assert nn.DataParallel(nn.Linear(8, 3))(torch.ones(5, 8)).is_cuda
    assert not gpu.assumptions
