"""Shortens the loop of transformers' `generate()`, so that a trace can reach any one token of a long request."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from dashlab.engine.formulas.steadiness import NoLawError
from dashlab.engine.patching import UndoablePatches
from dashlab.engine.virtual import current
from dashlab.engine.virtual.storage import backing_of

# The prompt gives the first token. The second frees what the prompt left, and so the third is the first usual one.
TRACED_TOKENS = 3
_FEWEST_TOKENS = 9  # fewer are as quick to trace as it is to find their formulas
_NEVER = 2**60
_ORDINARY_TOKEN = 0.4  # of the way through the vocabulary, far from the special ones at its ends


@dataclass
class Loop:
    """One call of the loop that was cut short."""

    prompt_length: int  # in the decoder's tokens
    new_tokens: int  # that were asked for
    moments: list[int] = field(default_factory=list)  # of the journal: before the first token is chosen, and after each

    @property
    def lengths(self) -> range:
        """How long the sequence is when each usual token is begun."""
        return range(self.prompt_length + TRACED_TOKENS - 1, self.prompt_length + self.new_tokens)


# Gives a context for the last traced token, from the cache and the sequence's length.
AroundToken = Callable[[Any, int], AbstractContextManager[None]]


@contextmanager
def shortened_loops(around: AroundToken | None, at_length: int | None = None) -> Iterator[list[Loop]]:
    """Each long loop ends after `TRACED_TOKENS`. With `at_length`, the last of those is begun at that length.

    All that `generate()` prepares is that of the whole request, such as a static cache and the limits on length.
    """
    from transformers import Cache, GenerationMixin, MaxLengthCriteria

    loops: list[Loop] = []

    def sample(original: Callable[..., Any], model: Any, tokens: Tensor, /, **arguments: Any) -> Any:
        config = arguments["generation_config"]
        loop = Loop(tokens.shape[1], config.max_length - tokens.shape[1])
        cache = next((value for value in arguments.values() if isinstance(value, Cache)), None)
        if loop.new_tokens < _FEWEST_TOKENS:
            return original(model, tokens, **arguments)
        if cache is None or config.return_dict_in_generate:
            raise NoLawError("The model keeps its cache or its results in a way of its own.")
        length = at_length or loop.lengths[0]
        if skipped := length - loop.lengths[0]:
            tokens, arguments = _lengthened(model, tokens, skipped), _after_more_tokens(model, arguments, skipped)

        def goes_on(*_: Any, **__: Any) -> bool:
            chosen = len(loop.moments)
            loop.moments.append(current.gpu().journal.moment)
            if around and chosen == TRACED_TOKENS - 1:
                last_token.enter_context(around(cache, length))
            return chosen < TRACED_TOKENS

        with UndoablePatches() as patches, ExitStack() as last_token:
            patches.set(GenerationMixin, "_has_unfinished_sequences", goes_on)
            for criterion in arguments["stopping_criteria"]:
                if isinstance(criterion, MaxLengthCriteria):  # it allocates the same, and its test would be a branch
                    criterion.max_length, criterion.max_position_embeddings = _NEVER, None
            result = original(model, tokens, **arguments)
        loops.append(loop)
        return _in_place_of(result, model, loop.prompt_length + loop.new_tokens)

    with UndoablePatches() as patches:
        patches.wrap(GenerationMixin, "_sample", sample)
        yield loops


def _lengthened(model: Any, tokens: Tensor, more: int) -> Tensor:
    token = int(_ORDINARY_TOKEN * model.config.get_text_config(decoder=True).vocab_size)
    return torch.cat([tokens, tokens.new_full((len(tokens), more), token)], dim=1)


def _after_more_tokens(model: Any, arguments: dict[str, Any], count: int) -> dict[str, Any]:
    """With the masks and positions that the loop would have by then."""
    from transformers.utils import ModelOutput

    def after(tokens: int) -> dict[str, Any]:
        is_encoder_decoder = model.config.is_encoder_decoder
        return model._update_model_kwargs_for_generation(ModelOutput(), dict(arguments), is_encoder_decoder, tokens)

    after_one, after_all = after(1), after(count)
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            grown = [later[name].numel() - value.numel() for later in (after_one, after_all)]
            if grown[1] != count * grown[0]:
                raise NoLawError(f"The model extends its {name} only one token at a time.")
    return after_all


def _in_place_of(tokens: Tensor, model: Any, length: int) -> Tensor:
    """Tokens of the full length, which take over that allocation. A model such as Whisper goes on to work with them."""
    with UndoablePatches() as patches:
        patches.set(current.gpu().journal, "allocate", lambda *_, **__: None)
        full = _lengthened(model, tokens, max(0, length - tokens.shape[1]))
    old, new = backing_of(tokens), backing_of(full)
    assert old
    assert new
    new.number, new.allocated_bytes, new.on_death, old.number = old.number, old.allocated_bytes, old.on_death, 0
    return full
