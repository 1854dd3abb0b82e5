"""Common cards, for replaying or predicting a run as if on one."""

import re
from typing import NamedTuple

from dashlab.records.errors import InputError
from dashlab.records.sizes import GIB, MIB, parse_size


class Card(NamedTuple):
    # Roughly what is left for PyTorch: the total that the driver reports, less half a GiB for the CUDA context.
    usable_gib: float
    total_gib: float  # as in an out-of-memory message on Linux; it moves by a percent or two with the driver and ECC
    capability: tuple[int, int]
    multiprocessors: int
    bandwidth_gb_s: int  # roughly; transformers chooses by it how to run experts on a few tokens
    device_name: str  # as `torch.cuda.get_device_name` says it

    @property
    def capacity_bytes(self) -> int:
        return int(self.usable_gib * GIB)

    @property
    def total_bytes(self) -> int:
        """What `torch.cuda.get_device_properties` reports as `total_memory`."""
        return round(self.total_gib * GIB / MIB) * MIB

    @property
    def sold_as_gb(self) -> int:
        return next(size for size in _SIZES_SOLD if size >= self.total_gib)

    @property
    def compute_capability(self) -> int:
        """The major version: 7 is Volta and Turing, 8 Ampere and Ada, 9 Hopper, 10 and 12 Blackwell."""
        return self.capability[0]

    @property
    def threads_per_multiprocessor(self) -> int:
        return _THREADS_PER_MULTIPROCESSOR[self.capability]


_SIZES_SOLD = (8, 10, 11, 12, 16, 24, 32, 40, 48, 72, 80, 94, 96, 141, 180, 186, 288)
_THREADS_PER_MULTIPROCESSOR = {
    (7, 0): 2048,
    (7, 5): 1024,
    (8, 0): 2048,
    (8, 6): 1536,
    (8, 9): 1536,
    (9, 0): 2048,
    (10, 0): 2048,
    (10, 3): 2048,
    (12, 0): 1536,
}

# Smallest first. The totals are those in users' logs. One marked as estimated is that of similar cards of its size.
CARDS = {
    "rtx-4060": Card(7.1, 7.62, (8, 9), 24, 272, "NVIDIA GeForce RTX 4060"),  # estimated
    "rtx-4060-ti-8gb": Card(7.1, 7.62, (8, 9), 34, 288, "NVIDIA GeForce RTX 4060 Ti"),  # estimated
    "rtx-3070": Card(7.2, 7.66, (8, 6), 46, 448, "NVIDIA GeForce RTX 3070"),  # estimated
    "rtx-3080": Card(9.1, 9.64, (8, 6), 68, 760, "NVIDIA GeForce RTX 3080"),
    "rtx-2080-ti": Card(10.2, 10.76, (7, 5), 68, 616, "NVIDIA GeForce RTX 2080 Ti"),
    "rtx-5070": Card(11.0, 11.5, (12, 0), 48, 672, "NVIDIA GeForce RTX 5070"),  # estimated
    "rtx-4070": Card(11.1, 11.63, (8, 9), 46, 504, "NVIDIA GeForce RTX 4070"),  # estimated
    "rtx-3060": Card(11.2, 11.66, (8, 6), 28, 360, "NVIDIA GeForce RTX 3060"),
    "t4": Card(14.1, 14.58, (7, 5), 40, 320, "Tesla T4"),
    "rtx-5060-ti-16gb": Card(15.0, 15.47, (12, 0), 36, 448, "NVIDIA GeForce RTX 5060 Ti"),  # estimated
    "rtx-5070-ti": Card(15.0, 15.47, (12, 0), 70, 896, "NVIDIA GeForce RTX 5070 Ti"),  # estimated
    "rtx-5080": Card(15.0, 15.47, (12, 0), 84, 960, "NVIDIA GeForce RTX 5080"),  # estimated
    "rtx-4060-ti-16gb": Card(15.1, 15.6, (8, 9), 34, 288, "NVIDIA GeForce RTX 4060 Ti"),  # estimated
    "rtx-4080": Card(15.2, 15.67, (8, 9), 76, 717, "NVIDIA GeForce RTX 4080"),
    "v100-16gb": Card(15.3, 15.77, (7, 0), 80, 900, "Tesla V100-SXM2-16GB"),
    "l4": Card(21.5, 22.05, (8, 9), 58, 300, "NVIDIA L4"),
    "a10": Card(21.5, 22.06, (8, 6), 72, 600, "NVIDIA A10"),  # estimated
    "a10g": Card(21.5, 22.06, (8, 6), 80, 600, "NVIDIA A10G"),
    "a5000": Card(23.0, 23.55, (8, 6), 64, 768, "NVIDIA RTX A5000"),
    "rtx-3090": Card(23.1, 23.68, (8, 6), 82, 936, "NVIDIA GeForce RTX 3090"),
    "rtx-4090": Card(23.1, 23.64, (8, 9), 128, 1008, "NVIDIA GeForce RTX 4090"),
    "rtx-5090": Card(30.9, 31.37, (12, 0), 170, 1792, "NVIDIA GeForce RTX 5090"),
    "v100-32gb": Card(31.2, 31.73, (7, 0), 80, 900, "Tesla V100-SXM2-32GB"),
    "a100-40gb": Card(38.9, 39.39, (8, 0), 108, 1555, "NVIDIA A100-SXM4-40GB"),
    "a40": Card(43.8, 44.35, (8, 6), 84, 696, "NVIDIA A40"),
    "l40s": Card(43.9, 44.4, (8, 9), 142, 864, "NVIDIA L40S"),
    "a6000": Card(47.0, 47.54, (8, 6), 84, 768, "NVIDIA RTX A6000"),
    "rtx-6000-ada": Card(47.0, 47.48, (8, 9), 142, 960, "NVIDIA RTX 6000 Ada Generation"),
    "rtx-pro-5000-72gb": Card(70.6, 71.1, (12, 0), 110, 1344, "NVIDIA RTX PRO 5000 72GB Blackwell"),  # estimated
    "a100-80gb": Card(78.6, 79.15, (8, 0), 108, 2039, "NVIDIA A100-SXM4-80GB"),
    "h100": Card(78.6, 79.19, (9, 0), 132, 3350, "NVIDIA H100 80GB HBM3"),
    "h100-nvl": Card(92.6, 93.1, (9, 0), 132, 3900, "NVIDIA H100 NVL"),
    "rtx-pro-6000": Card(94.5, 94.97, (12, 0), 188, 1792, "NVIDIA RTX PRO 6000 Blackwell Workstation Edition"),
    "h200": Card(139.2, 139.72, (9, 0), 132, 4800, "NVIDIA H200"),
    "b200": Card(177.8, 178.35, (10, 0), 148, 8000, "NVIDIA B200"),
    "gb200": Card(183.8, 184.31, (10, 0), 152, 8000, "NVIDIA GB200"),
    "b300": Card(267.2, 267.69, (10, 3), 148, 8000, "NVIDIA B300 SXM6 AC"),
}
USUAL_CARD = "t4"  # for a page that needs one while none is chosen


def has_bfloat16(card: str) -> bool:
    """With no card, a prediction follows Ampere's kernels."""
    return card not in CARDS or CARDS[card].compute_capability >= 8


def card_name(text: str) -> str:
    """In any spelling, or as the driver names it. Of a card that is sold in two sizes, the smaller."""
    spelt = _plain(text)
    for name, card in CARDS.items():
        if spelt in map(_plain, (name, re.sub(r"-\d+gb$", "", name), card.device_name)):
            return name
    if of_size := [name for name, card in CARDS.items() if re.fullmatch(rf"{card.sold_as_gb}(gi?b?)?", spelt)]:
        raise InputError(f"There is no card {text!r}. Choose one of that size: {', '.join(of_size)}.")
    similar = [name for name in CARDS if spelt and spelt in _plain(name)]
    hint = f"Did you mean {' or '.join(similar)}?" if 0 < len(similar) <= 3 else f"Choose from {', '.join(CARDS)}."
    raise InputError(f"There is no card {text!r}. {hint}")


def _plain(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower())).removeprefix("nvidia").removeprefix("geforce")


def card_in(capacity: str) -> str:
    """The card that a capacity names. Empty for a size, or anything else."""
    try:
        return card_name(capacity)
    except InputError:
        return ""


def parse_capacity(text: str) -> int | None:
    """A size, a card's name, or `none`."""
    if text.strip().lower() in ("", "none"):
        return None
    try:
        return parse_size(text) if text.strip()[0] in "-0123456789" else CARDS[card_name(text)].capacity_bytes
    except InputError:
        raise InputError(
            f"{text!r} is not a size between 1 byte and 1,024 TiB, such as 24GiB, nor a card: {', '.join(CARDS)}."
        ) from None
