"""How many requests fit a card at once, under each kind of cache."""

import itertools

from dashlab.allocators.replay import check_choice
from dashlab.engine.generation.requests import NEW_TOKENS
from dashlab.engine.models.base import Model
from dashlab.engine.running.stepper import open_stream
from dashlab.features.generation.analysis.paging import paged_cache
from dashlab.features.generation.engine.comparing import ReadyKind, each_kind
from dashlab.features.generation.engine.contents import BATCH, UnknownCacheError, measure_cache
from dashlab.features.generation.records import CountRequests, RequestsAtOnce
from dashlab.features.sizing.engine.search import Search
from dashlab.records.errors import InputError
from dashlab.records.messages import Message
from dashlab.records.run import Run
from dashlab.records.shapes import ShapeColumns, ShapeStream
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Shape

_PAGED_ASSUMPTIONS = [
    "A paged cache keeps each request until its last token, shares no prefixes, and stores a token as transformers "
    "does. A server that quantizes or compresses its cache holds more requests.",
    "A paged cache gets what the card has left after the weights and the working memory of the longest "
    "prompt. A server reads prompts "
    "one after another, where generate() reads a whole batch at once. Most servers also keep a share of the card back.",
]


def count_requests(task: CountRequests, progress: ReportProgress) -> RequestsAtOnce:
    model, stream = open_stream(task.run)
    if BATCH not in model.dimensions:
        raise InputError(f"{model.name} has no dimension {BATCH}, so its requests cannot be counted.")
    requests = stream.columns()
    padded, batches = _padded_shape(model, requests), dict[str, int]()
    for ready in each_kind(task.run, lambda done, text: progress(0.9 * done, text)):
        batches[ready.kind.name] = _largest_batch(ready, padded, start=max([1, *batches.values()]))
    progress(0.9, "Measuring what the cache holds for a token")
    try:
        held = measure_cache(model, task.run, requests)
    except UnknownCacheError as error:
        return RequestsAtOnce(padded, batches, None, str(error), [])
    choice = task.run.placed_under
    pool_bytes = int((choice.capacity_bytes or 0) * check_choice(choice).memory_fraction) - held.other_bytes
    paged = paged_cache(held.parts, held.tokens, held.fixed_bytes, task.block_tokens, pool_bytes)
    return RequestsAtOnce(padded, batches, paged, "", _PAGED_ASSUMPTIONS)


def _padded_shape(model: Model, requests: ShapeColumns) -> Shape:
    """A batch may hold both the longest prompt and the longest answer, as far as the model's positions go."""
    shape = requests.largest()
    try:
        model.check_ranges(shape)
    except InputError:
        shape = requests.shape(int((requests.sizes.get("seq", 0) + requests.sizes[NEW_TOKENS]).argmax()))
    return {name: size for name, size in shape.items() if name != BATCH}


def _largest_batch(ready: ReadyKind, padded: Shape, start: int) -> int:
    """As `dashlab fit` finds it."""
    choice, predictions = ready.spec.placed_under, itertools.count(1)

    def predict(batch: int, checks: bool) -> Run | Message:
        ready.progress(1 - 0.8 ** next(predictions), f"trying {batch:,} at once")
        stream = ShapeStream({name: str(size) for name, size in (padded | {BATCH: batch}).items()})
        try:
            return ready.predictor.predict(stream, choice, checks=checks)
        except InputError as error:
            return Message(error.parts)

    return Search(predict, choice).largest([start], (1, None), stride=1).largest
