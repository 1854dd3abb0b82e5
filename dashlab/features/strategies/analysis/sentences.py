"""Strategies, planned or measured, in words."""

from collections import Counter

from dashlab.features.strategies.analysis.routes import RoutePlan
from dashlab.features.strategies.records import Measured, Strategy, StrategyReport
from dashlab.records.plurals import count_of
from dashlab.records.sizes import format_size
from dashlab.records.timings import Timing, format_seconds

TITLES: dict[Strategy, str] = {
    "eager": "Eager",
    "conservative": "Conservative",
    "dynamic": "Dynamic",
    "adaptive": "Adaptive",
    "jit": "JIT",
    "hybrid": "Hybrid",
}
MEANINGS: dict[Strategy, str] = {
    "eager": "Nothing is compiled. The others are compared with this.",
    "conservative": "Compiles only the submodules whose shapes never change, and may find none.",
    "dynamic": "One graph with symbolic sizes, for every shape.",
    "adaptive": "A few size ranges, each with its own graph. Other shapes fall back to eager.",
    "jit": "A static graph for each exact shape, in a cache that drops the least recently used.",
    "hybrid": "Static graphs for the three commonest shapes, warmed beforehand, and a dynamic graph for the rest.",
}
_NOISY_SPREAD = 1.5  # of the upper quartile to the lower


def plan_sentence(plan: RoutePlan) -> str:
    if not plan.varying:
        return (
            "Every step has the same shape, so each strategy compiles once. They differ only when a dimension varies."
        )
    jit, covered = plan.routing("jit"), sum(plan.counts[path] for path in plan.commonest) / len(plan.shapes)
    return (
        f"{count_of(len(plan.shapes), 'step')} bring {len(plan.counts):,} different shapes. A JIT would compile "
        f"{count_of(len(jit.compile_steps), 'time')}, with {jit.hit_rate:.0%} cache hits, where a dynamic graph "
        f"may compile just once. The hybrid's static paths would serve {covered:.0%} of the steps."
    )


def verdict(report: StrategyReport) -> str:
    eager, *others = report.strategies
    caution = ""
    if wrong := [TITLES[result.name] for result in others if not result.trusted]:
        caution += f"Outputs differ from eager's under {', '.join(wrong)}. "
    if eager.steady.high_s > _NOISY_SPREAD * eager.steady.low_s:
        caution += "The times vary too much to trust, so time it again on a quieter machine. "
    if not others:
        return "There was no time to compile any strategy."
    if all(result.fell_back for result in others if result.compiles) and any(r.fell_back for r in others):
        return f"{caution}Compiling failed, so the model ran in eager, at {_each(eager)} a request."
    if not (paying := [result for result in others if result.payback_requests is not None and result.trusted]):
        return (
            f"{caution}Stay with eager, at {_each(eager)} a request: no strategy clearly earns back its compile time."
        )
    first = min(paying, key=lambda result: result.payback_requests or 0)
    fastest = min(paying, key=lambda result: result.steady.median_s + result.recompile_s)
    text = (
        f"{caution}{TITLES[first.name]} pays back first, after about {rounded(first.payback_requests or 0)} requests: "
        f"{format_seconds(first.upfront_s)} of compiling takes a request from {_each(eager)} to {_each(first)}"
    )
    peaks = eager.peak_requested_bytes, first.peak_requested_bytes
    text += (
        ", and peak memory from {} to {}.".format(*map(format_size, peaks)) if max(peaks) > 1.1 * min(peaks) else "."
    )
    if fastest.steady.clearly_below(first.steady):
        text += f" {TITLES[fastest.name]} is fastest in the long run, at {_each(fastest)}."
    return text


def _each(result: Measured) -> str:
    return format_seconds(result.steady.median_s)


def rounded(requests: int) -> str:
    """To two figures, which is all that timings support."""
    return f"{int(float(f'{requests:.2g}')):,}"


def payback_text(result: Measured, eager: Timing) -> str:
    if result.name == "eager":
        return ""
    if result.payback_requests is not None:
        return f"{rounded(result.payback_requests)} requests"
    if result.steady.clearly_below(eager):
        return "never: its cache keeps missing"
    if result.steady == eager:
        return "same as eager"
    return "never: slower than eager" if eager.clearly_below(result.steady) else "no clear gain"


def checks_text(result: Measured) -> str:
    differing = [check.which for check in result.checks if check.verdict == "differs"]
    if differing:
        return f"DIFFER at the {', '.join(differing)} shape"
    verdicts = Counter(check.verdict.replace("matches", "match") for check in result.checks)
    return ", ".join(f"{count} of {len(result.checks)} {verdict}" for verdict, count in verdicts.items())


def notes_of(report: StrategyReport) -> list[str]:
    """What a reader must know about single strategies. A note that several share is given once."""
    notes: dict[str, list[str]] = {}
    for result in report.strategies:
        own = result.notes + [check.note for check in result.checks if check.note]
        if result.hit_rate is not None:
            own.append(f"Its cache served {result.hit_rate:.0%} of the timed steps.")
            if report.stream_shapes > len(report.timed_shapes) and result.compiles:
                own[-1] += (
                    f" All {report.stream_shapes:,} shapes would take {format_seconds(result.upfront_s)} to compile."
                )
        for note in dict.fromkeys(own):
            notes.setdefault(note, []).append(TITLES[result.name])
    for name, reason in report.skipped.items():
        notes.setdefault(f"Not run. {reason}", []).append(TITLES[name])
    return [f"{', '.join(names)}: {note}" for note, names in notes.items()]


def method_text(report: StrategyReport) -> str:
    ran = f"Each strategy served the same {count_of(report.timed_steps, 'step')}"
    if report.timed_steps < report.stream_steps:
        ran += (
            f", a sample with {len(report.timed_shapes):,} of the {report.stream_shapes:,} shapes in "
            f"{report.stream_steps:,} steps. Steady times are weighted to the whole stream"
        )
    return (
        f"{ran}. Times and memory are measured on {report.strategies[0].steady.device}. Payback is computed from "
        f"them, for the stream repeated. Starting the compiler took {format_seconds(report.startup_s)} more, once."
    )
