"""Reads a PYTORCH_CUDA_ALLOC_CONF string as torch does, and refuses what torch refuses."""

import difflib
import re
from dataclasses import dataclass
from typing import Any

from dashlab.records.errors import InputError
from dashlab.records.sizes import MIB

TORCH_VERSIONS = ("2.11", "2.12", "2.13", "2.14")
BANDS = 16  # band i holds the sizes from 2^i to 2^(i+1) MiB; the first and last are open-ended
NO_LIMIT = 2**64 - 1

_FLAGS = (
    "expandable_segments",
    "throw_on_cudamalloc_oom",
    "graph_capture_record_stream_reuse",
    "release_lock_on_cudamalloc",
    "release_lock_on_hipmalloc",
    "pinned_use_cuda_host_register",
    "pinned_use_hip_host_register",
    "pinned_use_background_threads",
    "pinned_free_catch_all",
)
_COUNTS = (
    "max_split_size_mb",
    "max_non_split_rounding_mb",
    "large_segment_size_mb",
    "pinned_num_register_threads",
    "pinned_reserve_segment_size_mb",
    "pinned_max_round_threshold_mb",
    "pinned_max_cached_size_mb",
)
_FRACTIONS = ("garbage_collection_threshold", "per_process_memory_fraction")
_KEYS = (*_FLAGS, *_COUNTS, *_FRACTIONS, "roundup_power2_divisions", "backend")
_ADDED_IN = {
    "throw_on_cudamalloc_oom": "2.12",
    "pinned_free_catch_all": "2.12",
    "pinned_max_round_threshold_mb": "2.13",
    "pinned_max_cached_size_mb": "2.13",
}
_ENTRY = re.compile(r"([^:,\[\]]+):(\[[^\[\]]*\]|[^:,\[\]]+)(?:,|$)")


@dataclass(frozen=True)
class AllocatorSettings:
    """The settings that decide placement."""

    max_split_bytes: int = NO_LIMIT
    max_non_split_rounding_bytes: int = 20 * MIB
    large_segment_bytes: int = 20 * MIB
    roundup_divisions: tuple[int, ...] = (0,) * BANDS
    garbage_collection_threshold: float = 0
    memory_fraction: float = 1
    expandable_segments: bool = False
    backend: str = "native"

    def round_request(self, size: int) -> int:
        step = 512
        divisions = self.roundup_divisions[min(BANDS - 1, (size >> 21).bit_length())]
        if divisions > 1 and size > 512 * divisions:
            step = (1 << size.bit_length() - 1) // divisions
        return -(-size // step) * step


def parse_torch_version(text: str) -> str:
    """`2.13.0+cpu` gives `2.13`. Releases before 2.11 place blocks as 2.11 does."""
    match = re.match(r"(\d{1,3})\.(\d{1,3})\b", text.strip())
    if not match or (int(match[1]), int(match[2])) > (2, 14):
        raise InputError(f"There is no allocator model for torch {text!r}. Choose from {', '.join(TORCH_VERSIONS)}.")
    return f"2.{max(11, int(match[2]))}" if match[1] == "2" else TORCH_VERSIONS[0]


def split_alloc_conf(text: str) -> list[tuple[str, str]]:
    text = "".join(text.split())
    entries, position = [], 0
    while position < len(text):
        if not (match := _ENTRY.match(text, position)):
            raise InputError(
                f"Cannot read the allocator settings at {text[position:][:60]!r}. Write key:value,key:value."
            )
        entries.append((match[1], match[2]))
        position = match.end()
    return entries


def parse_alloc_conf(text: str, torch_version: str = TORCH_VERSIONS[-1]) -> AllocatorSettings:
    entries = split_alloc_conf(text)
    # Other limits depend on this one, wherever in the string it stands.
    segment_mb = _count("large_segment_size_mb", dict(entries).get("large_segment_size_mb", "20"))
    values = {key: _read_entry(key, value, segment_mb, torch_version) for key, value in entries}
    return AllocatorSettings(
        max_split_bytes=min(NO_LIMIT, values.get("max_split_size_mb", NO_LIMIT) * MIB),
        max_non_split_rounding_bytes=values.get("max_non_split_rounding_mb", segment_mb) * MIB,
        large_segment_bytes=segment_mb * MIB,
        roundup_divisions=values.get("roundup_power2_divisions", (0,) * BANDS),
        garbage_collection_threshold=values.get("garbage_collection_threshold", 0),
        memory_fraction=values.get("per_process_memory_fraction", 1),
        expandable_segments=values.get("expandable_segments", False),
        backend=values.get("backend", "native"),
    )


def _read_entry(key: str, text: str, segment_mb: int, torch_version: str) -> Any:
    _check_key(key, torch_version)
    if key in _FLAGS:
        _require(text in ("True", "False"), f"{key} must be exactly True or False")
        return text == "True"
    if key == "roundup_power2_divisions":
        return _divisions(text)
    if key == "backend":
        _require(text in ("native", "cudaMallocAsync"), "backend must be native or cudaMallocAsync")
        return text
    value = _fraction(key, text) if key in _FRACTIONS else _count(key, text)
    valid, rule = {
        "large_segment_size_mb": (10 < value < 2**30, "above 10"),
        "max_split_size_mb": (value >= segment_mb, f"at least {segment_mb}"),
        "max_non_split_rounding_mb": (value >= segment_mb, f"at least {segment_mb}"),
        "garbage_collection_threshold": (0 < value < 1, "above 0 and below 1"),
        "per_process_memory_fraction": (0 <= value <= 1, "from 0 to 1"),
        "pinned_num_register_threads": (value in (1, 2, 4, 8, 16, 32, 64, 128), "a power of two up to 128"),
        "pinned_reserve_segment_size_mb": (value > 0, "above 0"),
    }.get(key, (True, ""))
    _require(valid, f"{key} must be {rule}")
    return value


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise InputError(f"torch refuses these allocator settings: {rule}.")


def _check_key(key: str, torch_version: str) -> None:
    if key not in _KEYS:
        hint = "".join(f" (did you mean {near}?)" for near in difflib.get_close_matches(key[:60].lower(), _KEYS, n=1))
        _require(False, f"there is no key {key[:60]!r}{hint}")
    added_in = _ADDED_IN.get(key, TORCH_VERSIONS[0])
    _require(torch_version >= added_in, f"{key} needs torch {added_in}")


# torch reads numbers with C++'s stoull and stod, which ignore whatever follows the number; stoull wraps negatives.
def _count(key: str, value: str) -> int:
    match = re.match(r"[+-]?\d{1,21}", value, re.ASCII)
    number = int(match[0]) if match else NO_LIMIT + 1
    _require(abs(number) <= NO_LIMIT, f"{key} must be a whole number")
    return number % 2**64


def _fraction(key: str, value: str) -> float:
    match = re.match(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", value, re.ASCII)
    _require(match, f"{key} must be a number")
    return float(match[0]) if match else 0


def _divisions(value: str) -> tuple[int, ...]:
    key = "roundup_power2_divisions"
    if not value.startswith("["):
        _require(_count(key, value).bit_count() == 1, f"{key} must be a power of two")
        return (_count(key, value),) * BANDS
    bands, last = [0] * BANDS, 0
    for position, (size_mb, text) in enumerate(split_alloc_conf(value[1:-1])):
        divisions = _count(key, text)
        _require(divisions.bit_count() <= 1, f"each number of divisions in {key} must be a power of two, or 0")
        if size_mb == ">":
            bands[last + 1 :] = [divisions] * (BANDS - last - 1)
            continue
        _require(_count(key, size_mb).bit_count() == 1, f"each size in {key} must be a power of two")
        last = min(BANDS - 1, _count(key, size_mb).bit_length() - 1)
        # The first entry also fills the bands below it. Bands between entries stay off.
        first = last if position else 0
        bands[first : last + 1] = [divisions] * (last + 1 - first)
    return tuple(bands)
