"""A run's headline figures and the limits of their source, as both a page's header and the report give them."""

from collections.abc import Callable
from typing import NamedTuple

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.records.run import Source
from dashlab.records.sizes import format_size

_ON_THE_CPU = (
    "Sizes and order are those of a real run on the CPU. On a GPU some operators take other scratch space, and "
    "cuBLAS adds a workspace."
)
_PREDICTED = (
    "Run on a virtual GPU ({}), which does no arithmetic. It leaves out the CUDA context, cuDNN's workspaces and "
    "some kernels' scratch space."
)


class Figure(NamedTuple):
    term: str
    value: float
    show: Callable[[float], str]


def headline_figures(analysed: AnalysedRun) -> dict[str, Figure]:
    summary = analysed.summary
    fragmentation = Figure("fragmentation", summary.fragmentation, "{:.0%}".format)
    requested = Figure("requested", summary.peak_requested_bytes, format_size)
    reserved = Figure("reserved", summary.peak_reserved_bytes, format_size)
    if not analysed.has_history:
        return {"Requested": requested, "Reserved": reserved, "Fragmentation": fragmentation}
    return {
        "Overhead": Figure("overhead", summary.overhead, "{:.0%}".format),
        "Peak requested": requested,
        "Peak reserved": reserved,
        "Fragmentation": fragmentation,
        "Driver calls": Figure("driver calls", summary.driver_allocations, "{:,.0f}".format),
    }


def source_caveats(source: Source) -> list[str]:
    caveats = []
    if source.requests == "measured on CPU":
        caveats.append(_ON_THE_CPU)
    if source.labels_inferred:
        caveats.append("Categories and phases are inferred from the snapshot's stacks.")
    if source.requests == "predicted":
        caveats.append(_PREDICTED.format(source.device or "no particular card"))
    return caveats


def match_text(share: float) -> str:
    """Rounded down, so that only a perfect replay reads 100%."""
    return f"{int(share * 1000) / 1000:.1%}"
