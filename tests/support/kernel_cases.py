"""Small cases for CUDA's kernels, each with the allocations and frees that it makes.

A file in tests/data/cuda-kernels holds one Python expression on a line, and under it what torch's CUDA build did:
`+N` requests N bytes, `-K` frees the case's K-th request (from 0), and the strides of the results and of the gradients
follow the bar. Every result that needs a gradient gets a contiguous one. To rewrite the figures, run this on CUDA:

    python -m tests.support.kernel_cases [FILE ...]
"""

import ctypes
import gc
import sys
import warnings
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from pathlib import Path

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

FOLDER = Path(__file__).parents[1] / "data" / "cuda-kernels"


def read(path):
    """The figures of each case, or None where there are none yet."""
    cases = {}
    for line in path.read_text().splitlines():
        if line.startswith(" "):
            cases[next(reversed(cases))] = line.strip()
        elif line and not line.startswith("#"):
            cases[line] = None
    return cases


class Inputs:
    """Makes a case's tensors, and keeps them until it ends."""

    def __init__(self):
        self.kept, self.settings = [], ExitStack()

    def keep(self, tensor):
        self.kept.append(tensor)
        return tensor

    def floats(self, dtype, *shape, grad=True):
        return self.keep(torch.rand(shape, dtype=dtype, device="cuda").requires_grad_(grad))

    def ids(self, limit, *shape):
        return self.keep((torch.arange(torch.Size(shape).numel()) % limit).view(shape).to("cuda"))

    def mask(self, *shape):
        return self.keep(torch.ones(shape, dtype=torch.bool).to("cuda"))

    def module(self, module, *conversion, **keywords):
        self.kept += module.to(*conversion, **keywords).to("cuda").parameters()
        return module

    def step(self, kind, dtype=torch.float32, **settings):
        optimizer = kind(self.with_gradients(dtype), **settings)
        optimizer.step()
        optimizer.step()

    def with_gradients(self, dtype=torch.float32):
        parameters = [self.floats(dtype, *shape) for shape in [(300, 500), (500,), (70, 30, 3)]]
        for parameter in parameters:
            parameter.grad = torch.ones_like(parameter)
        return parameters

    def without_cudnn(self, call):
        self.settings.enter_context(torch.backends.cudnn.flags(enabled=False))
        return call()

    def names(self):
        types = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
        names = {name: partial(self.floats, dtype) for name, dtype in types.items()}
        names |= {name: getattr(self, name) for name in ("ids", "mask", "module", "step", "with_gradients")}
        names |= {"torch": torch, "nn": nn, "F": nn.functional, "sdpa": nn.functional.scaled_dot_product_attention}
        return names | {
            "last": lambda tensor: tensor.movedim(-1, 1),  # channels-last, from a tensor made as N,H,W,C
            "heads": lambda tensor: tensor.transpose(1, 2),
            "autocast": lambda call, dtype=torch.float16: torch.autocast("cuda", dtype)(call)(),
            "no_grad": lambda call: torch.no_grad()(call)(),
            "inference": lambda call: torch.inference_mode()(call)(),
            "without_cudnn": self.without_cudnn,
            "only": lambda backend, call: sdpa_kernel(getattr(SDPBackend, backend))(call)(),
        }


def run(case):
    """Runs it forward and backward, and returns the layouts of its results."""
    inputs = Inputs()
    torch._C._cuda_clearCublasWorkspaces()
    with warnings.catch_warnings(action="ignore"), inputs.settings:
        results = [leaf for leaf in tree_leaves(eval(case, inputs.names())) if isinstance(leaf, torch.Tensor)]
        if ends := [result for result in results if result.grad_fn]:
            seeds = [torch.ones(end.shape, dtype=end.dtype, device="cuda") for end in ends]
            leaves = [tensor for tensor in inputs.kept if tensor.requires_grad]
            results += torch.autograd.grad(ends, leaves, seeds, allow_unused=True)
    torch.empty(1, dtype=torch.uint8, device="cuda")  # marks the end: what follows is only clearing up
    torch._C._cuda_clearCublasWorkspaces()
    return " ".join(map(_layout, results))


def _layout(tensor):
    if tensor is None or tensor.layout != torch.strided:
        return "none"
    strides = [str(stride) if size > 1 else "_" for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    return f"{str(tensor.dtype).removeprefix('torch.')}({','.join(strides)})"


def describe(events, layouts):
    """Events are (key, size) for a request and (key, None) for a free. The order of adjacent frees has no effect."""
    numbers, words, count = {}, [], 0
    for freeing, group in groupby(events, lambda event: event[1] is None):
        if freeing:
            words += [f"-{number}" for number in sorted(numbers.pop(key) for key, _ in group if key in numbers)]
            continue
        for key, size in group:
            numbers[key], count = count, count + 1
            words.append(f"+{size}")
    end = max(position for position, word in enumerate(words) if word == "+1")
    return f"{' '.join(words[:end])} | {layouts}".strip()


def on_cuda(case):
    gc.collect(0)
    torch.cuda.memory._record_memory_history(context=None, clear_history=True)
    try:
        layouts = run(case)
        history = torch.cuda.memory._snapshot()["device_traces"][0]
    finally:
        torch.cuda.memory._record_memory_history(None)
    kept = [entry for entry in history if entry["action"] in ("alloc", "free_requested")]
    return describe([(entry["addr"], entry["size"] if entry["action"] == "alloc" else None) for entry in kept], layouts)


def on_virtual_gpu(gpu, case):
    start = len(gpu.journal.requests(0))
    layouts = run(case)
    return describe([(key, size if size > 0 else None) for key, size, _ in gpu.journal.requests(start)], layouts)


def answer_reads():
    """A stand-in driver computes nothing. Each value read from it is 0, or the next of the case's `# reads A B ...`."""
    answers = []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
    def answer(address, size):
        if size <= 8:
            ctypes.memmove(address, (answers.pop(0) if answers else 0).to_bytes(size, "little"), size)

    hook = ctypes.c_void_p.in_dll(ctypes.CDLL("libcudart.so.13"), "standin_on_read")
    hook.value = ctypes.cast(answer, ctypes.c_void_p).value

    def expect(case, _keeps_alive=answer):
        answers[:] = map(int, case.partition("# reads")[2].split())

    return expect


def rewrite(path, expect):
    lines = []
    for line in path.read_text().splitlines():
        if not line.startswith(" "):
            lines.append(line)
            if line and not line.startswith("#"):
                expect(line)
                lines.append(f"    {on_cuda(line)}")
    path.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    expect = answer_reads() if torch.cuda.get_device_name() == "Stand-in GPU" else lambda case: None
    for path in map(Path, sys.argv[1:] or FOLDER.glob("*.txt")):
        rewrite(path, expect)
