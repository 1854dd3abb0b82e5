"""Commands about strides and copies. Each docstring is its command's help."""

import argparse
import math
from dataclasses import asdict
from typing import Any

from dashlab.cli import flags
from dashlab.cli.output import print_result, table_lines
from dashlab.cli.waiting import finish
from dashlab.features.strides.analysis import access
from dashlab.features.strides.analysis.copy_sentences import (
    copies_sentence,
    failure_text,
    name_place,
    name_shape,
    parse_shape,
)
from dashlab.features.strides.analysis.cost_sentences import cost_sentence, payback_uses, traffic_sentence, verdict
from dashlab.features.strides.analysis.sentences import (
    address_formula,
    describe_layout,
    effects_sentence,
    failure_sentence,
    fix_cost,
    link_facts,
    link_notes,
    link_sentence,
    merge_reasons,
)
from dashlab.features.strides.formats.chain import parse_chain, parse_sizes
from dashlab.features.strides.records.chains import (
    DTYPES,
    Chain,
    ChainReport,
    LayoutTimes,
    LinkResult,
    RunChain,
    TimeLayout,
)
from dashlab.features.strides.records.copies import FindCopies, Survey
from dashlab.records.errors import InputError
from dashlab.records.sizes import format_size

_ROWS_PRINTED = 20


def add_chain(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("expression", help="a chain of operations on x, such as 'x.t().reshape(-1)'")
    add("--size", default="4,6", help="of x; default: 4,6")
    add("--dtype", type=str.lower, choices=DTYPES, default="float32", help="of x")
    add("--memory-format", type=str.lower, choices=["contiguous", "channels_last"], default="contiguous", help="of x")
    add("--time", action="store_true", help="time operators on the result's layout, against a contiguous one")
    add("--enlarge", action="store_true", help="with --time, grow a small layout to a million elements first")
    add("--device", type=str.lower, choices=["cpu", "cuda"], default="cpu", help="to time on")


def strides(arguments: argparse.Namespace) -> None:
    """Run a chain of views in torch: each link's shape and strides, what it copies, and why a view fails.

    The chain is parsed and never evaluated. It may hold indexing, views, copies, splits, casts,
    comparisons and arithmetic, and anything else is refused by name. x holds 0, 1, 2 and so on. A chain
    has at most 24 links, 1,000 characters and 12 dimensions. One that fails exits with status 2.

    Beyond 2²² elements it runs on meta tensors. Their strides can differ from the CPU's after a copy of
    an unusual layout, and a mask cannot select from them.
    """
    chain = Chain(arguments.expression, parse_sizes(arguments.size), arguments.dtype, arguments.memory_format)
    parse_chain(chain)  # refuses before a worker is started
    report = finish(RunChain(chain), not arguments.no_cache)
    if report.failure:
        raise InputError("\n".join(_failure_lines(report)))
    last = report.links[-1]
    lines = [*_link_table(report), "", link_sentence(report, len(report.links) - 1), *link_notes(last)]
    lines += [f"Element {address_formula(last.layout)}.", *_effect_lines(report)]
    result = _link_keys(last) | {"copied_bytes": report.copied_bytes, "links": list(map(_link_keys, report.links))}
    if last.layout.elements:
        lines += [f"{traffic_sentence(last.layout)} (Computed.)"]
        result |= asdict(access.traffic(last.layout))
    lines += [f"Copied in all: {format_size(report.copied_bytes)}, {report.provenance}."]
    if arguments.time:
        spec = TimeLayout(access.sized_for_timing(last.layout, arguments.enlarge), arguments.device)
        times = finish(spec, not arguments.no_cache)
        lines += _time_lines(times)
        operators = [asdict(op) | {"pays_after_uses": payback_uses(times, op)} for op in times.operators]
        result |= {"times": asdict(times) | {"operators": operators}, "warnings": times.warnings}
    print_result(result | {"provenance": report.provenance}, lines, arguments.json)


def _link_keys(link: LinkResult) -> dict[str, Any]:
    names = ("text", "copied", "copied_bytes", "storage_bytes", "used_bytes", "overlaps", "computed")
    parts = {"parts": link.parts and asdict(link.parts)}
    return asdict(link.layout) | {name: getattr(link, name) for name in names} | parts


def _link_table(report: ChainReport) -> list[str]:
    facts = [{"Link": link.text} | link_facts(link) for link in report.links]
    return table_lines(list(facts[0]), (list(row.values()) for row in facts))


def _effect_lines(report: ChainReport) -> list[str]:
    if not report.size_effects:
        return []
    return [effects_sentence(report, report.size_effects)]


def _failure_lines(report: ChainReport) -> list[str]:
    failure, given = report.failure, report.links[-1].layout
    assert failure
    lines = [failure_sentence(report), f"Its input is {describe_layout(given)}."]
    lines += [*merge_reasons(given, failure.unmergeable), *_effect_lines(report)]
    return lines + [f"- {fix.change} ({fix_cost(fix)}): {fix.expression}" for fix in failure.fixes]


def _time_lines(times: LayoutTimes) -> list[str]:
    lines = ["", cost_sentence(times), f"Measured on {times.conversion.device}, at {describe_layout(times.layout)}:"]
    return lines + [
        f"  {op.name}: {op.as_it_lies}, against {op.contiguous}; {verdict(times, op)}" for op in times.operators
    ]


def add_survey(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--against", metavar="NAME=SIZE,...", help="compare with a step at these sizes; default: the stream's smallest")
    add("--channels-last", action="store_true", help="convert the weights and the inputs to channels_last first")
    add("--operators", action="store_true", help="also list each operator's input and output layouts")


def copies(arguments: argparse.Namespace) -> None:
    """Find the copies that a model makes only to change a layout or to repeat a tensor, and what caused them.

    One step is watched at the stream's largest shape, without torch.compile or an optimizer. It also
    lists storages of 4 KiB or more that only views of at most a quarter of them keep alive, and
    operators that lose channels_last. Selecting by an index, padding, casting and joining different
    tensors make new data, and are not listed.

    Copies inside kernels depend on the device. A prediction knows CUDA's, except for those that cuDNN
    makes in its workspace.
    """
    run = flags.model_spec(arguments)
    shapes = sorted(run.stream.shapes(), key=lambda shape: math.prod(shape.values()))
    against = shapes[0] if shapes[0] != shapes[-1] else None
    if arguments.against is not None:
        against = parse_shape(arguments.against)
    spec = FindCopies(run, shapes[-1], against, arguments.channels_last)
    report = finish(spec, not arguments.no_cache)
    if report.at.error:
        raise InputError(failure_text(report.at))
    lines = [copies_sentence(report)]
    for survey in filter(None, [report.at, report.against]):
        lines += _survey_lines(survey, arguments.operators)
    result = _survey_keys(report.at, arguments.operators) | {
        "against": report.against and _survey_keys(report.against, arguments.operators),
        "provenance": report.provenance,
        "warnings": report.warnings,
    }
    print_result(result, [*lines, "", f"Copies {report.provenance}."], arguments.json)


def _survey_keys(survey: Survey, with_operators: bool) -> dict[str, Any]:
    keys = asdict(survey) | {"copied_bytes": survey.copied_bytes}
    return {key: value for key, value in keys.items() if with_operators or key != "operators"}


def _survey_lines(survey: Survey, with_operators: bool) -> list[str]:
    lines = ["", f"At {name_shape(survey)}: {failure_text(survey) or format_size(survey.copied_bytes) + ' copied'}"]
    sections = {"": survey.copies, "Kept alive by small views:": survey.kept_alive}
    for title, findings in (sections | {"Where channels_last is lost:": survey.channels_last_lost}).items():
        if title and findings:
            lines.append(title)
        for found in findings[:_ROWS_PRINTED]:
            place = name_place(found)
            if found.count > 1:
                place += f", {found.count:,} calls"
            lines += [f"{format_size(found.bytes):>11}  {place}: {found.code}", " " * 13 + found.reason]
        if len(findings) > _ROWS_PRINTED:
            lines.append(f"  and {len(findings) - _ROWS_PRINTED} more, which --json lists")
    for call in survey.operators if with_operators else ():
        given, made = ("; ".join(map(describe_layout, layouts)) for layouts in (call.inputs, call.outputs))
        lines.append(f"  {name_place(call)}: {given} → {made}")
    return lines


COMMANDS = [
    flags.Command(strides, [add_chain, flags.add_common]),
    flags.Command(copies, [flags.add_model, add_survey, flags.add_common]),
]
