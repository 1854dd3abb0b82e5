"""What a quantized checkpoint stores for a matrix, read from the `quantization_config` of its config."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any

import torch

_WHOLE = 2**62  # a block that spans its dimension
_ENCODERS = re.compile(r"vis(ion|ual)|audio|projector|merger")
_IN_A_BLOCK = re.compile(r"\.\d+\.")
_MOVED_PREFIXES = re.compile(r"(?<![^.])(model|language_model)\.")  # transformers has reordered these over time


class UnknownFormatError(Exception):
    """The config names a method or a variant whose layout is not known here."""


@dataclass(frozen=True)
class Packing:
    """Values of a few bits, with a scale for each block of them."""

    bits: int
    block: tuple[int, int]  # in outputs and inputs
    scale_dtype: torch.dtype = torch.float16
    has_zero_points: bool = False  # of `bits` each, one for each scale
    has_group_indices: bool = False  # an int32 for each input

    def stored(self, outputs: int, inputs: int, matrices: int = 1) -> dict[str, tuple[int, torch.dtype]]:
        """The number of elements and the type of each tensor."""
        blocks = matrices * ceil(outputs / self.block[0]) * ceil(inputs / self.block[1])
        tensors = {"packed": (ceil(matrices * outputs * inputs * self.bits / 8), torch.uint8)}
        tensors["scales"] = blocks, self.scale_dtype
        if self.has_zero_points:
            tensors["zero_points"] = ceil(blocks * self.bits / 8), torch.uint8
        if self.has_group_indices:
            tensors["group_indices"] = matrices * inputs, torch.int32
        return tensors


@dataclass(frozen=True)
class PackedFormat:
    name: str  # for titles
    packing_of: Callable[[str], Packing | None] = field(repr=False)  # by the name of a layer or of experts' weights
    is_fp8: bool = False
    packs_head: bool = False


def packed_format(stated: dict[str, Any]) -> PackedFormat:
    try:
        return _READERS[stated["quant_method"].lower()](stated)
    except (KeyError, TypeError, ValueError, AttributeError, re.error):
        raise UnknownFormatError from None


def matcher(patterns: list[str] | None) -> Callable[[str], bool]:
    """Whether a layer is among those that a config lists, by parts of names, with `*`, or as `re:` and a regex."""
    if isinstance(patterns, str):
        raise TypeError
    regexes = [re.compile(pattern[3:]) for pattern in patterns or () if pattern.startswith("re:")]
    plain = [re.escape(_MOVED_PREFIXES.sub("", one)) for one in patterns or () if not one.startswith("re:")]
    parts = re.compile(rf"(^|\.)({'|'.join(plain) or '(?!)'})($|\.)".replace(r"\*", ".*"))

    def matches(name: str) -> bool:
        short = _MOVED_PREFIXES.sub("", name)
        return bool(parts.search(short)) or any(regex.match(one) for regex in regexes for one in (name, short))

    return matches


def _whole_number(value: Any, most: int = _WHOLE) -> int:
    if type(value) is not int or not 1 <= value <= most:
        raise ValueError
    return value


def _groups(size: Any) -> tuple[int, int]:
    """A size of -1 stands for a whole row."""
    return 1, _WHOLE if size == -1 else _whole_number(size)


def _is_in_decoder(name: str) -> bool:
    """AWQ and GPTQ calibrate on text, block by block."""
    return bool(_IN_A_BLOCK.search(name)) and not _ENCODERS.search(name)


def _awq(stated: dict[str, Any]) -> PackedFormat:
    bits = _whole_number(stated.get("bits", stated.get("w_bit", 4)), most=8)
    packing = Packing(bits, _groups(stated.get("group_size", stated.get("q_group_size", 128))), has_zero_points=True)
    is_skipped = matcher(stated.get("modules_to_not_convert"))
    return PackedFormat(
        f"{bits}-bit AWQ", lambda name: packing if _is_in_decoder(name) and not is_skipped(name) else None
    )


def _gptq(stated: dict[str, Any]) -> PackedFormat:
    def read(settings: dict[str, Any]) -> Packing:
        bits, block = _whole_number(settings["bits"], most=8), _groups(settings.get("group_size", 128))
        return Packing(bits, block, has_zero_points=True, has_group_indices=True)

    usual, packs_head = read(stated), bool(stated.get("lm_head"))
    listed = [name for names in stated.get("modules_in_block_to_quantize") or () for name in names]
    is_listed, is_skipped = matcher(listed), matcher(stated.get("modules_to_not_convert"))
    # A pattern that begins with "-:" leaves its layers out, and any other gives them settings of their own.
    exceptions = [
        (re.compile(re.sub(r"^[+-]:", "", pattern)), None if pattern.startswith("-:") else read(stated | settings))
        for pattern, settings in (stated.get("dynamic") or {}).items()
    ]

    def packing_of(name: str) -> Packing | None:
        is_chosen = _is_in_decoder(name) and (is_listed(name) or not listed) and not is_skipped(name)
        if not (is_chosen or (packs_head and name.endswith("lm_head"))):
            return None
        return next((packing for pattern, packing in exceptions if pattern.match(name)), usual)

    return PackedFormat(f"{usual.bits}-bit GPTQ", packing_of, packs_head=packs_head)


def _fp8(stated: dict[str, Any]) -> PackedFormat:
    by_row = stated["quant_method"] == "fbgemm_fp8"
    outputs, inputs = map(_whole_number, stated.get("weight_block_size") or (1 if by_row else _WHOLE, _WHOLE))
    packing = Packing(8, (outputs, inputs), torch.float32)
    is_skipped = matcher(stated.get("modules_to_not_convert") or stated.get("ignored_layers"))
    return PackedFormat("FP8", lambda name: None if is_skipped(name) else packing, is_fp8=True)


def _mxfp4(stated: dict[str, Any]) -> PackedFormat:
    packing, is_skipped = Packing(4, (1, 32), torch.uint8), matcher(stated.get("modules_to_not_convert"))
    return PackedFormat("MXFP4", lambda name: packing if ".experts." in name and not is_skipped(name) else None)


def _compressed_tensors(stated: dict[str, Any]) -> PackedFormat:
    if (stated.get("sparsity_config") or {}).get("format", "dense") != "dense" or stated.get("kv_cache_scheme"):
        raise ValueError
    groups = list(stated["config_groups"].values())
    # A group that names layers comes before one that takes every linear layer.
    rules = [
        (matcher(["*"] if "Linear" in group["targets"] else group["targets"]), _compressed(group, stated.get("format")))
        for group in sorted(groups, key=lambda group: "Linear" in group["targets"])
    ]
    is_skipped = matcher(stated.get("ignore"))

    def packing_of(name: str) -> Packing | None:
        return None if is_skipped(name) else next((packing for matches, packing in rules if matches(name)), None)

    bits = " and ".join(str(bits) for bits in sorted({packing.bits for _, packing in rules}))
    is_fp8 = any((group["weights"].get("type"), group["weights"]["num_bits"]) == ("float", 8) for group in groups)
    return PackedFormat(f"{bits}-bit compressed-tensors", packing_of, is_fp8, packs_head=True)


def _compressed(group: dict[str, Any], usual_format: str | None) -> Packing:
    weights, layout = group["weights"], group.get("format") or usual_format
    if any(re.fullmatch(r"[A-Z]\w+", target) and target != "Linear" for target in group["targets"]):
        raise ValueError  # another class of module, such as Embedding
    strategy = weights.get("strategy") or ("group" if weights.get("group_size") else "tensor")
    if strategy == "block":
        outputs, inputs = map(_whole_number, weights["block_structure"])
    elif strategy in ("group", "tensor_group"):
        outputs, inputs = _groups(weights["group_size"])
    else:
        outputs, inputs = {"tensor": _WHOLE, "channel": 1}[strategy], _WHOLE
    packing = Packing(
        _whole_number(weights["num_bits"], most=8),
        (outputs, inputs),
        has_zero_points=not weights.get("symmetric", True),
        has_group_indices=weights.get("actorder") in ("group", True),
    )
    if layout == "pack-quantized":
        return packing
    if layout in ("nvfp4-pack-quantized", "mxfp4-pack-quantized"):
        return replace(packing, scale_dtype=torch.uint8)
    if layout in ("float-quantized", "int-quantized", "naive-quantized"):
        return replace(packing, bits=8)  # a byte for each value, however few bits it uses
    raise ValueError


_READERS = {
    "awq": _awq,
    "gptq": _gptq,
    "fp8": _fp8,
    "fbgemm_fp8": _fp8,
    "mxfp4": _mxfp4,
    "compressed-tensors": _compressed_tensors,
}
