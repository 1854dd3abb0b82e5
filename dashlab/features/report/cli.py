"""The command that writes a report."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from functools import partial
from pathlib import Path

from dashlab.allocators.replay import check_choice
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import headline, provenance_line
from dashlab.cli import flags
from dashlab.cli.output import print_result, title_lines
from dashlab.cli.waiting import finish
from dashlab.features.report.content.replays import run_replays
from dashlab.formats.atomic import write_atomically
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import format_size
from dashlab.records.specs import Replay


def report(arguments: Namespace) -> None:
    """Write one self-contained HTML file of findings, charts and advice, to attach to a bug report."""
    from dashlab.features.report.content.page import (
        report_html,  # Plotly and pandas would slow the start of every other command
    )

    check_choice(flags.allocator_choice(arguments, AllocatorChoice()))
    source, run_job = flags.file_spec(arguments), partial(finish, use_cache=not arguments.no_cache)
    run = run_job(source)
    if flags.has_replay_flags(arguments):
        run = run_job(Replay(source, flags.allocator_choice(arguments, run.own_choice)))
    analysed = AnalysedRun(run)
    replays = run_replays(analysed, source, run_job)
    html = report_html(analysed, replays)
    with write_atomically(arguments.output) as file:
        file.write(html)

    written = {"output": str(arguments.output), "warnings": analysed.summary.warnings + replays.warnings}
    lines = [*title_lines(run), headline(analysed), provenance_line(run), ""]
    lines.append(f"Wrote {arguments.output} ({format_size(len(html))}). It quotes file names and lines of your code.")
    print_result(asdict(analysed.summary) | written, lines, arguments.json)


def _add_output(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.html", help="the file to write")


COMMANDS = [flags.Command(report, [flags.add_file, _add_output, flags.add_replay, flags.add_common])]
