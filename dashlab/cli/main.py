"""The `dashlab` command. This is the one place that turns errors into exit statuses."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from dashlab.cli import commands, flags, model_commands
from dashlab.cli.output import plain
from dashlab.records.errors import DashlabError, InputError


def build_parser() -> argparse.ArgumentParser:
    parser = flags.Parser(prog="dashlab", description="See where PyTorch's memory goes when input shapes change.")
    parser.set_defaults(command=commands.serve, file=None, host=None, port=None)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")

    def add(command: commands.Command) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        subparser.set_defaults(command=command)
        return subparser

    serve = add(commands.serve)
    serve.add_argument("file", nargs="?", help="a saved run, a memory snapshot or a model file to open")
    serve.add_argument("--host", help="the address to listen on; any but loopback makes the server shared")
    serve.add_argument("--port", type=flags.port, help="by default the first free one from 8501")

    job_parsers = {}
    for command, groups in (
        (commands.run, [flags.add_model, flags.add_replay, flags.add_saving]),
        (commands.inspect, [flags.add_file]),
        (commands.replay, [flags.add_file, flags.add_replay, flags.add_saving]),
        (commands.compare, [flags.add_file, flags.add_replay]),
        (commands.advise, [flags.add_file, flags.add_replay]),
        (commands.export, [flags.add_file]),
        (model_commands.shapes, [flags.add_model]),
        (model_commands.fit, [flags.add_model, flags.add_replay, model_commands.add_fit_flags]),
    ):
        subparser = job_parsers[command.__name__] = add(command)
        for add_group in [*groups, flags.add_common]:
            add_group(subparser)
    job_parsers["inspect"].add_argument(
        "--search", metavar="WORDS", help="list the lines whose stacks have these words"
    )
    job_parsers["compare"].add_argument(
        "--quick", action="store_true", help="do not search for the smallest capacities"
    )
    job_parsers["export"].add_argument("-o", "--output", type=Path, required=True, metavar="FILE")

    oom = add(commands.oom)
    oom.add_argument("file", help="a log, an error message or a memory_summary(); - for standard input")
    oom.add_argument("--alloc-conf", metavar="STR", help="the job's PYTORCH_CUDA_ALLOC_CONF, if it had one")
    flags.add_json(oom)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = build_parser().parse_args(argv)
        arguments.command(arguments)
    except DashlabError as error:
        print(f"dashlab: {plain(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
