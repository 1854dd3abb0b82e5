"""A built-in experiment as the parameters of a link, and back."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from dashlab.allocators.replay import check_choice
from dashlab.allocators.settings import TORCH_VERSIONS
from dashlab.records.cards import card_in, parse_capacity
from dashlab.records.errors import InputError
from dashlab.records.models.info import ModelInfo, ModelOption
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run_options import parse_as
from dashlab.records.shapes import Range, ShapeStream, parse_dimension
from dashlab.records.specs import RUN_OPTIONS, Record, Replay, RunSpec, source_of
from dashlab.ui.links.example import SCRIPT_PARAMETERS, example_to_query
from dashlab.ui.sidebar.allocator import LEAST_FRACTION, capacity_text
from dashlab.ui.sidebar.shapes import LARGEST_SEED
from dashlab.workloads import BUILT_IN, SUGGESTED_SHAPES

LONGEST_VALUE = 2000  # characters
LARGEST_SIZE = 2**20
LARGEST_OPTION = 2**14
OWN_VIEW = "own"  # stands alone, for what a link cannot hold
_SHAPE, _OPTION = "shape.", "option."
_STREAM = ("order", "steps", "seed")
_RUN = {option.name: option for option in RUN_OPTIONS}
_CHOICE = ("allocator", "alloc_conf", "capacity", "torch_version", "memory_fraction", "empty_cache_every")


def names_the_experiment(name: str) -> bool:
    names = ("model", OWN_VIEW, *_STREAM, *_RUN, *_CHOICE, *SCRIPT_PARAMETERS)
    return name in names or name.startswith((_SHAPE, _OPTION))


def usual_run(model: str) -> Record:
    return Record(model, ShapeStream(SUGGESTED_SHAPES[model], order="rising"))


def to_query(spec: RunSpec | None) -> dict[str, str]:
    """Empty for what a link cannot hold: the user's own files, and shapes from a log or a padding policy."""
    run = spec and source_of(spec)
    if not isinstance(run, Record):
        return example_to_query(spec)
    if run.model not in BUILT_IN or run.stream.logged or run.stream.lengths:
        return {}
    usual, stream = usual_run(run.model), run.stream
    if stream.steps == len(replace(run, stream=replace(stream, steps=None)).with_usual_steps().stream.shapes()):
        stream = replace(stream, steps=None)
    query = {"model": run.model} | _changed(stream, usual.stream, _STREAM) | _changed(run, usual, _RUN)
    if stream.dimensions != usual.stream.dimensions:
        query |= {_SHAPE + name: text for name, text in stream.dimensions.items()}
    query |= {_OPTION + name: text for name, text in run.options.items()}
    if isinstance(spec, Replay):
        query |= _changed(spec.choice, AllocatorChoice(), [name for name in _CHOICE if name != "capacity"])
        if spec.choice.capacity_bytes != parse_capacity(run.target):
            query["capacity"] = capacity_text(spec.choice.capacity_bytes, run)
    return query


def _changed(value: object, usual: object, names: Iterable[str]) -> dict[str, str]:
    found = {name: getattr(value, name) for name in names if getattr(value, name) != getattr(usual, name)}
    return {name: str(each).lower() if isinstance(each, bool) else str(each) for name, each in found.items()}


def from_query(model: str, query: Mapping[str, str], info: ModelInfo) -> tuple[Record, AllocatorChoice, dict[str, str]]:
    """The run, how to replay it, and why each parameter that was left at its usual value could not be used."""
    run, refused = usual_run(model), {}
    if any(name.startswith(_SHAPE) for name in query):  # as on the command line, the rest are the model's own
        usual = run.stream.dimensions
        sizes = {name: usual[name] if _SHAPE + name in query else str(size) for name, size in info.dimensions.items()}
        run = replace(run, stream=replace(run.stream, dimensions=sizes))
    choice = AllocatorChoice()
    for name in sorted(query.keys() - {"model", OWN_VIEW}, key=lambda name: (name in _CHOICE, name)):
        try:
            if len(text := query[name]) > LONGEST_VALUE:
                raise InputError(f"It is longer than {LONGEST_VALUE:,} characters.")
            if name in _CHOICE:
                choice = _with_choice(choice, name, text)
            else:
                run = _with_setting(run, name, text, info)
                choice = AllocatorChoice(capacity_bytes=parse_capacity(run.target))
        except InputError as error:
            refused[name] = str(error)
    if run.predict and not run.target:
        run = replace(run, target=card_in(query.get("capacity", "")))
    return run, choice, refused


def _with_setting(run: Record, name: str, text: str, info: ModelInfo) -> Record:
    if name.startswith(_OPTION):
        name = name.removeprefix(_OPTION)
        if (option := next((each for each in info.options if each.name == name), None)) is None:
            raise InputError(f"The {run.model} has no such option.")
        return replace(run, options=run.options | {name: str(option_value(option, text))})
    if name in _RUN:
        run = replace(run, **{name: _RUN[name].parse(text)})
        if run.device == "cuda" and not info.cuda_available:
            raise InputError("This server has no GPU.")
        return run
    if name in _STREAM:
        stream = _with_field(run.stream, name, text)
        if not 0 <= stream.seed <= LARGEST_SEED:
            raise InputError(f"A seed is from 0 to {LARGEST_SEED:,}.")
    else:
        if (name := name.removeprefix(_SHAPE)) not in info.dimensions:
            raise InputError(f"The {run.model} has no such dimension.")
        sizes = parse_dimension(name, text)
        if (sizes.high if isinstance(sizes, Range) else max(sizes)) > LARGEST_SIZE:
            raise InputError(f"A link takes sizes of up to {LARGEST_SIZE:,}.")
        stream = replace(run.stream, dimensions=run.stream.dimensions | {name: text})
    stream.shapes()
    return replace(run, stream=stream)


def option_value(option: ModelOption, text: str) -> Any:
    value = parse_as(type(option.default), text)
    if option.choices and value not in option.choices:
        raise InputError(f"Its choices are {', '.join(map(str, option.choices))}.")
    if type(value) is int and not 1 <= value <= LARGEST_OPTION:
        raise InputError(f"A link takes numbers from 1 to {LARGEST_OPTION:,}.")
    return value


def _with_choice(choice: AllocatorChoice, name: str, text: str) -> AllocatorChoice:
    choice = (
        replace(choice, capacity_bytes=parse_capacity(text)) if name == "capacity" else _with_field(choice, name, text)
    )
    check_choice(choice)
    if choice.torch_version not in TORCH_VERSIONS:
        raise InputError(f"The versions are {', '.join(TORCH_VERSIONS)}.")
    if choice.memory_fraction < LEAST_FRACTION or choice.empty_cache_every > LARGEST_SIZE:
        raise InputError("It is out of range.")
    return choice


def _with_field(record: Any, name: str, text: str) -> Any:
    return parse_as(type(record), asdict(record) | {name: text})
