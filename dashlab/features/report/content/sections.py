"""What a report says, as data. All its text is plain."""

from dataclasses import dataclass

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.answers.tree import holder_tree
from dashlab.analysis.captions import allocation_facts, allocation_title, event_sentence, moment_sentence
from dashlab.analysis.findings import driver_sentence, peak_sentence, peak_title, stranded_sentence
from dashlab.analysis.holders import holders_title, largest_line_sentence, main_holders
from dashlab.analysis.owners import GROUPINGS, find_pins, format_frame, holding, shares, unnamed
from dashlab.analysis.resident import resident_sentence
from dashlab.analysis.series import overview
from dashlab.charts.address_time import address_time, whole_run
from dashlab.charts.block_map import still_block_map
from dashlab.charts.icicle import icicle
from dashlab.charts.shares import share_bars
from dashlab.charts.timeline import ratios, resident_memory, stacked_memory
from dashlab.documents.page import Section
from dashlab.features.diagnosis.analysis.comparing import choice_name, comparison_notes, floor_sentence, ranked
from dashlab.features.diagnosis.charts.outcomes import outcome_bars, outcome_scale
from dashlab.features.diagnosis.content import growing_lines, replays_table
from dashlab.features.diagnosis.records.advice import Comparison
from dashlab.features.report.content.replays import Replays
from dashlab.records.growth import Growth
from dashlab.records.sizes import format_size
from dashlab.tables.memory import driver_calls, holders_table, step_peaks, stranded_segments

_CHARTED = ("source line", "library line")


@dataclass(frozen=True)
class FailedRequest:
    title: str
    facts: dict[str, str]
    stack: list[str]  # innermost first


def sections(analysed: AnalysedRun, replays: Replays) -> list[Section]:
    growth = replays.advice.growth if replays.advice else None
    found = [_over_time(analysed, growth)] if analysed.has_history else []
    found += [_blocks(analysed), _holders(analysed), _stranded(analysed)]
    if analysed.has_history:
        found.append(_driver_calls(analysed))
    if replays.comparison:
        found.append(_other_allocators(analysed, replays.comparison))
    if (resident := analysed.run.resident) and resident.after_step_bytes:
        chart = {"Resident memory and live tensors after each step": resident_memory(analysed)}
        measured = ["Measured in the recording process."]
        found.append(Section("Process memory", resident_sentence(analysed.run), chart, notes=measured))
    return found


def failed_request(analysed: AnalysedRun) -> FailedRequest | None:
    """Files go by their names alone, since their folders can say more than the sender means to."""
    if (row := analysed.failed_row) is None:
        return None
    stack = [
        f"{format_frame(frame)} in {frame.function}\n    {frame.code}".rstrip() for frame in analysed.trace.stack[row]
    ]
    return FailedRequest(allocation_title(analysed.trace, row), allocation_facts(analysed.run, row), stack)


def _over_time(analysed: AnalysedRun, growth: Growth | None) -> Section:
    chart = stacked_memory(analysed, overview(analysed), height=340)
    charts = {"Requested, stranded and releasable memory over the run": chart}
    tables = {"Steps": step_peaks(analysed)}
    if growth and growth.lines:
        return Section("Memory over time", growth.text, charts, {"Lines that grow": growing_lines(growth)} | tables)
    return Section("Memory over time", "", charts, tables, notes=[growth.text] if growth else [])


def _blocks(analysed: AnalysedRun) -> Section:
    moment = main_holders(analysed).event
    title = "Blocks"
    if analysed.has_history:
        title += " at the failure" if analysed.fails else " at the peak"
    lead = f"{moment_sentence(analysed, moment)}. {event_sentence(analysed, moment)}"
    if not analysed.summary.peak_reserved_bytes:
        return Section(title, lead)
    return Section(title, lead, {"Segments and their blocks, to scale": still_block_map(analysed, moment)})


def _holders(analysed: AnalysedRun) -> Section:
    holders, title, lead = main_holders(analysed), peak_title(analysed), peak_sentence(analysed)
    if analysed.fails:
        title, held = holders_title(analysed), format_size(holders.requested_bytes)
        lead = f"Tensors held {held} when the request failed. {largest_line_sentence(holders)}"
    rows = holding(analysed.trace, analysed.state(holders.event))
    grouped = {by: shares(analysed.trace, rows, by) for by in GROUPINGS}
    known = {by: groups for by, groups in grouped.items() if any(g.name != unnamed(by) for g in groups)}
    charts = {f"Requested bytes by {by}": share_bars(known[by]) for by in known if by in _CHARTED}
    if (by_module := "module" in known) or "source line" in known:
        tree = holder_tree(analysed.trace, rows, "module" if by_module else "stack")
        charts[f"Requested bytes as a tree of {'modules' if by_module else 'calls'}"] = icicle(tree, height=320)
    return Section(title, lead, charts, {f"By {by}": holders_table(groups, by) for by, groups in known.items()})


def _stranded(analysed: AnalysedRun) -> Section:
    pins = find_pins(analysed.run, analysed.state(analysed.worst_moment))
    charts, notes = {}, []
    if analysed.has_history and analysed.summary.peak_reserved_bytes:
        chart = address_time(analysed, whole_run(analysed)).update_layout(dragmode=False)
        charts[f"Every block of the {'kept steps' if analysed.run.whole else 'run'}, by address and lifetime"] = chart
        notes.append("Each rectangle is a block. Its width is the time for which it lives.")
    return Section(
        "What cannot be given back",
        stranded_sentence(analysed),
        charts,
        {"The segments that strand the most": stranded_segments(analysed, pins)},
        notes,
    )


def _driver_calls(analysed: AnalysedRun) -> Section:
    largest_first = sorted(analysed.misses, key=lambda miss: -miss.taken_bytes)
    return Section(
        "Why the cache grew",
        driver_sentence(analysed),
        {"Overhead and fragmentation over the run": ratios(analysed, overview(analysed))},
        {"The largest driver calls": driver_calls(analysed, largest_first)},
    )


def _other_allocators(analysed: AnalysedRun, comparison: Comparison) -> Section:
    current, floor = analysed.placement.choice, comparison.floor_bytes
    named = [(choice_name(outcome.settings, current), outcome) for outcome in ranked(comparison.outcomes)]
    limit = "no limit" if current.capacity_bytes is None else f"a capacity of {format_size(current.capacity_bytes)}"
    return Section(
        "Other settings and allocators",
        f"Replayed with {limit}. {floor_sentence(analysed, floor)}",
        {"Reserved memory under each choice": outcome_bars(named, floor)},
        {"Replays": replays_table(named, outcome_scale(named, floor), "Peak reserved")},
        comparison_notes(analysed, comparison),
    )
