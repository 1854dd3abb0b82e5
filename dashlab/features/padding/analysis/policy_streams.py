"""Joins requests to a model: which of its dimensions they feed, and the batches that it is run on."""

import re
from dataclasses import dataclass, replace

import numpy as np

from dashlab.features.padding.analysis.batching import Batches, Floats
from dashlab.features.padding.analysis.buckets import Cost
from dashlab.features.padding.analysis.policies import Policy
from dashlab.features.padding.analysis.traffic import Traffic
from dashlab.features.padding.analysis.waste import batch_costs, worst_index
from dashlab.features.padding.records.studies import (
    NOT_EVERY_BATCH,
    CountFlops,
    TimedSample,
    TimePolicies,
    WeighPolicies,
)
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.lengths import LengthLog
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import DEFAULT_STEPS, PackedInts, Range, ShapeStream, WholeLog, is_log
from dashlab.records.specs import Record
from dashlab.records.trace import Ints

TIMED_BATCHES = 5
LARGEST_BATCH = 2**16
_BATCH = re.compile(r".*batch.*|b|bs|n", re.IGNORECASE)
_SIDES = [re.compile(side, re.IGNORECASE) for side in (r".*height.*|h", r".*width.*|w")]


@dataclass(frozen=True)
class Feed:
    lengths: list[str]  # one dimension, or the two of an image
    batch: str | None
    largest: dict[str, int]  # of every dimension in the model's own stream

    @property
    def usual_batch(self) -> int:
        """A model that starts at one request a batch would show no difference between most policies."""
        return 1 if not self.batch else self.largest[self.batch] if self.largest[self.batch] > 1 else 8

    def others(self) -> dict[str, str]:
        return {name: str(size) for name, size in self.largest.items() if name not in (*self.lengths, self.batch)}


def find_feed(stream: ShapeStream, columns: list[str] | None = None, wanted: str | None = None) -> Feed:
    """The stream names all of the model's dimensions. `columns` are those of the log, if there is one."""
    sizes = {name: _ends(stream.sizes_of(name)) for name in stream.dimensions}
    if not sizes:
        raise InputError("This model's shapes are fixed, so there is nothing to pad.")
    if wanted and wanted not in sizes:
        raise InputError(f"The model has no dimension {wanted!r}. Its dimensions: {', '.join(sizes)}.")
    batch = next(filter(_BATCH.fullmatch, sizes), None)
    names = [name for name in sizes if name != batch]
    names.sort(key=lambda name: (not is_log(stream.dimensions[name]), sizes[name][0] == sizes[name][1]))
    varying = [name for name in names if sizes[name][0] < sizes[name][1]]
    lengths = [wanted] if wanted else names[:1] or list(sizes)
    sides = [name for side in _SIDES for name in names if side.fullmatch(name)]
    if columns and len(columns) == 2:
        if len(names) < 2 or (len(sides) != 2 and len(names) > 2):
            raise InputError("Image sizes need a model with a height and a width, such as the built-in cnn.")
        lengths = (sides if len(sides) == 2 else names)[:: -1 if _SIDES[1].fullmatch(columns[0]) else 1]
    elif not columns and not wanted and len(sides) == 2 and len(set(sides) & set(varying)) != 1:
        lengths = sides
    return Feed(lengths, None if batch in lengths else batch, {name: high for name, (_, high) in sizes.items()})


def padded_columns(columns: dict[str, str], wanted: str | None = None) -> list[str]:
    """Of the columns that feed a stream, by dimension: an image's two sides, or else the one of lengths."""
    padded = {name: column for name, column in columns.items() if not _BATCH.fullmatch(name)} or columns
    if wanted:
        return [columns[wanted]] if wanted in columns else []
    are_sides = (all(any(map(side.fullmatch, names)) for side in _SIDES) for names in (padded, padded.values()))
    return list(padded.values())[: 2 if len(padded) == 2 and any(are_sides) else 1]


def _ends(sizes: Range | list[int]) -> tuple[int, int]:
    return (sizes.low, sizes.high) if isinstance(sizes, Range) else (min(sizes), max(sizes))


def stream_requests(stream: ShapeStream, feed: Feed) -> LengthLog:
    """A list gives a request for each size. A range gives as many as the stream's batches hold, in the order drawn."""
    texts, notes = {name: stream.dimensions[name] for name in feed.lengths}, []
    if all(len(set(_ends(stream.sizes_of(name)))) == 1 for name in texts):
        texts = {name: f"{max(1, feed.largest[name] // 8)}..{max(1, feed.largest[name])}" for name in texts}
        notes.append(f"The stream does not vary {' or '.join(texts)}, so sizes of up to its own are drawn.")
    own = replace(stream, dimensions=texts, order="given", steps=None)
    if all(isinstance(given, Range) or len(given) == 1 for given in map(own.sizes_of, texts)):
        steps = max(stream.steps or 0, DEFAULT_STEPS)
        own = replace(own, steps=min(limits.STEPS.value, steps * feed.usual_batch))
    sizes = np.array([list(shape.values()) for shape in own.shapes()], np.int64).clip(min=1)
    return LengthLog(", ".join(f"{name}={text[:24]}" for name, text in texts.items()), feed.lengths, sizes, [], notes)


def flops_job(run: Record, feed: Feed) -> CountFlops:
    """It leaves out whatever cannot change the count, so that one result serves every stream."""
    return CountFlops(_base_run(run, feed), feed.lengths, feed.batch)


def every_batch_job(
    run: Record, feed: Feed, traffic: Traffic, policies: list[Policy], choice: AllocatorChoice, may_give_up: bool
) -> WeighPolicies:
    """Each policy's batches in the order in which they run.

    With `may_give_up`, a long stream is run only if it is quick: if the model's steps can be computed from formulas.
    """
    streams = {}
    for policy in policies:
        batches = _full_batches(traffic, policy)
        chosen = np.arange(len(batches))
        # The first step has no optimizer state yet, so it comes again if no later one is as large.
        sizes = np.c_[batches.rows, batches.padded]
        if run.makes_state_in_first_step and not (sizes[1:] >= sizes[0]).all(axis=1).any():
            chosen = np.r_[chosen, 0]
        if len(batches) <= DEFAULT_STEPS:
            stream = _stream(batches, chosen, feed=feed, policy=policy, log=traffic.log)
        else:
            stream = _long_stream(batches, chosen, may_give_up, feed=feed, policy=policy, log=traffic.log)
        streams[policy.name] = replace(stream, order=run.stream.order, seed=run.stream.seed)
    return WeighPolicies(_base_run(run, feed), streams, choice, every_batch=True)


def sample_job(
    run: Record, feed: Feed, traffic: Traffic, policies: list[Policy], steps: int, choice: AllocatorChoice
) -> WeighPolicies:
    """For a model that cannot take every batch: each shape once, or at most `steps` batches.

    Buckets are given from the smallest, so that none can reuse a larger one's blocks.
    """
    streams, sampled = {}, []
    for policy in policies:
        batches = _full_batches(traffic, policy)
        chosen = np.sort(np.unique(batches.shape_numbers(), return_index=True)[1])  # the first of each shape
        if policy.has_fixed_shapes:
            chosen = chosen[np.argsort(batches.padded_elements[chosen], kind="stable")]
        elif len(chosen) > steps:
            chosen = sample_batches(batches, traffic.cost, steps)
            sampled.append(policy.name)
        if run.train:  # the first step has no optimizer state yet, and may be the worst or the only one
            chosen = np.r_[chosen, worst_index(batches, traffic.cost)]
        stream = _stream(batches, chosen, feed=feed, policy=policy, log=traffic.log)
        streams[policy.name] = replace(stream, order=run.stream.order, seed=run.stream.seed)
    return WeighPolicies(_base_run(run, feed), streams, choice, sampled)


def _full_batches(traffic: Traffic, policy: Policy) -> Batches:
    """A bucket that this log happens to leave short will fill in time."""
    if policy.batch > max(LARGEST_BATCH, len(traffic.log)):
        raise InputError(f"Memory is found with full batches, which can have at most {LARGEST_BATCH:,} requests.")
    return traffic.batches(policy).filled()


def time_job(run: Record, feed: Feed, traffic: Traffic, policies: list[Policy]) -> TimePolicies:
    samples = {}
    for policy in policies:
        batches = traffic.batches(policy)
        chosen, counts = representatives(batches, traffic.cost)
        stream = _stream(batches, chosen, feed=feed, policy=policy, log=traffic.log)
        samples[policy.name] = TimedSample(stream, (counts / len(traffic.log)).tolist())
    return TimePolicies(_base_run(run, feed), samples)


def sample_batches(batches: Batches, cost: Cost | None, steps: int) -> Ints:
    """The worst, by work, elements and attention scores; those larger than all before; and others, evenly spaced.

    A batch that is larger than all before it is what makes an allocator reserve more.
    """
    if len(batches) <= steps:
        return np.arange(len(batches))
    worst = [worst_index(batches, of) for of in (cost, None, np.square)]
    larger = np.flatnonzero(np.diff(np.maximum.accumulate(batch_costs(batches, cost)), prepend=0))
    kept = list(dict.fromkeys([*worst, *_evenly(larger, max(0, steps - len(set(worst)))).tolist()]))
    others = np.delete(np.arange(len(batches)), kept)
    return np.sort(np.r_[kept, _evenly(others, max(0, steps - len(kept)))])


def _evenly(indices: Ints, count: int) -> Ints:
    if count >= len(indices):
        return indices
    return indices[(2 * np.arange(count) + 1) * len(indices) // max(1, 2 * count)]


def representatives(batches: Batches, cost: Cost | None) -> tuple[Ints, Floats]:
    """A few batches, from the least work to the most, and how many each stands for.

    Any other counts partly as the one below it and partly as the one above, so the number of batches and their total
    work both come out exactly.
    """
    if len(batches) <= TIMED_BATCHES:
        return np.arange(len(batches)), np.ones(len(batches))
    costs = batch_costs(batches, cost)
    order = np.argsort(costs, kind="stable")
    running = costs[order].cumsum()
    spread = order[np.searchsorted(running, np.linspace(0, running[-1], TIMED_BATCHES))]
    knots, first = np.unique(costs[spread], return_index=True)
    return spread[first], np.array([np.interp(costs, knots, only).sum() for only in np.eye(len(knots))])


def _base_run(run: Record, feed: Feed) -> Record:
    return replace(run, stream=ShapeStream(feed.others()), compile="off")


def _columns(batches: Batches, chosen: Ints, feed: Feed, log: LengthLog) -> dict[str, Ints]:
    columns = dict(zip(feed.lengths, log.model_sizes(batches.padded[chosen]).T, strict=True))
    return columns | {feed.batch: batches.rows[chosen]} if feed.batch else columns


def _stream(batches: Batches, chosen: Ints, *, feed: Feed, policy: Policy, log: LengthLog) -> ShapeStream:
    masked = feed.batch and len(feed.lengths) == 1 and policy.kind != "none"
    return ShapeStream(
        {name: ",".join(map(str, sizes)) for name, sizes in _columns(batches, chosen, feed, log).items()}
        | feed.others(),
        lengths=[log.model_sizes(batches.members(index))[:, 0].tolist() for index in chosen] if masked else [],
    )


def _long_stream(
    batches: Batches, chosen: Ints, may_give_up: bool, *, feed: Feed, policy: Policy, log: LengthLog
) -> ShapeStream:
    """In columns. Its sample is only the first batch, since a job that gives up has no use for one."""
    columns, first = (
        _columns(batches, chosen, feed, log),
        _stream(batches, chosen[:1], feed=feed, policy=policy, log=log),
    )
    lengths = None
    if first.lengths:
        lengths = PackedInts.of(log.model_sizes(batches.all_members(chosen))[:, 0]), PackedInts.of(batches.rows[chosen])
    packed = {name: PackedInts.of(sizes) for name, sizes in columns.items()}
    return replace(
        first,
        dimensions=first.dimensions | {name: f"@batches:{name}" for name in columns},
        logged={name: sizes[:1].tolist() for name, sizes in columns.items()},
        whole_log=WholeLog(packed, None, may_give_up, [NOT_EVERY_BATCH], lengths),
    )
