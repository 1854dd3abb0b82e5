"""Keeps the host's random generators where a real run would have them, although hollow tensors are never filled.

Seeded shuffles and lengths that are drawn after a model is built depend on it. Each skipped fill adds to a debt, which
is paid in one jump before the next draw whose values may matter.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

FILLS = ("uniform_", "normal_")
_BLOCK, _MIDDLE, _TWIST, _DEGREE = 624, 397, 0x9908B0DF, 19937  # of the Mersenne Twister
_FEWEST_JUMPED_WORDS = 2**24  # fewer are quicker to draw
_STATE = np.dtype([("seed", "u8"), ("left", "i4"), ("seeded", "i4"), ("next", "u8"), ("block", "u8", _BLOCK)])
# The words owed, by a hash of the state. So seeding cancels a debt, and restoring a state brings its debt back.
_debts: dict[int, int] = {}


def skip_fill(generator: torch.Generator, fill: str, tensor: Tensor) -> None:
    """Notes the 32-bit words that one of `FILLS` would have drawn."""
    # `normal_` works in sixteens or in pairs, and treats the rest by the type and torch's version. So that is drawn.
    drawn, step = 16 + tensor.numel() % 16, 1 if tensor.is_contiguous() else 2
    owed = _debt_of(generator)
    getattr(torch.empty(drawn * step, dtype=tensor.dtype, device="cpu")[::step], fill)(generator=generator)
    is_double = tensor.dtype.to_real() == torch.float64 or (fill == "normal_" and step == 2)
    _owe(generator, owed + (tensor.numel() - drawn) * (1 + is_double) * (1 + tensor.is_complex()))


@contextmanager
def keeping_debt(generator: torch.Generator) -> Iterator[None]:
    """Around a draw whose values do not matter, such as a bias between two hollow weights."""
    words = _debt_of(generator)
    yield
    if words:
        _owe(generator, words)


def pay_debt(generator: torch.Generator) -> None:
    if words := _debt_of(generator):
        state = generator.get_state()
        fields = _fields_of(state)
        blocks, last = divmod(_BLOCK - int(fields["left"]) + words, _BLOCK)
        fields["block"] = _advanced(fields["block"].astype(np.uint32), blocks)
        fields["left"], fields["next"] = _BLOCK - last, last + 1
        generator.set_state(state)


def _debt_of(generator: torch.Generator) -> int:
    return _debts.get(hash(generator.get_state().numpy().tobytes()), 0) if _debts else 0


def _owe(generator: torch.Generator, words: int) -> None:
    state = generator.get_state()
    block = _fields_of(state)["block"]
    # The first word's low bits are never read again. Changing them tells this state from the same one with no debt.
    block[0] = int(block[0]) & 2**31 | zlib.crc32(str(words).encode()) >> 1
    generator.set_state(state)
    _debts[hash(generator.get_state().numpy().tobytes())] = words


def _fields_of(state: Tensor) -> np.void:
    return state.numpy()[: _STATE.itemsize].view(_STATE)[0]


def _advanced(block: NDArray[np.uint32], blocks: int) -> NDArray[np.uint32]:
    """The twister's words, that many blocks later."""
    twister = np.random.MT19937(0)
    twister.state = {"bit_generator": "MT19937", "state": {"key": block, "pos": _BLOCK}}

    def after(words: int) -> NDArray[np.uint32]:
        twister.random_raw(words, output=False)
        return twister.state["state"]["key"]

    if blocks * _BLOCK < _FEWEST_JUMPED_WORDS:
        return after(blocks * _BLOCK)
    # The words obey a linear recurrence, so word n is the exclusive or of the early words that t**n's terms name.
    early = np.concatenate([after(_BLOCK) for _ in range(_DEGREE // _BLOCK + 2)])
    result = np.zeros_like(block)
    for term in _terms_of(_power_of_t((blocks - 1) * _BLOCK)):
        result ^= early[term : term + _BLOCK]
    return result


def _power_of_t(exponent: int) -> int:
    """Modulo the recurrence's polynomial. An integer's bits are the coefficients."""
    power = 1
    for bit in f"{exponent:b}":
        power = int(f"{power:b}", 4) << int(bit)  # squaring spreads the bits
        while excess := power >> _DEGREE:
            for term in _recurrence():
                power ^= excess << term
    return power


@cache
def _recurrence() -> list[int]:
    """The terms of the twister's characteristic polynomial."""
    polynomial = 1
    for bit in range(32):
        shortfall = int(bit < 31)  # the oldest word gives only its top bit
        polynomial = polynomial << _BLOCK - shortfall ^ polynomial << _MIDDLE - shortfall ^ _TWIST >> bit & 1
    return _terms_of(polynomial)


def _terms_of(polynomial: int) -> list[int]:
    return [degree for degree, bit in enumerate(reversed(f"{polynomial:b}")) if bit == "1"]
