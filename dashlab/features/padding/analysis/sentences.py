"""What the figures on padding come to, in words, and a plan as text to take away."""

import re

from dashlab.features.padding.analysis.buckets import gaps
from dashlab.features.padding.analysis.policies import Policy, PolicySettings
from dashlab.features.padding.analysis.traffic import Traffic
from dashlab.features.padding.records.studies import FlopCost
from dashlab.records.lengths import LengthLog
from dashlab.records.plurals import count_of


def unit_of(traffic: Traffic) -> str:
    log = traffic.log
    if log.is_images:
        return "pixels"
    return log.unit or ("tokens" if re.search("token|ids$|mask$", log.columns[0], re.IGNORECASE) else "elements")


def format_buckets(traffic: Traffic, policy: Policy) -> str:
    listed = ", ".join("×".join(map(str, bucket)) for bucket in traffic.boundaries(policy))
    return f"{listed} {traffic.log.unit}".strip()


def headline(sentence: str, log: LengthLog) -> str:
    """With whatever could change its sense."""
    parts = [sentence, *log.doubts]
    if log.is_images and any(re.search("token|len", column, re.IGNORECASE) for column in log.columns):
        parts.append(f"This takes {' and '.join(log.columns)} as the sides of images. For lengths, name one column.")
    return " ".join(parts)


def policies_sentence(traffic: Traffic, settings: PolicySettings) -> str:
    by_kind = {policy.kind: policy for policy in traffic.policies(settings)}
    waste = {kind: f"{traffic.waste(by_kind[kind]).padding_fraction:.1%}" for kind in by_kind}
    start = f"Padding to the maximum wastes {waste['maximum']} of {unit_of(traffic)}"
    if traffic.log.is_images:
        return (
            f"{start}. Resized to {settings.long_side:,}, squares waste {waste['resize']} and the best "
            f"{count_of(settings.count, 'aspect ratio')} {waste['aspect']}."
        )
    powers, best = by_kind["powers"].name, count_of(settings.count, "bucket")
    verb = "wastes" if settings.count == 1 else "waste"
    if "own" in waste:
        own = f"Your buckets waste {waste['own']} of {unit_of(traffic)}."
        start = f"{own} Padding to the maximum wastes {waste['maximum']}"
    return f"{start}, {powers} {verb} {waste['powers']}, and the best {best} {waste['best']}."


def policy_sentence(traffic: Traffic, policy: Policy) -> str:
    waste = traffic.waste(policy)
    flops = "" if waste.wasted_flops_fraction is None else f" and {waste.wasted_flops_fraction:.1%} of FLOPs"
    return (
        f"{policy.name}: padding is {waste.padding_fraction:.1%} of {unit_of(traffic)}{flops}, in "
        f"{count_of(waste.distinct_shapes, 'distinct shape')}. The worst batch is {waste.worst_batch}."
    )


def plan_sentence(traffic: Traffic, policy: Policy) -> str:
    """From the plan alone, since batching a long log would delay every change of the count."""
    curve, found = traffic.curve(policy, policy.count), len(traffic.buckets(policy))
    share, unit = curve[-1], "FLOPs" if policy.by_flops and traffic.cost else unit_of(traffic)
    if found < policy.count:
        return f"More than {count_of(found, 'bucket')} would gain nothing: padding is then {share:.1%} of {unit}."
    text = f"With the best {count_of(found, 'bucket')}, padding is {share:.1%} of {unit}"
    if found > 1:
        text += f", against {curve[0]:.1%} with one"
    return f"{text}."


def list_warnings(traffic: Traffic, policy: Policy) -> list[str]:
    """The weak spots of a list of boundaries that the user wrote."""
    (lengths, _, counts), shown = traffic.distinct, traffic.log.in_units
    sizes, warnings = [size for (size,) in traffic.buckets(policy)], []
    if beyond := int(counts[lengths > traffic.log.in_parts(policy.boundaries[-1])].sum()):
        warnings.append(
            f"Your last bucket, {policy.boundaries[-1]:,}, is too short for {count_of(beyond, 'request')}, so one of "
            f"{shown(sizes[-1]):,} is added."
        )
    for low, high in gaps(sizes)[:5]:
        requests = count_of(int(counts[(low <= lengths) & (lengths <= high)].sum()), "request")
        warnings.append(
            f"Your buckets more than double every length from {shown(low):,} to {shown(high):,} ({requests})."
        )
    return warnings


def warnings_of(traffic: Traffic, policies: list[Policy]) -> list[str]:
    return traffic.log.warnings + [text for p in policies if p.kind == "own" for text in list_warnings(traffic, p)]


def cost_sentence(cost: FlopCost, images: bool) -> str:
    terms = ((cost.constant, ""), (cost.linear, " × n"), (cost.quadratic, " × n²"))
    formula = " + ".join(f"{weight:,.0f}{power}" for weight, power in terms if round(weight))
    fit = f"to within {cost.misfit:.1%}" if cost.misfit >= 1e-3 else "exactly"
    sizes = ", ".join(map(str, cost.counted_at))
    if images:
        sizes = f"sides of {sizes}"
    return (
        f"A request of {'n pixels' if images else 'length n'} takes {formula} FLOPs in matrix products, convolutions "
        f"and attention. That fits the counts at {sizes} {fit}."
    )


def plan_as_python(traffic: Traffic, policy: Policy) -> str:
    buckets = traffic.boundaries(policy)
    if not traffic.log.is_images:
        unit = f"  # {traffic.log.unit}" if traffic.log.unit else ""
        return (
            f"from bisect import bisect_left\n\nBUCKETS = {[size for (size,) in buckets]}{unit}\n\n\n"
            "def padded_length(length):\n"
            "    index = bisect_left(BUCKETS, length)\n"
            "    return BUCKETS[index] if index < len(BUCKETS) else length\n"
        )
    sides = ", ".join(map(repr, traffic.log.columns))
    return (
        f"# Sizes are ({sides}).\nLONG_SIDE = {policy.long_side}\nBUCKETS = {list(map(tuple, buckets))}\n\n\n"
        "def resized_and_padded(size):\n"
        "    new = [max(1, round(side * (LONG_SIDE / max(size)))) for side in size]\n"
        "    holding = [b for b in BUCKETS if b[0] >= new[0] and b[1] >= new[1]]\n"
        "    return new, min(holding, key=lambda b: b[0] * b[1], default=(LONG_SIDE, LONG_SIDE))\n"
    )


def plan_as_json(traffic: Traffic, policy: Policy) -> dict[str, object]:
    waste, log = traffic.waste(policy), traffic.log
    return {
        "boundaries": [bucket if log.is_images else bucket[0] for bucket in traffic.boundaries(policy)],
        "padding_fraction": waste.padding_fraction,
        "wasted_flops_fraction": waste.wasted_flops_fraction,
        "curve": traffic.curve(policy, policy.count),
        **({"long_side": policy.long_side} if log.is_images else {}),
        **log_as_json(traffic),
    }


def log_as_json(traffic: Traffic) -> dict[str, object]:
    log = traffic.log
    return {
        "columns": log.columns,
        "unit": log.unit or None,
        "rows": len(log),
        "skipped_rows": log.skipped_rows,
        "skipped": [vars(kind) for kind in log.skipped],
        "warnings": log.warnings,
    }
