"""A step of generation, which is one batch of requests."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dashlab.engine.models.base import Model
from dashlab.engine.models.calls import Call, Forward
from dashlab.engine.virtual import current
from dashlab.records.errors import Flag, InputError
from dashlab.records.messages import Message
from dashlab.records.specs import Record
from dashlab.records.trace import Shape

NEW_TOKENS = "new_tokens"
LONGEST_CACHE = "_previous_max_cache_length"  # transformers never makes a static cache shorter than the one before
_BUILT_IN = "decoder"  # which has a loop and caches of its own
_USUAL_NEW_TOKENS = 32
_LONG_ANSWER = 4096  # where its slider ends
_DECODER_LENGTH = "decoder_seq"
_NOT_PART_OF_A_PROMPT = ("labels", "decoder_input_ids", "decoder_attention_mask", "use_cache")
_ONLY_SOME_MODELS = "Only a Hugging Face model with a language-model head can generate"
_ALL_LOGITS = Message(
    (
        "This is one forward pass, which keeps the logits of every position. Generating",
        Flag("--generate"),
        " keeps only the last position's, so it needs less memory for the same prompts.",
    )
)
_NOT_COMPILED = (
    "With a static cache on a GPU, generate() compiles the model unless it is given disable_compile=True. This run is "
    "not compiled. The cache is the same either way, but CUDA graphs keep some memory of their own."
)


def prepare_to_generate(model: Model, spec: Record) -> None:
    """Gives the model the dimension `new_tokens`, or says why it cannot generate."""
    if spec.train:
        raise InputError("A run cannot both train", Flag("--train"), " and generate", Flag("--generate"), ".")
    if spec.compile != "off":
        raise InputError("Generation cannot be compiled here. Leave out compiling", Flag("--compile"), ".")
    if NEW_TOKENS in model.dimensions:
        _choose_own_cache(model, spec)
        return
    # A decoder starts from one token of its own, so the table of positions that it reads is the new tokens'.
    has_decoder = _DECODER_LENGTH in model.dimensions
    positions = model.ranges.get(_DECODER_LENGTH if has_decoder else "seq", (1, None))[1]
    model.dimensions = _without(model.dimensions, _DECODER_LENGTH)
    model.dimensions[NEW_TOKENS] = min(_USUAL_NEW_TOKENS, positions or _USUAL_NEW_TOKENS)
    model.stated_sizes = _without(model.stated_sizes, _DECODER_LENGTH) | {NEW_TOKENS: _LONG_ANSWER}
    model.ranges = _without(model.ranges, _DECODER_LENGTH) | {NEW_TOKENS: (1, positions)}
    for name in ("inputs", "padded_inputs"):
        setattr(model, name, partial(_prompt_alone, getattr(model, name), has_decoder))
    if positions and not has_decoder:
        model.check_ranges = partial(_check_positions, model.check_ranges, model.name, positions)  # type: ignore[method-assign]
    if spec.cache == "static":
        model.warnings.append(_NOT_COMPILED)


def check_generation(module: nn.Module, model: Model, spec: Record) -> None:
    """Refuses a module that cannot generate. One that could, and is only called once, gets a warning."""
    if spec.generate and not (can_generate(module) or spec.model == _BUILT_IN):
        raise InputError(f"{_ONLY_SOME_MODELS}, and {model.name} builds {type(module).__name__}.")
    is_plain_inference = not spec.generate and not spec.train
    if is_plain_inference and can_generate(module) and _ALL_LOGITS not in model.warnings:
        model.warnings.append(_ALL_LOGITS)


def can_generate(module: nn.Module) -> bool:
    return hasattr(module, "generation_config") and module.can_generate()  # type: ignore[operator]


def generator_of(module: nn.Module) -> Any:
    """The model itself, where peft has wrapped it."""
    return module.get_base_model() if hasattr(module, "get_base_model") else module  # type: ignore[operator]


def request(model: Model, shape: Shape, prompt: Call, spec: Record) -> Call:
    """The arguments of `generate()`."""
    if spec.model == _BUILT_IN:
        return prompt
    arguments = _without(prompt.kwargs, *_NOT_PART_OF_A_PROMPT)
    return Call(prompt.args, arguments | {"max_new_tokens": shape[NEW_TOKENS], "min_new_tokens": shape[NEW_TOKENS]})


def generate(module: nn.Module, call: Call, spec: Record) -> Any:
    if "max_new_tokens" not in call.kwargs:
        return module(*call.args, **call.kwargs)
    if not can_generate(module):
        raise InputError(f"{_ONLY_SOME_MODELS}, and this is {type(module).__name__}.")
    generator = generator_of(module)
    if current.in_use and not hasattr(generator, LONGEST_CACHE):  # the next prediction starts afresh
        current.in_use.patches.callback(vars(generator).pop, LONGEST_CACHE, None)
    forward = Forward.of(generator)
    arguments = _without(dict(zip(forward.positional, call.args, strict=False)), *_NOT_PART_OF_A_PROMPT) | call.kwargs
    # As a tokenizer gives it. Otherwise a random token that happens to be the padding would be hidden.
    if "input_ids" in arguments and "attention_mask" in forward.names and "attention_mask" not in arguments:
        arguments["attention_mask"] = torch.ones_like(arguments["input_ids"])
    return module.generate(  # type: ignore[operator]
        **arguments,
        do_sample=False,
        num_beams=1,
        use_cache=True,
        cache_implementation="static" if spec.cache == "static" else None,
        disable_compile=True,
    )


def _choose_own_cache(model: Model, spec: Record) -> None:
    if spec.model != _BUILT_IN:
        raise InputError(
            f"{model.name} has a dimension {NEW_TOKENS} of its own, so it generates in its own way. Run it as plain "
            "inference, or take that dimension out and return a Hugging Face model from build()."
        )
    chosen = "preallocated" if spec.cache == "static" else "growing"
    if model.option_texts.get("cache", chosen) != chosen:
        raise InputError("Choose the decoder's cache in one way only", Flag("--cache"), ", and not by its option.")
    model.option_texts = model.option_texts | {"cache": chosen}


def _prompt_alone(make: Callable[..., Call], has_decoder: bool, shape: Shape, *others: Any) -> Call:
    call = make(_without(shape, NEW_TOKENS) | ({_DECODER_LENGTH: 1} if has_decoder else {}), *others)
    mask = call.kwargs.get("attention_mask")
    if len(others) > 1 and not has_decoder and isinstance(mask, Tensor):  # prompts are padded on the left
        call.kwargs["attention_mask"] = mask.flip(-1)
    return call


def _check_positions(check_each: Callable[[Shape], None], name: str, positions: int, shape: Shape) -> None:
    check_each(shape)
    # The last new token is never fed back, so it needs no position.
    if shape["seq"] + shape[NEW_TOKENS] - 1 > positions:
        raise InputError(
            f"{name} has {positions:,} learned positions, which is too few for a prompt of {shape['seq']:,} tokens "
            f"and {shape[NEW_TOKENS]:,} new ones."
        )


def _without(entries: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in entries.items() if name not in names}
