"""The bytes of scratch that NVIDIA's CUB library asks for, with the tile sizes that it takes on an A100."""

from dashlab.engine.virtual.kernels.buffers import card, div_up, round_up

_DIGITS = 256  # in one pass of a radix sort
_PADDING_TILES = 32


def sort_bytes(count: int, key_bytes: int, value_bytes: int = 0, bits: int | None = None) -> int:
    """A radix sort of the lowest `bits` of each key."""
    if count <= 256 * (19 * 4 // max(4, key_bytes, value_bytes)):  # one block sorts them all
        return 1
    passes = div_up(8 * key_bytes if bits is None else bits, 8)
    spare = [count * key_bytes, count * value_bytes] if passes > 1 else []
    if key_bytes < 4:
        return _together(8 * (_blocks() * 128 + 5632), *spare)
    tile = 3840 if key_bytes == 8 else 3072 if value_bytes == 8 else 6528
    return _together(passes * _DIGITS * 8, div_up(count, tile) * _DIGITS * 4, *spare, passes * 4)


def segmented_sort_bytes(count: int, key_bytes: int, value_bytes: int) -> int:
    return _together(count * key_bytes, count * value_bytes)


def scan_bytes(count: int, item_bytes: int) -> int:
    return _tile_states(count, 896, 16) if item_bytes > 4 else _tile_states(count, 1920, 8)


def select_bytes(count: int) -> int:
    return _tile_states(count, 2304, 8)


def by_key_bytes(count: int) -> int:
    """A scan or a selection within runs of equal keys."""
    return _tile_states(count, 1280, 16)


def sum_bytes(count: int) -> int:
    return 1 if count <= 4096 else _together(4 * _blocks())


def _blocks() -> int:
    return 10 * card().multiprocessors


def _tile_states(count: int, tile: int, state_bytes: int) -> int:
    return _together((div_up(count, tile) + _PADDING_TILES) * state_bytes) + 256


def _together(*sizes: int) -> int:
    """Each part is aligned, with room to align the whole."""
    return sum(round_up(size, 256) for size in sizes) + 255
