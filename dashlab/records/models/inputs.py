"""Descriptions of inputs, such as `batch,3,height,width`, `ids=batch,seq:int64` or `sample[image]=batch,3,32,32`."""

import keyword
import re
from dataclasses import dataclass
from itertools import permutations

from dashlab.records.errors import InputError
from dashlab.records.models.formulas import evaluate, names_in

DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool")
_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32"}
NONE, EMPTY_DICT = "None", "{}"  # inputs that are no tensor; each stands in the place of a type
_STEP = r"\.\w+|\[[^\]]+\]"
_DESCRIPTION = re.compile(rf"(?:([^\W\d]\w*(?:{_STEP})*)\s*=)?\s*([^:=]*?)\s*(?::\s*(?:torch\.)?(\w+))?")
_USUAL_SIZES = {"batch|b|n|bs": 4, "height|width|h|w|.*size|res.*": 224, "seq.*|.*len.*|tokens|t|l|s": 128}


@dataclass(frozen=True)
class TensorSpec:
    dims: tuple[str, ...]  # formulas
    dtype: str = "float32"
    name: str = ""  # of the argument
    path: tuple[str, ...] = ()  # to a place inside the argument, in steps such as "[image]", "[0]" and ".x"

    @property
    def label(self) -> str:
        """The innermost name, which says most about what it holds."""
        return next((key for key in map(key_of, self.path[::-1]) if not key.isdecimal()), self.name)

    def __str__(self) -> str:
        text = ",".join(self.dims)
        if self.dtype in (NONE, EMPTY_DICT):
            text = self.dtype
        elif self.dtype != "float32" or not text:
            text += f":{self.dtype}"
        return f"{self.name}{''.join(self.path)}={text}" if self.name else text


def key_of(step: str) -> str:
    return step[1:-1].strip("'\"") if step.startswith("[") else step[1:]


def parse_inputs(texts: list[str]) -> list[TensorSpec]:
    """Each text describes one tensor, or several with semicolons between them."""
    specs = [_parse(part.strip()) for text in texts for part in re.split(r"[;\n]", text) if part.strip()]
    places = [(spec.name, *map(key_of, spec.path)) for spec in specs if spec.name]
    for one, other in permutations(places, 2):
        if one == other[: len(one)]:
            raise InputError(f"The input {one[-1]} is described twice.")
    return specs


def _parse(text: str) -> TensorSpec:
    help_text = "Write sizes and names, as in batch,3,height,width, and a type other than float32 as batch,seq:int64."
    if not (match := _DESCRIPTION.fullmatch(text[:500])):
        raise InputError(f"Cannot read {text[:60]!r} as an input. {help_text}")
    name, path = re.split(r"[.\[]", match[1] or "")[0], tuple(re.findall(_STEP, match[1] or ""))
    if match[2] in (NONE, EMPTY_DICT) and not match[3]:
        return TensorSpec((), match[2], name, path)
    dtype = (match[3] or "float32").lower()
    if (dtype := _ALIASES.get(dtype, dtype)) not in DTYPES:
        raise InputError(f"{match[3]!r} is not a type of tensor. Choose from {', '.join(DTYPES)}.")
    sizes = match[2][1:-1] if re.fullmatch(r"\[.*\]|\([^()]*\)", match[2]) else match[2]
    dims = tuple(dim.strip() for dim in sizes.removesuffix(",").split(",")) if sizes else ()
    for dim in dims:
        try:
            usable = (
                not any(map(keyword.iskeyword, names_in(dim))) and evaluate(dim, dict.fromkeys(names_in(dim), 64)) >= 0
            )
        except InputError:
            usable = False
        if not usable:
            raise InputError(f"Cannot read {dim[:60]!r} as a size in the input {text[:60]!r}. {help_text}")
    return TensorSpec(dims, dtype, name, path)


def dimensions_of(specs: list[TensorSpec]) -> dict[str, int | None]:
    return {**usual_sizes(specs)}


def usual_sizes(specs: list[TensorSpec]) -> dict[str, int]:
    """The names, each with a size that is usual for a dimension so named."""
    names = [name for spec in specs for dim in spec.dims for name in names_in(dim)]
    return {name: _usual_size(name.lower()) for name in names}


def _usual_size(name: str) -> int:
    return (
        4 if "batch" in name else next((size for names, size in _USUAL_SIZES.items() if re.fullmatch(names, name)), 64)
    )


def usual_name(axis: int, rank: int, taken: set[str]) -> str:
    """For a dynamic dimension that its file leaves unnamed."""
    later = {4: ("channels", "height", "width"), 5: ("channels", "depth", "height", "width")}.get(
        rank, ("seq", "length")
    )
    name = ("batch", *later)[axis] if axis <= len(later) else "size"
    return next(
        new for number in range(1, len(taken) + 2) if (new := f"{name}{number if number > 1 else ''}") not in taken
    )
