"""What the policies' memory comes to, in words. No sentence ranks a figure that was taken on a sample."""

from dashlab.features.padding.analysis.comparison import PolicyComparison
from dashlab.features.padding.analysis.policies import Policy
from dashlab.features.padding.analysis.sentences import format_buckets
from dashlab.features.padding.records.studies import PolicyMemory, Weighing, WeighPolicies
from dashlab.records.lengths import USUAL_PER_SECOND
from dashlab.records.sizes import format_size

_MOST_LISTED = 6  # buckets in a headline


def memory_sentence(comparison: PolicyComparison, weighing: Weighing, picked: str = "") -> str:
    """The user's policy, against the ones that they would otherwise use, and then the one that reserves least."""
    if all(memory.ooms for memory in weighing.memory.values()):
        return f"{_conditions(comparison, weighing)}, every policy that could be run runs out of memory."
    policies = comparison.policies
    buckets = [p for kind in ("own", "best", "aspect", "powers") for p in policies if p.kind == kind]
    own, *others = dict.fromkeys([*(p for p in policies if p.name == picked), *buckets])

    def outcome(policy: Policy) -> str:
        name = f"“{policy.name}”"
        if policy.kind == "own" and len(comparison.traffic.buckets(policy)) <= _MOST_LISTED:
            name += f" ({format_buckets(comparison.traffic, policy)})"
        if (memory := weighing.memory.get(policy.name)) is None:
            return f"{name} could not be run"
        if memory.ooms:
            return f"{name} runs out of memory"
        reserved = format_size(memory.peak_reserved_bytes) + (" on a sample" if policy.name in weighing.sampled else "")
        padding = comparison.traffic.waste(policy).padding_fraction
        return f"{name} reserves {reserved} with {padding:.0%} padding"

    text = f"{_conditions(comparison, weighing)}, {outcome(own)}, and {outcome(others[0])}."
    return f"{text} {_least_reserved(comparison, weighing)}".strip()


def _conditions(comparison: PolicyComparison, weighing: Weighing) -> str:
    """Each of these can change the figures several times over."""
    assert comparison.model
    log, order = comparison.traffic.log, comparison.model.run.stream.order
    text = f"With full batches of {comparison.settings.batch:,}"
    if order != "given":
        text += f" in {order} order"
    elif not weighing.every_batch:
        text += " and the smallest bucket first"
    if log.unit:
        text += f", at {log.per_second or USUAL_PER_SECOND:,} frames a second"
    return text


def _batched(comparison: PolicyComparison, weighing: Weighing) -> dict[Policy, PolicyMemory]:
    """No padding means no batching, which needs less memory for another reason, so it is not the one to beat."""
    found = {policy: weighing.memory.get(policy.name) for policy in comparison.policies if policy.kind != "none"}
    return {policy: memory for policy, memory in found.items() if memory and not memory.ooms}


def _least_reserved(comparison: PolicyComparison, weighing: Weighing) -> str:
    ranked, among = _batched(comparison, weighing), "the batched policies"
    if any(policy.name in weighing.sampled for policy in ranked):
        ranked, among = {p: memory for p, memory in ranked.items() if p.has_fixed_shapes}, "those with fixed shapes"
    if not ranked:
        return ""
    least = min(ranked, key=lambda p: (ranked[p].peak_reserved_bytes, comparison.traffic.waste(p).padding_fraction))
    return f"Of {among}, “{least.name}” reserves the least, {format_size(ranked[least].peak_reserved_bytes)}."


def requested_sentence(comparison: PolicyComparison, weighing: Weighing) -> str:
    """The peak of requests is that of the worst batch, which every sample holds."""
    if not (ranked := _batched(comparison, weighing)):
        return ""
    least = min(ranked, key=lambda p: (ranked[p].peak_requested_bytes, comparison.traffic.waste(p).padding_fraction))
    requested = format_size(ranked[least].peak_requested_bytes)
    return f"Of the batched policies, “{least.name}” requests the least at its worst batch, {requested}."


def sampling_sentence(job: WeighPolicies, steps: int) -> str:
    if job.every_batch:
        order = next(iter(job.streams.values())).order
        how = "in the order in which they form" if order == "given" else f"in {order} order"
        return f"Every batch of each policy is run, {how}."
    if not job.sampled:
        return "Each shape of a policy is run once, not every batch. Over all its batches it can reserve more."
    return (
        f"Sampled: {', '.join(job.sampled)}. A policy with more than {steps:,} shapes and no fixed list of them runs "
        f"{steps:,} batches, including its worst. Over all its batches it can reserve much more, so it is not ranked. "
        "The others run each shape once."
    )
