"""Padding and buckets."""

from dashlab.features.lessons.charts import padding_bars
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.features.padding.analysis.policies import Policy, PolicySettings
from dashlab.features.padding.analysis.policy_streams import find_feed, stream_requests
from dashlab.features.padding.analysis.traffic import Traffic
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
            f"With up to {each} buckets, powers of two waste {waste(powers):.0%}. The best waste {waste(best):.0%}.",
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
            f"With powers of two, {waste(powers):.0%} of the tokens are padding. "
            f"With the best {count} buckets, {waste(best):.0%} are."
        ),
        cases=cases,
        charts={"The waste and the distinct shapes of each way to pad": padding_bars(wastes)},
        provenance=[f"Computed for {len(traffic.log):,} random lengths"],
        code=(
            f"buckets = {sizes(best)}  # or {sizes(powers)}\n"
            "size = buckets[bisect.bisect_left(buckets, len(tokens))]\n"
            "padded = torch.nn.functional.pad(tokens, (0, size - len(tokens)))"
        ),
        link=PageLink(
            "pages/padding.py", "Compare every way to pad", Record("transformer", stream), {"padding:count": count}
        ),
    )


LESSON = Lesson(
    slug="padding",
    title="Padding and buckets",
    claim="For padding requests to a few fixed lengths, powers of two are about as good as any others.",
    setup=(
        "Requests of 32 to 640 tokens are padded up to the next of a few lengths, called buckets. “About as good” "
        "means that padding's share of the tokens is within five percentage points of the best."
    ),
    why=(
        "Each distinct shape can need its own compilation or CUDA graph. Buckets give fewer shapes, at the price of "
        "work on padding. Powers of two ignore which lengths really occur. They can nearly double a request. The best "
        "buckets are computed from a log of the lengths. Sorting by length also wastes little, but it makes requests "
        "wait."
    ),
    conclude=conclude,
    controls=[Control("lengths", "Lengths", list(LENGTHS)), Control("count", "Buckets", COUNTS, 4)],
)
