"""Padding and buckets."""

from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.features.padding.analysis.policies import Policy, PolicySettings
from dashlab.features.padding.analysis.policy_streams import find_feed, stream_requests
from dashlab.features.padding.analysis.traffic import Traffic
from dashlab.features.padding.charts.policies import waste_bars
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record

LENGTHS = {"even": "32..640", "long tail": "32..640:longtail"}
COUNTS = [2, 4, 8]
BATCH, STEPS = 4, 100
_CLOSE = 0.05  # of the padded size


def conclude(results: list[object], lengths: str, count: int) -> Conclusion:
    stream = ShapeStream({"batch": str(BATCH), "seq": LENGTHS[lengths]}, STEPS, "rising")
    traffic = Traffic(stream_requests(stream, find_feed(stream)))

    def waste(policy: Policy) -> float:
        return traffic.waste(policy).padding_fraction

    def sizes(policy: Policy) -> list[int]:
        return [size for (size,) in traffic.buckets(policy)]

    pairs = {each: (Policy("powers", BATCH, each), Policy("best", BATCH, each)) for each in COUNTS}
    cases = [
        Evidence(
            f"With up to {each} buckets, powers of two waste {waste(powers):.0%}, and the best {waste(best):.0%}.",
            waste(powers) - waste(best) < _CLOSE,
        )
        for each, (powers, best) in pairs.items()
    ]
    powers, best = pairs[count]
    kinds = ("longest", "maximum", "powers", "best", "sorted")
    policies = [policy for policy in traffic.policies(PolicySettings(BATCH, count)) if policy.kind in kinds]
    wastes = {policy.name: traffic.waste(policy) for policy in policies}
    return Conclusion(
        sentence=(
            f"Padding is {waste(powers):.0%} of the work with powers of two, and {waste(best):.0%} with the best "
            f"{count} buckets: {', '.join(map(str, sizes(best)))}."
        ),
        cases=cases,
        charts={"The waste and the distinct shapes of each policy": waste_bars(wastes, "tokens")},
        provenance=[f"Waste computed over {len(traffic.log):,} drawn lengths"],
        code=(
            f"buckets = {sizes(best)}  # or {sizes(powers)}\n"
            "size = buckets[bisect.bisect_left(buckets, len(tokens))]\n"
            "padded = torch.nn.functional.pad(tokens, (0, size - len(tokens)))"
        ),
        link=PageLink(
            "pages/padding.py", "Compare every policy", Record("transformer", stream), {"padding:count": count}
        ),
    )


LESSON = Lesson(
    slug="padding",
    title="Padding and buckets",
    claim="Powers of two make about as good buckets as any.",
    setup="Requests of 32 to 640 tokens are padded under each policy. “About as good” is within five points of waste.",
    why=(
        "Buckets trade wasted work for fewer shapes, and each shape needs its own static compilation or CUDA graph. "
        "Powers of two ignore the traffic, and can nearly double a request. The best boundaries are found exactly, "
        "from a log of lengths. Sorting wastes little too, but leaves many shapes and makes requests wait."
    ),
    conclude=conclude,
    controls=[Control("lengths", "Lengths", list(LENGTHS)), Control("count", "Buckets", COUNTS, 4)],
)
