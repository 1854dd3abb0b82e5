"""Capacities of common cards, for replaying a run as if on one."""

from dashlab.records.errors import InputError
from dashlab.records.sizes import GIB, parse_size

# Roughly what is left for PyTorch: the total that the driver reports, less half a GiB for the CUDA context.
CARDS_GIB = {
    "rtx-3060": 11.2,
    "t4": 14.1,
    "v100-16gb": 15.3,
    "l4": 21.5,
    "rtx-4090": 23.1,
    "a100-40gb": 38.9,
    "l40s": 43.9,
    "a100-80gb": 78.6,
    "h100": 78.6,
    "h200": 139.2,
}


def parse_capacity(text: str) -> int | None:
    """A size, a card's name, or `none`."""
    name = "-".join(text.lower().split())
    if name in ("", "none"):
        return None
    try:
        return int(CARDS_GIB[name] * GIB) if name in CARDS_GIB else parse_size(text)
    except InputError as error:
        raise InputError(f"{error} Or name a card: {', '.join(CARDS_GIB)}.") from None
