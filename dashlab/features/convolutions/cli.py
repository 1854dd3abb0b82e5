"""The command that times ways of convolving. Its docstring is its help."""

import argparse
from dataclasses import asdict

from dashlab.cli import flags
from dashlab.cli.output import print_result, table_lines
from dashlab.cli.waiting import finish
from dashlab.features.convolutions import analysis as choice
from dashlab.features.convolutions.records import (
    CaseResult,
    Entry,
    Grid,
    PlanConvolutions,
    TimeConvolutions,
)
from dashlab.records.sizes import format_size, parse_size
from dashlab.records.timings import format_seconds


def whole_numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def add_convolution_flags(parser: argparse.ArgumentParser) -> None:
    add, usual = parser.add_argument, Grid()
    add("--sizes", type=whole_numbers, default=usual.sizes, metavar="N,N", help="of square images; default: 32 to 1024")
    add("--filters", type=whole_numbers, default=usual.filters, metavar="N,N", help="odd sizes; default: 3,7,15")
    add("--batch", type=int, default=usual.batch, metavar="N", help="default: %(default)s")
    add("--channels", type=int, default=usual.channels, metavar="N", help="both in and out; default: %(default)s")
    add("--device", type=str.lower, choices=["cpu", "cuda"], default=usual.device, help="to time on")
    add("--keep-filters", action="store_true", help="transform the filters once, as inference can")
    add("--max-workspace", default="1GiB", metavar="SIZE", help="skip what needs more, or none; default: %(default)s")
    add("--preview", action="store_true", help="only say what torch and the rule of thumb pick, without timing")


def convolutions(arguments: argparse.Namespace) -> None:
    """Time direct, im2col, Winograd and FFT convolution over sizes, beside what torch and a rule of thumb pick.

    The images are square and float32, with stride 1 and padding that keeps their size. Each algorithm
    is checked against conv2d to 0.1%. They are written in torch operators, so a library's tuned kernels
    can rank differently. One that would not fit in memory, in the workspace or in the job's time is
    skipped.
    """
    limit = None if arguments.max_workspace.lower() == "none" else parse_size(arguments.max_workspace)
    grid = Grid(
        sizes=arguments.sizes,
        filters=arguments.filters,
        batch=arguments.batch,
        channels=arguments.channels,
        device=arguments.device,
        keep_filters=arguments.keep_filters,
        max_workspace_bytes=limit,
    )
    spec = PlanConvolutions(grid) if arguments.preview else TimeConvolutions(grid)
    report = finish(spec, not arguments.no_cache)
    titles = ["Size", "Filter", *choice.TITLES.values(), "Back end", "Rule"]
    if not arguments.preview:
        titles.append("Fastest")
    rows = [_case_row(result)[: len(titles)] for result in report.races]
    lines = [choice.convolution_sentence(report), "", *table_lines(titles, rows), ""]
    lines += [f"Skipped: {text}" for text in choice.skips(report)]
    if times := [entry.time for result in report.races for entry in result.entries if entry.time]:
        lines += [f"Median time, its spread and workspace, measured on {times[0].device}.", choice.CAVEAT]
    else:
        lines.append("Workspace is computed.")
    print_result(asdict(report), [*lines, f"The rule of thumb: {choice.RULE}"], arguments.json)


def _case_row(result: CaseResult) -> list[str]:
    def cell(entry: Entry) -> str:
        workspace = "" if entry.workspace_bytes is None else format_size(entry.workspace_bytes)
        if time := entry.time:
            return f"{format_seconds(time.median_s)} ±{(time.high_s - time.low_s) / time.median_s / 2:.0%}, {workspace}"
        return "skipped" if entry.skipped else workspace

    fastest = " or ".join(choice.TITLES[name] for name in (result.winner, *result.tied) if name)
    return [
        str(result.size),
        str(result.filter),
        *map(cell, result.entries),
        result.backend,
        choice.TITLES[result.rule],
        fastest,
    ]


COMMANDS = [flags.Command(convolutions, [add_convolution_flags, flags.add_common])]
