"""Which convolution a rule of thumb picks, which one won, and how the two compare."""

from collections import Counter

from dashlab.features.convolutions.records import Algorithm, Case, CaseResult, ConvolutionReport, Entry
from dashlab.records.sizes import format_size

TITLES = {"direct": "Direct", "im2col": "im2col", "winograd": "Winograd", "fft": "FFT", "torch": "torch's conv2d"}
RULE = (
    "Direct below a million multiply-adds, Winograd up to ten million, and above that FFT for images of 128 pixels "
    "or more and im2col for smaller ones."
)
BACKENDS = "Among torch's back ends, Mkldnn is the oneDNN library, and Slow2d is im2col."
CAVEAT = (
    "The four are written in torch operators, so this ranks these implementations. A library's tuned kernels can "
    "rank differently."
)


def rule_of_thumb(case: Case) -> Algorithm:
    if case.operations < 10**6:
        return "direct"
    if case.operations <= 10**7:
        return "winograd"
    return "fft" if case.size >= 128 else "im2col"


def fastest(entries: list[Entry]) -> tuple[Algorithm | None, list[Algorithm]]:
    """The winner among the four, and those that are not clearly slower."""
    times = {entry.algorithm: entry.time for entry in entries if entry.time and entry.algorithm != "torch"}
    if not times:
        return None, []
    winner = min(times, key=lambda name: times[name].median_s)
    return winner, [name for name in times if name != winner and not times[winner].clearly_below(times[name])]


def rule_is_right(result: CaseResult) -> bool:
    return result.rule == result.winner or result.rule in result.tied


def ratio_to_fastest(result: CaseResult, algorithm: str) -> float | None:
    """How many times as long it takes."""
    own, best = result.entry(algorithm).time, result.winner and result.entry(result.winner).time
    return own.median_s / best.median_s if own and best else None


def where(result: CaseResult) -> str:
    return f"{result.size} px with a {result.filter}×{result.filter} filter"


def convolution_sentence(report: ConvolutionReport) -> str:
    return _planned(report.races) if report.provenance == "computed" else _measured(report.races)


def _planned(results: list[CaseResult]) -> str:
    (rule, by_rule), (backend, by_torch) = (
        Counter(getattr(result, choice) for result in results).most_common(1)[0] for choice in ("rule", "backend")
    )
    needs = [
        (entry.workspace_bytes or 0, entry.algorithm, where(result)) for result in results for entry in result.entries
    ]
    most, algorithm, place = max(needs)
    return (
        f"Counting operations picks {TITLES[rule]} in {by_rule} of {len(results)} cases, and torch picks its {backend} "
        f"back end in {by_torch}. {TITLES[algorithm]} needs the most workspace: {format_size(most)} at {place}."
    )


def _measured(results: list[CaseResult]) -> str:
    if not (run := [result for result in results if result.winner]):
        return "Every algorithm was skipped. The reasons are below."
    right = sum(map(rule_is_right, run))
    text = f"The rule of thumb picks the fastest algorithm, or one as fast, in {right} of {len(run)} cases"
    worst = max(run, key=lambda result: ratio_to_fastest(result, result.rule) or 0)
    if not rule_is_right(worst) and (ratio := ratio_to_fastest(worst, worst.rule)):
        text += f", and at worst takes {ratio:,.1f} times as long"
    torch_fastest = 0
    for result in run:
        own, best = result.entry("torch").time, result.entry(str(result.winner)).time
        torch_fastest += bool(own and best and own.clearly_below(best))
    return f"{text}. torch's own conv2d beats all four in {torch_fastest} of them."


def skips(report: ConvolutionReport) -> list[str]:
    return [
        f"{TITLES[entry.algorithm]} at {where(result)}: {entry.skipped}"
        for result in report.races
        for entry in result.entries
        if entry.skipped
    ]
