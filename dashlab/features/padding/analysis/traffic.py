"""A log's requests under any policy. Plans and figures are computed on first use, and kept."""

from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from dashlab.features.padding.analysis.batching import (
    Batches,
    by_bucket,
    distinct,
    elements,
    in_order,
    sorted_in_windows,
    within_budget,
)
from dashlab.features.padding.analysis.buckets import BucketPlan, powers_of_two, round_up
from dashlab.features.padding.analysis.image_buckets import AspectPlan, resized, smallest_holding
from dashlab.features.padding.analysis.policies import Policy, PolicySettings
from dashlab.features.padding.analysis.waste import Waste, WorstBatch, measure_waste, worst_batch
from dashlab.features.padding.records.studies import FlopCost
from dashlab.records.lengths import LengthLog
from dashlab.records.trace import Ints

Bucket = list[int]  # a length, or the two sides of an image


class Traffic:
    def __init__(self, log: LengthLog, cost: FlopCost | None = None, planned_ahead: int = 1) -> None:
        """One plan holds the answer for every smaller count, so `planned_ahead` makes changing the count free."""
        self.log, self.cost, self._planned_ahead = log, cost or None, planned_ahead
        self.waste = lru_cache(256)(self._waste)
        self.batches = lru_cache(2)(self._batches)
        self._plan = lru_cache(4)(self._make_plan)
        self._sizes = lru_cache(2)(lambda long_side: resized(log.sizes, long_side) if long_side else log.sizes)
        self._real = lru_cache(8)(self._real_totals)
        self._sorted = lru_cache(1)(lambda window: sorted_in_windows(log.sizes, window))
        self._arrivals = lru_cache(1)(lambda batch: in_order(log.sizes, np.arange(len(log)), batch))

    @cached_property
    def distinct(self) -> tuple[Ints, Ints, Ints]:
        """Of the first side: its distinct sizes, each request's index among them, and how many have each."""
        return distinct(self.log.sizes[:, 0])

    def policies(self, settings: PolicySettings) -> list[Policy]:
        return settings.policies(self.log.is_images, self._real(0)[0] / len(self.log) / self.log.parts)

    def buckets(self, policy: Policy) -> list[Bucket]:
        """Empty for a policy that has no fixed list."""
        longest = int(self.distinct[0][-1])
        if policy.kind in ("best", "aspect"):
            plan = self._plan_for(policy)
            if isinstance(plan, AspectPlan):
                return list(map(list, plan.buckets(policy.count)))
            return [[size] for size in plan.boundaries(policy.count)]
        if policy.kind == "powers" and not self.log.is_images:
            least = max(1, self.log.parts // 8)  # an eighth of a second is the last that is whole milliseconds
            return [[least * size] for size in powers_of_two(round_up(longest, least) // least, policy.count)]
        if policy.kind == "own":
            buckets = [[self.log.in_parts(length)] for length in policy.boundaries]
            if longest > buckets[-1][0]:  # what is longer than them all still has to run
                buckets.append([longest])
            return buckets
        if policy.kind == "maximum":
            return [self.log.sizes.max(axis=0).tolist()]
        return [[policy.long_side] * 2] if policy.kind == "resize" else []

    def boundaries(self, policy: Policy) -> list[list[float]]:
        """The buckets in the log's own unit."""
        return [list(map(self.log.in_units, bucket)) for bucket in self.buckets(policy)]

    def worst_full_batch(self, policy: Policy) -> WorstBatch:
        return worst_batch(self.batches(policy).filled(), self.cost, self.log)

    def curve(self, policy: Policy, most: int) -> list[float]:
        """The least waste with 1, 2, … buckets, as a share of what the policy minimises."""
        plan = self._plan_for(replace(policy, count=most))
        real = self._real(policy.long_side)[policy.by_flops and self.cost is not None]
        return [max(0.0, 1 - real / total) for total in plan.totals[:most]]

    def _multiple(self, policy: Policy) -> int:
        return max(1, self.log.in_parts(policy.multiple))

    def _plan_for(self, policy: Policy) -> BucketPlan | AspectPlan:
        most = round_up(policy.count, self._planned_ahead)
        return self._plan(replace(policy, count=most, batch=policy.batch if policy.mixed else 1))

    def _make_plan(self, policy: Policy) -> BucketPlan | AspectPlan:
        cost = self.cost if policy.by_flops else None
        if policy.kind == "aspect":
            return AspectPlan(self._sizes(policy.long_side), policy.count, self._multiple(policy), cost)
        lengths, _, counts = self.distinct
        if policy.mixed:  # only the longest of each batch needs a bucket
            arrivals = self._arrivals(policy.batch)
            lengths, _, counts = distinct(np.repeat(arrivals.padded[:, 0], arrivals.rows))
        return BucketPlan(lengths, counts, policy.count, self._multiple(policy), cost)

    def _batches(self, policy: Policy) -> Batches:
        sizes, buckets = self._sizes(policy.long_side), np.array(self.buckets(policy))
        if policy.kind == "sorted":
            return in_order(sizes, self._sorted(policy.window), policy.batch)
        if policy.kind == "budget":
            return within_budget(sizes, self._sorted(policy.window), self.log.in_parts(policy.budget))
        if policy.kind == "aspect":
            return by_bucket(sizes, smallest_holding(sizes, buckets.tolist()), buckets, policy.batch)
        if policy.kind in ("powers", "own", "best") and not policy.mixed:
            return self._queued(buckets, policy.batch)
        arrivals = self._arrivals(policy.batch)
        if len(buckets):
            padded = buckets[np.searchsorted(buckets[:, 0], arrivals.padded[:, 0]).clip(max=len(buckets) - 1)]
        else:
            padded = _next_power(arrivals.padded) if policy.kind == "powers" else arrivals.padded
        return replace(arrivals, sizes=sizes, padded=round_up(padded, self._multiple(policy)))

    def _queued(self, buckets: Ints, batch: int) -> Batches:
        if self.log.is_images:  # powers of two on each side
            buckets, bucket_of = np.unique(_next_power(self.log.sizes), axis=0, return_inverse=True)
            return by_bucket(self.log.sizes, bucket_of.ravel(), buckets, batch)
        lengths, index, _ = self.distinct
        bucket_of = np.searchsorted(buckets[:, 0], lengths).astype(np.min_scalar_type(len(buckets)))[index]
        return by_bucket(self.log.sizes, bucket_of, buckets, batch)

    def _real_totals(self, long_side: int) -> tuple[float, float]:
        real = elements(self._sizes(long_side))
        return float(real.sum()), float(self.cost(real).sum()) if self.cost else 0.0

    def _waste(self, policy: Policy) -> Waste:
        return measure_waste(self.batches(policy), self.cost, self._real(policy.long_side), self.log)


def _next_power(sizes: Ints) -> Ints:
    powers: Ints = np.left_shift(1, np.frexp(sizes - 1)[1], dtype=np.int64)
    return powers
