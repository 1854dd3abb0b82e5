"""The commands that compare runs. Each docstring is its command's help."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.diff.changes import diff_of
from dashlab.analysis.diff.profile import peak_profile
from dashlab.analysis.diff.sentences import diff_lines
from dashlab.cli import flags
from dashlab.cli.files import add_device_index, file_spec, is_folder, ranks_in
from dashlab.cli.gate import add_gate, gate_of
from dashlab.cli.output import print_result, table_lines, write_report
from dashlab.cli.waiting import finish
from dashlab.records.diffs.ranks import RankReport
from dashlab.records.errors import GateError, InputError
from dashlab.records.sizes import format_size

_BAR_WIDTH = 30


def diff(arguments: Namespace) -> None:
    """Say which lines, modules and categories account for the difference between two runs or snapshots.

    It compares the two requested peaks. If tensors need the same and reserved memory moves, it names
    the allocator. A gradient is charged to the line that it differentiates, so the line after an edit
    can grow more than the edited one.
    """
    profiles = []
    for named in (arguments.before, arguments.after):
        run = finish(file_spec(arguments, named), not arguments.no_cache)
        profiles.append(peak_profile(AnalysedRun(run), named))
    found = diff_of(*profiles)
    lines = diff_lines(found, arguments.by)
    if arguments.output:
        from dashlab.documents.diffs import diff_html  # Plotly and pandas are slow to import

        lines.append(write_report(arguments.output, lambda: diff_html(found)))
    print_result(asdict(found), lines, arguments.json)


def ranks(arguments: Namespace) -> None:
    """Compare a folder of runs or snapshots, one for each rank, and say which failed or stands out.

    A rank stands out if it is more than 2% above the median of the others. The diff is from that
    median.
    """
    if not is_folder(arguments.folder):
        raise InputError(f"{arguments.folder} is not a folder.")
    report = finish(ranks_in(arguments.folder), not arguments.no_cache)
    lines = [report.verdict, "", *_rank_lines(report)]
    if report.diff and report.reason != "alike":
        lines += ["", *diff_lines(report.diff, arguments.by), *(f"Warning: {text}" for text in report.diff.warnings)]
    elif report.diff:
        lines += ["", report.diff.after.provenance]
    if arguments.output:
        from dashlab.documents.diffs import ranks_html

        lines.append(write_report(arguments.output, lambda: ranks_html(report, Path(arguments.folder).resolve().name)))
    print_result(asdict(report), lines, arguments.json)
    for rank in (report.chosen, *report.ranks):
        if breach := gate_of(arguments).breach(rank.peak_reserved_bytes, rank.needs_bytes, rank.fails):
            raise GateError(f"{rank.file}: {breach}")
    if gate_of(arguments) and not report.is_complete:
        raise InputError("Cannot tell whether every rank keeps to the limit, since some could not be read.")


def _rank_lines(report: RankReport) -> list[str]:
    """A bar is # for what tensors need, and . for the rest of what is reserved."""
    largest = max(1, *(max(rank.needs_bytes, rank.peak_reserved_bytes) for rank in report.ranks))
    rows = []
    for rank in report.ranks:
        sizes = (rank.needs_bytes, rank.peak_reserved_bytes)
        requested, reserved = (round(_BAR_WIDTH * held / largest) for held in sizes)
        remark = (
            "out of memory"
            if rank.fails
            else "stands out"
            if rank == report.chosen and report.reason != "alike"
            else ""
        )
        rows.append([rank.name, *map(format_size, sizes), ("#" * requested).ljust(reserved, "."), remark])
    return [f"  {line}" for line in table_lines(["", "Tensors need", "Reserved", "", ""], rows)]


def _add_two_files(parser: ArgumentParser) -> None:
    parser.add_argument("before", help="a saved run or a PyTorch memory snapshot")
    parser.add_argument("after", help="another, to compare with it")
    add_device_index(parser)


def _add_folder(parser: ArgumentParser) -> None:
    parser.add_argument("folder", help="holds a saved run or a snapshot for each rank")


COMMANDS = [
    flags.Command(diff, [_add_two_files, flags.add_by, flags.add_report, flags.add_common]),
    flags.Command(ranks, [_add_folder, flags.add_by, flags.add_report, add_gate, flags.add_common]),
]
