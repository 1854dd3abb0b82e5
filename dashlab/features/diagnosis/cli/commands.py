"""Commands that say what to change. Each docstring is its command's help."""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from dashlab.allocators.replay import check_choice
from dashlab.allocators.settings import parse_alloc_conf
from dashlab.cli import flags
from dashlab.cli.waiting import finish
from dashlab.features.diagnosis.analysis.oom import diagnose
from dashlab.features.diagnosis.analysis.side_by_side import usual_choices
from dashlab.features.diagnosis.cli.output import print_comparison, print_diagnosis, print_report
from dashlab.features.diagnosis.formats import read_oom_file
from dashlab.features.diagnosis.records.advice import Advise, Compare
from dashlab.jobs.validation import validate
from dashlab.records import limits
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.specs import Open


def compare(arguments: Namespace) -> None:
    """Replay a saved run or a snapshot under the usual settings and allocators, side by side."""
    spec, opened, choice = _open_with_choice(arguments)
    comparison = finish(Compare(spec, usual_choices(choice), find_capacity=not arguments.quick), not arguments.no_cache)
    print_comparison(opened, comparison, arguments.json)


def advise(arguments: Namespace) -> None:
    """Search for changes that lower the reserved peak or get past a failure, and rank them by replay."""
    spec, opened, choice = _open_with_choice(arguments)
    print_report(opened, finish(Advise(spec, choice), not arguments.no_cache), arguments.json)


def oom(arguments: Namespace) -> None:
    """Explain an out-of-memory error, or the output of torch.cuda.memory_summary()."""
    if arguments.file == "-":
        data = sys.stdin.buffer.read(limits.FILE_BYTES.value + 1)
        limits.FILE_BYTES.check(len(data), "The input is too large")
    else:
        validate(Open(arguments.file, arguments.file))
        data = Path(arguments.file).read_bytes()
    message = read_oom_file(data, "The input" if arguments.file == "-" else Path(arguments.file).name)
    if arguments.alloc_conf and parse_alloc_conf(arguments.alloc_conf).expandable_segments:
        message = replace(message, expandable_segments=message.expandable_segments is not False)
    print_diagnosis(message, diagnose(message), arguments.json)


def _open_with_choice(arguments: Namespace) -> tuple[Open, Run, AllocatorChoice]:
    """Starts from what `replay` would, but with the settings that a run was saved under, since those are on."""
    check_choice(flags.allocator_choice(arguments, AllocatorChoice()))
    spec = flags.file_spec(arguments)
    opened = finish(spec, not arguments.no_cache)
    default = replace(opened.default_choice, alloc_conf=opened.placement.choice.alloc_conf)
    return spec, opened, flags.allocator_choice(arguments, default)


def _add_quick(parser: ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="do not search for the smallest capacities")


def _add_oom_flags(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="a log, an error message or a memory_summary(); - for standard input")
    parser.add_argument("--alloc-conf", metavar="STR", help="the job's PYTORCH_CUDA_ALLOC_CONF, if it had one")


COMMANDS = [
    flags.Command(compare, [flags.add_file, flags.add_replay, _add_quick, flags.add_common]),
    flags.Command(advise, [flags.add_file, flags.add_replay, flags.add_common]),
    flags.Command(oom, [_add_oom_flags, flags.add_json]),
]
