"""The command that writes a report."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from functools import partial
from pathlib import Path

from dashlab.allocators.replay import check_choice
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.answers.listing import title_lines
from dashlab.analysis.findings import headline, provenance_line
from dashlab.cli import flags
from dashlab.cli.files import add_file, file_spec
from dashlab.cli.gate import add_gate, check_gate
from dashlab.cli.output import print_result, write_report
from dashlab.cli.waiting import finish
from dashlab.features.report.content.replays import run_replays
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Replay


def report(arguments: Namespace) -> None:
    """Write one self-contained HTML file of findings, charts and advice, to attach to a bug report.

    With no replay flag it reports the run as it was saved. The file takes about 5 MiB, nearly all of it
    Plotly, and covers one device. If the advice or the comparison fails, the report is written without
    it, and says why.

    Its tables show their first 15 rows, and each has a CSV with all of them.
    """
    from dashlab.features.report.content.page import (
        report_html,  # Plotly and pandas would slow the start of every other command
    )

    check_choice(flags.allocator_choice(arguments, AllocatorChoice()))
    source, run_job = file_spec(arguments), partial(finish, use_cache=not arguments.no_cache, logs_progress=True)
    run = run_job(source)
    if flags.has_replay_flags(arguments):
        run = run_job(Replay(source, flags.allocator_choice(arguments, run.own_choice)))
    analysed = AnalysedRun(run)
    replays = run_replays(analysed, source, run_job)
    wrote = write_report(arguments.output, partial(report_html, analysed, replays))

    written = {"output": str(arguments.output), "warnings": analysed.summary.warnings + replays.warnings}
    lines = [*title_lines(run), headline(analysed), provenance_line(run), "", wrote]
    print_result(asdict(analysed.summary) | written, lines, arguments.json)
    check_gate(run, arguments)


def _add_output(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.html", help="the file to write")


COMMANDS = [flags.Command(report, [add_file, _add_output, flags.add_replay, add_gate, flags.add_common])]
