"""Plain-text descriptions of one allocation, one segment and one moment."""

import numpy as np

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import when
from dashlab.analysis.owners import source_line
from dashlab.analysis.state import Segments
from dashlab.analysis.summary import has_history
from dashlab.records.run import Run
from dashlab.records.sizes import format_size as size
from dashlab.records.trace import Category, Trace


def allocation_title(trace: Trace, row: int) -> str:
    category = Category(trace.category[row])
    if category == Category.UNKNOWN:
        return size(trace.size[row])
    return f"{size(trace.size[row])} of {category.label}"


def allocation_lines(trace: Trace, row: int) -> list[str]:
    """The essentials, for a tooltip."""
    lines = [source_line(trace.stack[row]), str(trace.tensor[row] or ""), trace.operator[row], trace.module[row]]
    return [allocation_title(trace, row), *filter(None, lines)]


def lifetime(trace: Trace, row: int) -> str:
    birth, death = int(trace.birth[row]), int(trace.death[row])
    start = f"from event {trace.event_number(birth):,}" if birth else "from before the recording"
    return f"{start} to event {trace.event_number(death):,}" if death <= trace.events else f"{start}, never freed"


def allocation_facts(run: Run, row: int) -> dict[str, str]:
    trace, block_size = run.trace, int(run.placement.block_size[row])
    facts = {
        "Tensor": str(trace.tensor[row] or ""),
        "Operator": trace.operator[row],
        "Module": trace.module[row],
        "Made": ", ".join(filter(None, [when(trace, int(trace.birth[row])), trace.phase[row]])),
        "Lives": lifetime(trace, row),
        "Block": f"{size(block_size)}, of which {size(block_size - trace.size[row])} is rounding",
    }
    if not has_history(run):
        facts |= {"Made": trace.phase[row], "Lives": ""}
    if not block_size:
        facts |= {"Made": "", "Lives": "", "Block": "", "Failed": f"out of memory {when(trace, int(trace.birth[row]))}"}
    elif run.placement.origin == "recorded":
        facts["Address"] = f"{int(run.placement.address[row]) % 2**64:#x}, on stream {trace.stream[row]}"
    return {label: text for label, text in facts.items() if text}


def segment_label(segments: Segments, index: int) -> str:
    parts = [size(segments.size[index])]
    if segments.page_bytes[index]:
        parts.append("expandable")
    if segments.small[index]:
        parts.append("small pool")
    if segments.stream[index]:
        parts.append(f"stream {segments.stream[index]}")
    if segments.pool[index]:
        parts.append(f"private pool {segments.pool[index]}")
    return ", ".join(parts)


def event_sentence(analysed: AnalysedRun, moment: int) -> str:
    trace, placement = analysed.trace, analysed.placement
    if not analysed.has_history:
        return "The state when the snapshot was taken."
    if moment == 0:
        return "The state when recording began."
    if moment in trace.gaps:
        return _gap_sentence(trace, moment)
    opening = f"Event {trace.event_number(moment):,}"
    if 0 <= trace.step_at(moment) < len(trace.shapes):
        opening += f", {when(trace, moment)},"
    for column, verb in ((trace.birth, "allocates"), (trace.death, "frees"), (trace.release, "lets go of")):
        if len(rows := np.flatnonzero(column == moment)):
            row = int(rows[0])
            if not placement.block_size[row]:
                verb = "fails to allocate" if column is trace.birth else "would have freed"
            sentence = f"{opening} {verb} {allocation_title(trace, row)}"
            if origin := source_line(trace.stack[row]).split("  ")[0]:
                sentence += f" ({origin})"
            if taken := placement.driver.change[placement.driver.moment == moment].clip(0).sum():
                sentence += f", taking {size(taken)} from the driver"
            return f"{sentence}."
    return f"{opening} empties the cache."


def _gap_sentence(trace: Trace, moment: int) -> str:
    before = trace.step_at(moment)
    first, last = trace.step_number(before) + 1, trace.step_number(before + 1) - 1
    steps = f"Step {first:,} is" if first == last else f"Steps {first:,} to {last:,} are"
    return f"{steps} not kept. This is the state after step {last:,}."


def moment_sentence(analysed: AnalysedRun, moment: int) -> str:
    usage = analysed.usage
    parts = {
        "stranded": usage.stranded,
        "releasable": usage.releasable,
        "rounding": usage.rounding,
        "pending": usage.pending,
    }
    rest = "".join(f" + {size(series[moment])} {name}" for name, series in parts.items() if series[moment])
    return f"{size(usage.reserved[moment])} reserved = {size(usage.requested[moment])} requested{rest}"
