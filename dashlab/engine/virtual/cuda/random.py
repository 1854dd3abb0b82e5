"""The device's random numbers, which leave the host's generator alone, as a real GPU's do."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.patches import Patches

_DEFAULT_SEED = 67280421310721


class CudaGenerator(torch._C.Generator):
    """As on CUDA, its state is a seed and an offset."""

    _seed, _offset = _DEFAULT_SEED, 0

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return torch.device("cuda", 0)

    def manual_seed(self, seed: int) -> "CudaGenerator":
        self._seed, self._offset = seed % 2**63, 0
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(53))._seed

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> "CudaGenerator":
        self._offset = offset
        return self

    def get_state(self) -> Tensor:
        return torch.tensor([self._seed, self._offset], device="cpu").view(torch.uint8)

    def set_state(self, state: Tensor) -> "CudaGenerator":
        self._seed, self._offset = state[:16].clone().view(torch.int64).tolist()
        return self

    def clone_state(self) -> "CudaGenerator":
        return CudaGenerator().graphsafe_set_state(self)

    graphsafe_get_state = clone_state

    def graphsafe_set_state(self, other: Any) -> "CudaGenerator":
        return self.manual_seed(other.initial_seed()).set_offset(other.get_offset())


@contextmanager
def drawing_on_device(generator: Any) -> Iterator[None]:
    """Lends the host's generator to a draw from one of the device's."""
    if not isinstance(generator, CudaGenerator):
        generator = torch.cuda.default_generators[0]
    host_state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(hash((generator.initial_seed(), generator.get_offset())) % 2**63)
    generator.set_offset(generator.get_offset() + 4)
    try:
        yield
    finally:
        torch.default_generator.set_state(host_state)


def add_generators(patches: Patches, count: int) -> None:
    patches.set(torch.cuda, "default_generators", tuple(CudaGenerator() for _ in range(count)))
    patches.set(torch._C, "_accelerator_getDefaultGenerator", lambda index: torch.cuda.default_generators[index])
    patches.set(torch, "Generator", Generator)


class _AnyGenerator(type):
    def __call__(cls, device: Any = "cpu") -> torch._C.Generator:
        return CudaGenerator() if torch.device(device).type == "cuda" else torch._C.Generator(device)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is torch._C.Generator

    def __hash__(cls) -> int:
        return hash(torch._C.Generator)


class Generator(metaclass=_AnyGenerator):
    """Stands in for `torch.Generator`."""

    __module__ = "torch"
