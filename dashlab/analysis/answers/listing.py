"""A run's title, holders and assumptions, as lines of plain text."""

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.caveats.assumptions import grouped_assumptions
from dashlab.analysis.failure import unmet_need
from dashlab.analysis.findings import headline, provenance_line
from dashlab.analysis.holders import NEED_TITLE, by_line, categories_listing, holders_title, main_holders
from dashlab.records.outcomes import Holder, Holders
from dashlab.records.run import Run
from dashlab.records.sizes import format_size
from dashlab.records.trace import Category


def title_lines(run: Run) -> list[str]:
    source = run.source
    title = source.title
    if source.device_index is not None:
        title += f", {source.device}"
    if len(source.devices) < 2:
        return [title]
    others = ", ".join(str(device) for device in source.devices if device != source.device_index)
    return [f"{title}. Its other devices: {others}; choose one with --device-index."]


def holder_lines(title: str, holders: Holders) -> list[str]:
    if not holders.requested_bytes:
        return []
    if [holder.name for holder in holders.categories] != [Category.UNKNOWN.label]:
        title += f" ({categories_listing(holders)})"
    lines = ["", f"{title}:", *_listed(by_line(holders))]
    if holders.library_lines and holders.library_lines != holders.lines:
        lines += ["By the libraries' lines:", *_listed(holders.library_lines)]
    if holders.modules:
        lines += ["By module:", *_listed(holders.modules)]
    return lines


def _listed(holders: list[Holder]) -> list[str]:
    return [f"  {format_size(holder.bytes):>10}  {holder.name}" for holder in holders]


def main_holder_lines(analysed: AnalysedRun) -> list[str]:
    if need := unmet_need(analysed):
        return holder_lines(NEED_TITLE, need)
    return holder_lines(holders_title(analysed), main_holders(analysed))


def assumption_lines(assumptions: list[str]) -> list[str]:
    lines = [f"  - {text}" for text in grouped_assumptions(assumptions)]
    return ["", "Assumptions:", *lines] if lines else []


def brief_lines(analysed: AnalysedRun) -> list[str]:
    """The headline and the holders, with all that qualifies them."""
    run = analysed.run
    lines = [headline(analysed), *main_holder_lines(analysed), *assumption_lines(run.assumptions)]
    return [*lines, "", provenance_line(run), *(f"Warning: {warning}" for warning in analysed.summary.warnings)]
