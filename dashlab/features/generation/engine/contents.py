"""Measures what a request's cache holds, by looking into the cache while a token is traced.

A config's formula would miss latent attention, sliding windows, recurrent states and layers that share their keys.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from dashlab.analysis.opening.kv_cache import with_kv_cache
from dashlab.analysis.usage import total_over_time
from dashlab.engine.formulas.steadiness import NoLawError
from dashlab.engine.generation.loop import shortened_loops
from dashlab.engine.generation.requests import NEW_TOKENS
from dashlab.engine.models.base import Model
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.recording.storages import tensors_in
from dashlab.features.generation.analysis.paging import GrowingPart, exact_bytes
from dashlab.records.errors import InputError
from dashlab.records.plurals import listed
from dashlab.records.shapes import ShapeColumns
from dashlab.records.specs import Record
from dashlab.records.trace import Category, Ints, Shape, ints

BATCH = "batch"
_ENOUGH_TOKENS = 9  # for the loop to be looked into


class UnknownCacheError(Exception):
    """Its text is a sentence on why."""


class HeldByRequests(NamedTuple):
    """Each column has a row for each request."""

    parts: list[GrowingPart]
    tokens: Ints  # that are cached at its end
    fixed_bytes: Ints
    other_bytes: int  # the most that is not the cache, for the longest prompt by itself


class _Look(NamedTuple):
    prompt_tokens: int
    cached_tokens: int
    cached_bytes: int
    parts: list[GrowingPart]  # that grew with this token
    other_bytes: int


def measure_cache(model: Model, spec: Record, requests: ShapeColumns) -> HeldByRequests:
    """From the shortest prompt and the longest. The last token of the longest answer must then agree."""
    varying = [name for name, sizes in requests.sizes.items() if name not in (BATCH, NEW_TOKENS) and np.ptp(sizes)]
    if len(varying) > 1:
        raise UnknownCacheError(f"The prompts vary in {listed(varying)}, and it is computed for only one of those.")
    sizes = requests.sizes[varying[0]] if varying else np.zeros(len(requests), dtype=np.int64)
    predictor, answers = Predictor(model, spec), requests.sizes[NEW_TOKENS]
    shortest = _look(predictor, requests.shape(int(sizes.argmin())))
    longest = _look(predictor, requests.shape(int(sizes.argmax()))) if varying else shortest

    def between(low: int, high: int) -> Ints:
        return low + (high - low) * (sizes - sizes.min()) // max(1, int(np.ptp(sizes)))

    def fixed_in(look: _Look) -> int:
        return look.cached_bytes - int(exact_bytes(shortest.parts, ints([look.cached_tokens]))[0])

    prompt_tokens = between(shortest.prompt_tokens, longest.prompt_tokens)
    fixed_bytes, row = between(fixed_in(shortest), fixed_in(longest)), int(answers.argmax())
    last = _look(predictor, requests.shape(row), int(prompt_tokens[row]) + max(_ENOUGH_TOKENS, int(answers[row])) - 1)
    if (last.prompt_tokens, fixed_in(last)) != (prompt_tokens[row], fixed_bytes[row]) or fixed_bytes.min() < 0:
        raise UnknownCacheError("The model's cache does not grow by the same amount with each token.")
    # The last new token is never fed back, so it is not cached.
    return HeldByRequests(shortest.parts, prompt_tokens + answers - 1, fixed_bytes, longest.other_bytes)


def _look(predictor: Predictor, shape: Shape, at_length: int | None = None) -> _Look:
    """At one request's third token, or at a later one."""
    growth: Counter[int | None] = Counter()
    seen = []

    @contextmanager
    def around(cache: Any, length: int) -> Iterator[None]:
        before = _bytes_by_window(cache)
        yield
        after = _bytes_by_window(cache)
        growth.update(after - before)
        seen.append((length, after.total()))

    new_tokens = max(_ENOUGH_TOKENS, shape[NEW_TOKENS]) if at_length else _ENOUGH_TOKENS
    try:
        with shortened_loops(around, at_length) as loops:
            trace = with_kv_cache(predictor.predict([shape | {BATCH: 1, NEW_TOKENS: new_tokens}])).trace
    except (NoLawError, InputError) as error:
        raise UnknownCacheError(str(error)) from None
    if len(seen) != 1 or not seen[0][1]:
        raise UnknownCacheError("The model keeps its cache in a way of its own.")
    others = total_over_time(trace.size * (trace.category != Category.KV_CACHE), trace.birth, trace.death, trace.events)
    parts = [GrowingPart(size, window) for window, size in growth.items()]
    return _Look(loops[0].prompt_length, *seen[0], parts, int(others.max()))


def _bytes_by_window(cache: Any) -> Counter[int | None]:
    """By the most tokens that each layer keeps, which is one fewer than its sliding window."""
    caches = [getattr(cache, name, None) for name in ("self_attention_cache", "cross_attention_cache")]
    tensors: dict[int, tuple[int | None, Tensor]] = {}
    for layer in (layer for part in (cache, *caches) for layer in getattr(part, "layers", ())):
        window = layer.sliding_window - 1 if getattr(layer, "is_sliding", False) else None
        tensors |= {id(tensor): (window, tensor) for tensor in tensors_in(vars(layer)) if tensor.dim() > 1}
    total: Counter[int | None] = Counter()
    for window, tensor in tensors.values():
        total[window] += tensor.nbytes
    return total
