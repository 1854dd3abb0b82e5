"""What the page and the commands both ask: these requests, under these policies, put to this model."""

from dataclasses import dataclass, replace
from typing import Any

from dashlab.analysis.logged_stream import at_rate, truncated
from dashlab.features.padding.analysis.policies import Policy, PolicySettings
from dashlab.features.padding.analysis.policy_streams import (
    Feed,
    every_batch_job,
    find_feed,
    sample_job,
    stream_requests,
    time_job,
)
from dashlab.features.padding.analysis.traffic import Traffic
from dashlab.features.padding.records.studies import FlopCost, TimePolicies, WeighPolicies
from dashlab.records.cards import parse_capacity
from dashlab.records.errors import InputError
from dashlab.records.lengths import LengthLog
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import DEFAULT_STEPS
from dashlab.records.specs import Record

_MULTIPLES_OF_TIME = (1,)


@dataclass(frozen=True)
class FedModel:
    run: Record  # whose stream names all of the model's dimensions
    feed: Feed
    batch: int  # the batch size, unless another is asked for

    @property
    def usual_allocator(self) -> AllocatorChoice:
        return AllocatorChoice(capacity_bytes=parse_capacity(self.run.target))


def feed_model(
    run: Record, defaults: dict[str, int | None], log: LengthLog | None, dimension: str | None = None
) -> FedModel:
    """`defaults` are the model's own sizes, and the run's stream names those that the user has set."""
    if unknown := [name for name in run.stream.dimensions if name not in defaults]:
        raise InputError(f"The model has no dimension {unknown[0]!r}. Its dimensions: {', '.join(defaults) or 'none'}.")
    stream = replace(run.stream, dimensions={name: str(n or 1) for name, n in defaults.items()} | run.stream.dimensions)
    feed = find_feed(stream, log.columns if log else None, dimension)
    stated = feed.largest[feed.batch] if feed.batch in run.stream.dimensions and feed.batch else None
    return FedModel(replace(run, stream=stream), feed, stated or feed.usual_batch)


@dataclass(frozen=True)
class PolicyComparison:
    traffic: Traffic
    settings: PolicySettings
    model: FedModel | None
    basis: tuple[object, ...]  # all that the traffic depends on

    @property
    def policies(self) -> list[Policy]:
        return self.traffic.policies(self.settings)

    @property
    def planned(self) -> Policy:
        return self.settings.planned(self.traffic.log.is_images)

    def every_batch_job(self, choice: AllocatorChoice | None = None, may_give_up: bool = True) -> WeighPolicies:
        assert self.model
        choice = choice or self.model.usual_allocator
        return every_batch_job(self.model.run, self.model.feed, self.traffic, self.policies, choice, may_give_up)

    def sample_job(self, steps: int | None = None, choice: AllocatorChoice | None = None) -> WeighPolicies:
        assert self.model
        steps, choice = steps or DEFAULT_STEPS, choice or self.model.usual_allocator
        run, feed = self.model.run, self.model.feed
        return sample_job(run, feed, traffic=self.traffic, policies=self.policies, steps=steps, choice=choice)

    @property
    def most_batches(self) -> int:
        return max(self.traffic.waste(policy).batches for policy in self.policies)

    def time_job(self, device: str) -> TimePolicies:
        assert self.model
        run = replace(self.model.run, predict=False, target="", device="cuda" if device == "cuda" else "cpu")
        return time_job(run, self.model.feed, self.traffic, self.policies)


def usual_settings(log: LengthLog | None, model: FedModel | None) -> PolicySettings:
    settings = PolicySettings(batch=model.batch) if model else PolicySettings()
    if log and log.parts > 1:
        settings = replace(settings, multiples=_MULTIPLES_OF_TIME, unit=log.unit)
    return settings


def compare(
    log: LengthLog | None,
    model: FedModel | None,
    cost: FlopCost | None,
    given: dict[str, Any],
    *,
    longest: float | None = None,
    per_second: int | None = None,
    earlier: PolicyComparison | None = None,
    planned_ahead: int = 1,
) -> PolicyComparison:
    """`given` holds fields of `PolicySettings`, each None if it was not set.

    The traffic of an `earlier` comparison is kept if it is still the same, with its plans and figures.
    """
    settings = replace(usual_settings(log, model), **{name: set_ for name, set_ in given.items() if set_ is not None})
    if model and not model.feed.batch:
        settings = replace(settings, batch=1)
    _check(settings, cost)
    basis = log or (model and (model.run.stream, model.feed)), model is None, cost, longest, per_second
    if earlier and earlier.basis == basis:
        return PolicyComparison(earlier.traffic, settings, model, basis)
    if log is None:
        assert model
        log = stream_requests(model.run.stream, model.feed)
    log = truncated(at_rate(log, per_second), longest)
    if model:
        log = replace(log, notes=log.notes + log.rate_notes)
    cost = cost and replace(cost, frames_per_size=log.frames_per_size)
    return PolicyComparison(Traffic(log, cost, planned_ahead), settings, model, basis)


def _check(settings: PolicySettings, cost: FlopCost | None) -> None:
    if settings.by_flops and not cost:
        raise InputError("The model has no matrix product, convolution or attention, so it has no FLOPs to minimise.")
    lengths = (settings.multiple_of, settings.budget, *settings.multiples, *settings.boundaries)
    if not settings.unit and (fraction := next((length for length in lengths if length % 1), None)):
        raise InputError(f"These lengths are whole numbers, so {fraction} cannot be a size for them.")
