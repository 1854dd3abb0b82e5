"""The virtual GPU makes the allocations and frees that torch's CUDA build makes, in their order."""

import pytest
import torch

from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.records.cards import card_in
from tests.support import kernel_cases

FAMILIES = sorted(path.stem for path in kernel_cases.FOLDER.glob("*.txt"))
as_recorded = pytest.mark.skipif(
    not torch.__version__.startswith("2.13."), reason="derivatives and composite operators differ between versions"
)


@as_recorded
@pytest.mark.parametrize("family", FAMILIES)
def test_the_sequence_and_the_strides_are_those_of_cuda(family):
    expected = kernel_cases.read(kernel_cases.FOLDER / f"{family}.txt")
    with VirtualGpu("a100-80gb") as gpu:
        found = {case: kernel_cases.on_virtual_gpu(gpu, case) for case in expected}
    assert found == expected


@as_recorded
@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("family", ["elementwise", "indexing", "losses", "optimizers", "products", "reductions"])
def test_a_real_gpu_agrees(family):
    """In the families that use no workspace of cuDNN's."""
    card = card_in(torch.cuda.get_device_name())
    if not card:
        pytest.skip("there is no virtual card of this kind")
    expected = {case: kernel_cases.on_cuda(case) for case in kernel_cases.read(kernel_cases.FOLDER / f"{family}.txt")}
    with VirtualGpu(card) as gpu:
        found = {case: kernel_cases.on_virtual_gpu(gpu, case) for case in expected}
    assert found == expected
