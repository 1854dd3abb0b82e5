"""The virtual GPU makes the allocations and frees that torch's CUDA build makes, in their order."""

import pytest
import torch

from dashlab.engine.virtual.gpu import VirtualGpu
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
