"""The guesses that are worth trying after one has gone wrong."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from torch import nn

from dashlab.engine.models.calls import Fields, Forward
from dashlab.engine.models.guessing.attempt import Trouble
from dashlab.engine.models.guessing.likely import Likely
from dashlab.records.models.inputs import EMPTY_DICT, TensorSpec, key_of, usual_sizes
from dashlab.records.trace import Shape

_COMMON_SIZES = (32, 28, 64, 256, 128, 96, 384, 512, 16, 8, 48, 84, 112, 299, 227, 448, 1024)
_HELD_SIZE = re.compile(r"(im\w*|block|input|window)_size|_len")
_DICT_METHODS = (".get", ".items", ".keys", ".values", ".pop")
_MOST_ELEMENTS = 2**24  # of one sample


@dataclass(frozen=True)
class InputGuess:
    specs: tuple[TensorSpec, ...]
    sizes: tuple[tuple[str, int], ...] = ()  # those that are not the usual ones

    @property
    def shape(self) -> Shape:
        sizes = dict(self.sizes)
        return {name: sizes.get(name, usual) for name, usual in usual_sizes(list(self.specs)).items()}

    def with_spec(self, index: int, *specs: TensorSpec) -> "InputGuess":
        return replace(self, specs=(*self.specs[:index], *specs, *self.specs[index + 1 :]))

    def with_sizes(self, sizes: Shape) -> "InputGuess":
        return replace(self, sizes=tuple(sorted((dict(self.sizes) | sizes).items())))


class Mender:
    def __init__(self, module: nn.Module, forward: Forward) -> None:
        self._forward, self.likely = forward, Likely(module, forward)
        held = (size for layer in module.modules() for name, size in vars(layer).items() if _HELD_SIZE.search(name))
        self._held_sizes = [size for size in held if type(size) is int]

    def first_guess(self) -> InputGuess:
        forward = self._forward
        return self._with_inputs(InputGuess(()), [_place(name) for name in forward.required or forward.positional[:1]])

    def _with_inputs(self, guess: InputGuess, places: list[TensorSpec]) -> InputGuess:
        specs = [spec for spec in guess.specs if not any(_holds(spec, place) for place in places)]
        for place in places:
            if not any((spec.name, spec.path) == (place.name, place.path) for spec in specs):
                specs.append(self.likely.tensors_for(place, specs)[0])
        return replace(guess, specs=tuple(specs))

    def with_more_entries(self, guess: InputGuess, trouble: Trouble) -> Iterator[InputGuess]:
        """For a module that wants a dict or a list where it got a tensor, or looks for an input that it did not get."""
        error, message = trouble.error, _message(trouble)
        unpacked = re.search(r"values to unpack \(expected (\d)", message)
        if trouble.entry:
            index, step = trouble.entry
            spec = guess.specs[index]
            if step in _DICT_METHODS:
                yield guess.with_spec(index, replace(spec, dims=(), dtype=EMPTY_DICT))
            elif step[0] == "[" and key_of(step).isdecimal():
                count = int(unpacked[1]) if unpacked else int(key_of(step)) + 1
                yield self._with_inputs(guess, [_inside(spec, f"[{n}]") for n in range(min(count, 9))])
            else:
                yield self._with_inputs(guess, [_inside(spec, step)])
        if "must be a mapping" in message and guess.specs:
            yield guess.with_spec(0, replace(guess.specs[0], dims=(), dtype=EMPTY_DICT))

        steps = []
        if isinstance(error, KeyError) and error.args and isinstance(error.args[0], str):
            steps = [f"[{error.args[0]}]"]
        elif isinstance(error, AttributeError) and isinstance(error.obj, Fields | dict):
            steps = [f".{error.name}"]
        elif re.search(r"missing \d+ required", message):
            steps = [f"[{name}]" for name in re.findall(r"'(\w+)'", message)]
        for holder, keys in _containers(guess).items():
            if keys and all(key.isdecimal() for key in keys):
                if unpacked or isinstance(error, IndexError):
                    yield self._with_inputs(guess, [_inside(holder, f"[{len(keys)}]")])
            elif steps:
                yield self._with_inputs(guess, [_inside(holder, step) for step in steps])
        if steps and self._forward.takes_any_keyword:
            yield self._with_inputs(guess, [_place(key_of(step)) for step in steps])
        if "NoneType" in message:
            yield from (self._with_inputs(guess, [_place(name)]) for name in self._forward.names)

    def with_other_tensors(self, guess: InputGuess, trouble: Trouble, hints: list[int]) -> Iterator[InputGuess]:
        suspects = trouble.suspects or list(range(len(guess.specs)))
        if trouble.mistakes_batch:
            yield _with_batch_and_length_swapped(guess)
        for index in suspects if trouble.sizes else ():
            yield from _flattening_to_fit(guess, index, trouble)
        for index in suspects[::-1]:
            spec, takes = guess.specs[index], trouble.layer_takes
            if not trouble.sizes or len(suspects) == 1:
                liked = self.likely.tensors_for(spec, list(guess.specs[:index]))
                fitting = [replace(each, name=spec.name, path=spec.path) for each in takes]
                fitting.sort(key=lambda each: liked.index(each) if each in liked else len(liked))
                yield from (guess.with_spec(index, each) for each in fitting)
        yield from _with_other_fixed_sizes(guess, suspects, trouble)
        if not isinstance(trouble.error, TypeError):
            yield from self.with_other_sizes(guess, trouble, {}, hints)
        for index in dict.fromkeys([*suspects[::-1], *range(len(guess.specs))]):
            others = [*guess.specs[:index], *guess.specs[index + 1 :]]
            yield from (guess.with_spec(index, spec) for spec in self.likely.tensors_for(guess.specs[index], others))

    def with_other_sizes(
        self, guess: InputGuess, trouble: Trouble, fixed: Shape, hints: list[int]
    ) -> Iterator[InputGuess]:
        """Those that the module holds, as in `self.image_size`, those that the error names, and common ones."""
        named = [] if trouble.sizes else sorted((size for size in _numbers(trouble) if size > 4), reverse=True)
        for names in free_dimensions(guess, fixed):
            near = _scaled_size(guess, trouble, names)
            common = [size for size in _COMMON_SIZES if not near or near / 2 <= size <= near * 3]
            for size in [*self._held_sizes, *named, *common, *hints]:
                if 0 < size ** len(names) <= _MOST_ELEMENTS:
                    yield guess.with_sizes(dict.fromkeys(names, size))


def with_scaled_sizes(guess: InputGuess, trouble: Trouble, fixed: Shape) -> Iterator[InputGuess]:
    """A linear layer after convolutions takes one size of image, which a few such steps come near to."""
    for names in free_dimensions(guess, fixed):
        if (size := _scaled_size(guess, trouble, names)) and size ** len(names) <= _MOST_ELEMENTS:
            yield guess.with_sizes(dict.fromkeys(names, size))


def _scaled_size(guess: InputGuess, trouble: Trouble, names: tuple[str, ...]) -> int:
    """At which a layer would get what it takes, if that were in proportion to these dimensions. 0 if unknown."""
    if not trouble.sizes:
        return 0
    (got, takes), size = trouble.sizes, guess.shape[names[0]]
    scaled = round(size * (takes / max(got, 1)) ** (1 / len(names)))
    return max(1, min(size - 1, scaled)) if takes < got else max(size + 1, scaled)


def _place(name: str) -> TensorSpec:
    return TensorSpec((), name=name)


def _inside(holder: TensorSpec, step: str) -> TensorSpec:
    return TensorSpec((), name=holder.name, path=(*holder.path, step))


def _holds(spec: TensorSpec, place: TensorSpec) -> bool:
    return bool(place.path) and (spec.name, spec.path) == (place.name, place.path[:-1])


def _containers(guess: InputGuess) -> dict[TensorSpec, set[str]]:
    """The guess's dicts and lists, with their keys."""
    found: dict[TensorSpec, set[str]] = {}
    for spec in guess.specs:
        for depth, step in enumerate(spec.path):
            found.setdefault(TensorSpec((), name=spec.name, path=spec.path[:depth]), set()).add(key_of(step))
        if spec.dtype == EMPTY_DICT:
            found[TensorSpec((), name=spec.name, path=spec.path)] = set()
    return found


def free_dimensions(guess: InputGuess, fixed: Shape) -> list[tuple[str, ...]]:
    """Those of each input, which change together, and then all of them. The batch is not one."""
    groups = [
        tuple(name for name, size in usual_sizes(specs).items() if size > 4 and name not in fixed)
        for specs in [*([spec] for spec in guess.specs), list(guess.specs)]
    ]
    return [names for names in dict.fromkeys(groups) if names]


def _with_batch_and_length_swapped(guess: InputGuess) -> InputGuess:
    def swapped(spec: TensorSpec) -> TensorSpec:
        if set(spec.dims[:2]) != {"batch", "seq"} or "mask" in spec.label:
            return spec
        return replace(spec, dims=(spec.dims[1], spec.dims[0], *spec.dims[2:]))

    return replace(guess, specs=tuple(map(swapped, guess.specs)))


def _flattening_to_fit(guess: InputGuess, index: int, trouble: Trouble) -> Iterator[InputGuess]:
    """Square images whose pixels, with whatever is joined to them, are as many as a linear layer takes."""
    spec, (got, takes) = guess.specs[index], trouble.sizes or (0, 0)
    if spec.dims[2:] == ("height", "width") and spec.dims[1].isdecimal():
        pixels = int(spec.dims[1]) * guess.shape["height"] * guess.shape["width"] + takes - got
        for channels in (3, 1) if 0 < pixels <= takes else ():
            if channels * (side := math.isqrt(pixels // channels)) ** 2 == pixels:
                image = replace(spec, dims=("batch", str(channels), "height", "width"))
                yield guess.with_spec(index, image).with_sizes({"height": side, "width": side})


def _with_other_fixed_sizes(guess: InputGuess, suspects: list[int], trouble: Trouble) -> Iterator[InputGuess]:
    """An input may be only a part of what a layer gets, as when it is joined to an embedding."""
    numbers = _numbers(trouble)[:6]
    places = [(i, axis) for i in suspects for axis, dim in enumerate(guess.specs[i].dims) if dim.isdecimal()]

    def size_at(place: tuple[int, int]) -> int:
        return int(guess.specs[place[0]].dims[place[1]])

    changes: list[dict[tuple[int, int], float]]
    if trouble.sizes:
        got, takes = trouble.sizes
        changes = [{place: size_at(place) + takes - got} for place in places[::-1]]
        changes += [{place: size_at(place) * takes / got for place in some} for some in [places, *zip(places)] if got]
        if len(places) == 2:  # only their sum matters
            total = sum(map(size_at, places)) + takes - got
            changes.append({places[0]: total - total // 2, places[1]: total // 2})
    else:
        batch = guess.shape.get("batch", 1)  # a view's error counts the elements of the whole batch
        named = [place for place in places if size_at(place) in numbers or batch * size_at(place) in numbers]
        changes = [{place: size} for place in named for size in numbers]
    for change in changes:
        if all(1 <= size <= _MOST_ELEMENTS and size == int(size) for size in change.values()):
            changed = guess
            for (index, axis), size in change.items():
                dims = changed.specs[index].dims
                resized = replace(changed.specs[index], dims=(*dims[:axis], str(int(size)), *dims[axis + 1 :]))
                changed = changed.with_spec(index, resized)
            yield changed


def _message(trouble: Trouble) -> str:
    """Only its last line, since TorchScript puts a traceback first."""
    return str(trouble.error or "").strip().rpartition("\n")[2]


def _numbers(trouble: Trouble) -> list[int]:
    return list(dict.fromkeys(map(int, re.findall(r"\d{1,9}", _message(trouble)))))
