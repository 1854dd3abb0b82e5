"""The `dashlab` command. This is the one place that turns errors into exit statuses."""

import argparse
import os
import sys
from collections.abc import Sequence

from dashlab.cli import (
    commands,
    flags,
    fusion_commands,
    model_commands,
    padding_commands,
    report_commands,
    room_commands,
    strategy_commands,
    stride_commands,
)
from dashlab.cli.output import plain
from dashlab.records.errors import DashlabError, InputError

_MODULES = (
    commands,
    model_commands,
    stride_commands,
    fusion_commands,
    strategy_commands,
    padding_commands,
    report_commands,
    room_commands,
)


def build_parser() -> argparse.ArgumentParser:
    parser = flags.Parser(prog="dashlab", description="See where PyTorch's memory goes when input shapes change.")
    parser.set_defaults(command=commands.serve, file=None, host=None, port=None)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in _MODULES:
        for function, flag_groups in module.COMMANDS:
            subparser = subparsers.add_parser(function.__name__, help=function.__doc__, description=function.__doc__)
            subparser.set_defaults(command=function)
            for add_group in flag_groups:
                add_group(subparser)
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
