"""Common cards, for replaying or predicting a run as if on one."""

from typing import NamedTuple

from dashlab.records.errors import InputError
from dashlab.records.sizes import GIB, parse_size


class Card(NamedTuple):
    # Roughly what is left for PyTorch: the total that the driver reports, less half a GiB for the CUDA context.
    usable_gib: float
    compute_capability: int  # the major version: 8 is Ampere and Ada, 9 is Hopper

    @property
    def capacity_bytes(self) -> int:
        return int(self.usable_gib * GIB)


CARDS = {
    "rtx-3060": Card(11.2, 8),
    "t4": Card(14.1, 7),
    "v100-16gb": Card(15.3, 7),
    "l4": Card(21.5, 8),
    "a10g": Card(21.5, 8),
    "rtx-3090": Card(23.1, 8),
    "rtx-4090": Card(23.1, 8),
    "v100-32gb": Card(31.2, 7),
    "a100-40gb": Card(38.9, 8),
    "l40s": Card(43.9, 8),
    "a100-80gb": Card(78.6, 8),
    "h100": Card(78.6, 9),
    "h200": Card(139.2, 9),
}


def card_name(text: str) -> str:
    """In any spelling. Of a card that is sold in two sizes, the smaller."""
    spelt = "".join(filter(str.isalnum, text.lower())).removeprefix("nvidia")
    for name in CARDS:
        if spelt in (name.replace("-", ""), name.split("-")[0]) and spelt != "rtx":
            return name
    raise InputError(f"There is no card {text!r}. Choose from {', '.join(CARDS)}.")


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
