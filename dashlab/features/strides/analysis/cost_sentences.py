"""What a layout costs, in words."""

import math

from dashlab.features.strides.analysis.access import WARP, made_contiguous, traffic
from dashlab.features.strides.records.chains import Layout, LayoutTimes, OperatorTimes
from dashlab.records.timings import format_seconds


def payback_uses(times: LayoutTimes, operator: OperatorTimes) -> int | None:
    """After how many uses a contiguous copy has saved its own time. None unless it is clearly faster."""
    if times.layout.contiguous or not operator.contiguous.clearly_below(operator.as_it_lies):
        return None
    return math.ceil(times.conversion.median_s / (operator.as_it_lies.median_s - operator.contiguous.median_s))


def verdict(times: LayoutTimes, operator: OperatorTimes) -> str:
    if times.layout.contiguous:
        return "already contiguous"
    if uses := payback_uses(times, operator):
        return f"{_slowdown(operator):.1f}× slower: contiguous() pays {_when(uses)}"
    if operator.as_it_lies.clearly_below(operator.contiguous):
        return f"{1 / _slowdown(operator):.1f}× faster as it lies"
    return "no clear difference"


def cost_sentence(times: LayoutTimes) -> str:
    if times.layout.contiguous:
        return "This layout is already contiguous, so contiguous() returns it as it is and gains nothing."
    start = f"contiguous() takes {format_seconds(times.conversion.median_s)}"
    # That it pays for a copy says little: it is one.
    paying = [(uses, op) for op in times.operators if op.name != "copy" and (uses := payback_uses(times, op))]
    if not paying:
        return f"{start} and does not pay: apart from copying, no operator timed is clearly slower on this layout."
    uses, operator = min(paying, key=lambda pair: (pair[0], -_slowdown(pair[1])))
    return f"{start}. It pays {_when(uses)} in a {operator.name}, which is {_slowdown(operator):.1f}× slower here."


def traffic_sentence(layout: Layout) -> str:
    own, best = traffic(layout), traffic(made_contiguous(layout))
    return (
        f"A warp that reads {min(WARP, layout.elements)} elements in index order touches, on average, "
        f"{_mean(own.sectors, 'sector')} and {_mean(own.cache_lines, 'cache line')}. Contiguous, that would be "
        f"{best.sectors:.3g} and {best.cache_lines:.3g}."
    )


def _mean(count: float, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:.3g} {noun}s"


def _slowdown(operator: OperatorTimes) -> float:
    return operator.as_it_lies.median_s / operator.contiguous.median_s


def _when(uses: int) -> str:
    return "from the first use" if uses == 1 else f"after {uses:,} uses"
