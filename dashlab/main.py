"""The `dashlab` command. This is the one place that turns errors into exit statuses."""

import errno
import inspect
import io
import os
import sys
import textwrap
from argparse import SUPPRESS, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dashlab.cli import commands, diffs, flags, scripts
from dashlab.cli.overwriting import guarding_inputs
from dashlab.cli.stopping import stopping_cleanly
from dashlab.features.convolutions import cli as convolutions
from dashlab.features.diagnosis.cli import commands as diagnosis
from dashlab.features.fusion.cli import commands as fusion
from dashlab.features.generation import cli as generation
from dashlab.features.lessons import cli as lessons
from dashlab.features.padding.cli import commands as padding
from dashlab.features.plan import cli as plan
from dashlab.features.report import cli as report
from dashlab.features.sizing import cli as sizing
from dashlab.features.strategies import cli as strategies
from dashlab.features.strides import cli as strides
from dashlab.jobs.systems import SYSTEMS, is_limited
from dashlab.records.errors import DashlabError, GateError, InputError
from dashlab.records.messages import plain

# Each has a list of COMMANDS.
_MODULES = (
    plan,
    scripts,
    commands,
    diffs,
    diagnosis,
    sizing,
    generation,
    strides,
    fusion,
    strategies,
    convolutions,
    padding,
    report,
    lessons,
)
# The help lists every command under what its user wants.
GROUPS = {
    "Start here": ["serve"],
    "My job ran out of memory": ["oom", "advise", "inspect", "ranks", "record", "replay", "compare"],
    "Will it fit?": ["predict", "plan", "fit", "run", "law", "shapes", "caches"],
    "What should I pad or compile?": [
        "buckets",
        "padding",
        "alignment",
        "fusion",
        "strategies",
        "convolutions",
        "copies",
    ],
    "Compare and share runs": ["diff", "report", "export"],
    "Teach me": ["strides", "warm"],
}
_HELP_WIDTH, _NAME_WIDTH = 100, 16


def serve(arguments: Namespace) -> None:
    """Open the dashboard. This is what dashlab does with no command."""
    from dashlab.server.start import start_server  # Streamlit is slow to import, and no other command needs it

    start_server(arguments.file, arguments.host, arguments.port, getattr(arguments, "scheduler", None))


def _add_serve_flags(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", help="a saved run, a snapshot, a folder of ranks or a model file to open")
    parser.add_argument("--host", help="the address to listen on; any but loopback makes the server shared")
    parser.add_argument("--port", type=flags.port, help="by default the first free one from 8501")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run jobs on this Dask cluster, not on this machine")


def build_parser() -> ArgumentParser:
    offered = [
        flags.Command(serve, [_add_serve_flags]),
        *(command for module in _MODULES for command in module.COMMANDS),
    ]
    by_name = {command.function.__name__: command for command in offered}
    about = {name: inspect.cleandoc(command.function.__doc__ or "") for name, command in by_name.items()}
    parser = flags.Parser(
        prog="dashlab",
        usage="%(prog)s [COMMAND] [--help]",
        description=_overview(about),
        epilog=textwrap.fill(SYSTEMS, _HELP_WIDTH),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.set_defaults(command=serve, file=None, host=None, port=None, output=None, model=None)
    subparsers = parser.add_subparsers(metavar="COMMAND", help=SUPPRESS, prog="dashlab")
    for name, (function, flag_groups) in by_name.items():
        subparser = subparsers.add_parser(name, description=about[name], formatter_class=RawDescriptionHelpFormatter)
        subparser.set_defaults(command=function)
        for add_group in flag_groups:
            add_group(subparser)
    return parser


def _overview(about: dict[str, str]) -> str:
    lines = ["See where PyTorch's memory goes when input shapes change, and what to change."]
    for title, names in GROUPS.items():
        lines += ["", title]
        for name in names:
            start, summary = f"  {name}".ljust(_NAME_WIDTH), about[name].partition("\n")[0]
            lines += textwrap.wrap(summary, _HELP_WIDTH, initial_indent=start, subsequent_indent=" " * _NAME_WIDTH)
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # on Windows, a pipe's encoding lacks most characters
    try:
        arguments = build_parser().parse_args(argv)
        if is_limited() and arguments.command is not serve:  # which always says so
            print(SYSTEMS, file=sys.stderr)
        if arguments.output == Path("-"):
            arguments.output = Path("/dev/stdout")
        with stopping_cleanly(), guarding_inputs(arguments.output, arguments.model):
            arguments.command(arguments)
        print(end="", flush=True)
    except DashlabError as error:
        with suppress(OSError):
            sys.stdout.flush()  # so that a log has the message after the output
        print(f"dashlab: {plain(str(error))}", file=sys.stderr)
        return 3 if isinstance(error, GateError) else 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        _discard_output()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        print(f"dashlab: Cannot write {error.filename or 'the output'}: {error.strerror}.", file=sys.stderr)
        _discard_output()
        return 1
    return 0


def _discard_output() -> None:
    """Python would otherwise complain again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
