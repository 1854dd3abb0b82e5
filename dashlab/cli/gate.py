"""The flags that turn a command into a check for CI."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.answers.gate import Gate, why_unchecked
from dashlab.records.errors import GateError, InputError
from dashlab.records.run import Run
from dashlab.records.sizes import parse_size


def add_gate(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("gate", "Each exits with status 3, after the usual output.").add_argument
    add("--fail-above", type=_size, metavar="SIZE", help="if the reserved peak is larger than this, such as 20GiB")
    add("--fail-on-oom", action="store_true", help="if a request runs out of memory")


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except InputError as error:
        raise ArgumentTypeError(str(error).rstrip(".")) from None


def gate_of(arguments: Namespace) -> Gate:
    return Gate(arguments.fail_above, arguments.fail_on_oom)


def check_gate(run: Run, arguments: Namespace) -> None:
    if not (gate := gate_of(arguments)):
        return
    analysed = AnalysedRun(run)
    if breach := gate.breach_by(analysed):
        raise GateError(breach)
    if reason := why_unchecked(analysed):
        raise InputError(f"Cannot tell whether it keeps to the limit. {reason}")
    if weakness := gate.weakness(analysed):
        print(f"dashlab: {weakness}", file=sys.stderr)
