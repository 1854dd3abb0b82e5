"""Commands that say what to change. Each docstring is its command's help."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from dashlab.allocators.replay import check_choice
from dashlab.allocators.settings import parse_alloc_conf
from dashlab.cli import flags
from dashlab.cli.files import add_file, file_spec
from dashlab.cli.waiting import finish
from dashlab.features.diagnosis.analysis.oom import diagnose
from dashlab.features.diagnosis.analysis.side_by_side import usual_choices
from dashlab.features.diagnosis.cli.output import print_comparison, print_diagnosis, print_report
from dashlab.features.diagnosis.formats import read_oom_file
from dashlab.features.diagnosis.records.advice import Advise, Compare
from dashlab.jobs.validation import validate
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.specs import Open


def compare(arguments: Namespace) -> None:
    """Replay a saved run or a snapshot under the usual settings and allocators, side by side.

    A row that fails shows only its first failure, since skipping a request lowers every other figure.
    The smallest capacity is found by bisection, to within 0.5%. It can be below the reserved peak,
    because a full device flushes its cache. A smaller device can succeed where a larger one fails, so a
    still smaller capacity may exist.
    """
    spec, opened, choice = _open_with_choice(arguments)
    comparison = finish(Compare(spec, usual_choices(choice), find_capacity=not arguments.quick), not arguments.no_cache)
    print_comparison(opened, comparison, arguments.json)


def advise(arguments: Namespace) -> None:
    """Search for changes that lower the reserved peak or get past a failure, and rank them by replay.

    A change counts if it has no failure where the run had one, or else saves at least 0.5% and 2 MiB.
    It must beat both the recording and a replay from an empty allocator, since a fresh start tidies a
    cache by itself. Its price in driver calls is counted against that replay, which is fresh_start in
    JSON. Another order of the steps is tried only if their shapes are known.
    """
    spec, opened, choice = _open_with_choice(arguments)
    print_report(opened, finish(Advise(spec, choice), not arguments.no_cache), arguments.json)


def oom(arguments: Namespace) -> None:
    """Explain an out-of-memory error, or the output of torch.cuda.memory_summary().

    The diagnosis is the first of these that fits: host_memory, request_exceeds_device,
    memory_fraction_cap, refused_despite_free_memory, other_process, fragmentation, graph_pools,
    truly_full and insufficient_information.

    Of several errors, the first with the most figures is explained, and the others are listed. A
    memory_summary() does not give the card's size, so include the error too.
    """
    was_expandable = arguments.alloc_conf and parse_alloc_conf(arguments.alloc_conf).expandable_segments
    if arguments.file == "-":
        if sys.stdin.isatty():
            print("Paste the error, and then press Enter and Ctrl-D.", file=sys.stderr)
        message = read_oom_file(sys.stdin.buffer, "The input")
    else:
        validate(Open(arguments.file, arguments.file))
        with Path(arguments.file).open("rb") as file:
            message = read_oom_file(file, Path(arguments.file).name)
    if was_expandable:
        message = message.with_expandable_segments()
    print_diagnosis(message, diagnose(message), arguments.json)


def _open_with_choice(arguments: Namespace) -> tuple[Open, Run, AllocatorChoice]:
    check_choice(flags.allocator_choice(arguments, AllocatorChoice()))
    spec = file_spec(arguments)
    opened = finish(spec, not arguments.no_cache)
    return spec, opened, flags.allocator_choice(arguments, opened.own_choice)


def _add_quick(parser: ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="do not search for the smallest capacities")


def _add_oom_flags(parser: ArgumentParser) -> None:
    about = "a log, an error message or a memory_summary(); by default, or with -, standard input"
    parser.add_argument("file", nargs="?", default="-", help=about)
    parser.add_argument("--alloc-conf", metavar="STR", help="the job's PYTORCH_CUDA_ALLOC_CONF, if it had one")


COMMANDS = [
    flags.Command(compare, [add_file, flags.add_replay, _add_quick, flags.add_common]),
    flags.Command(advise, [add_file, flags.add_replay, flags.add_common]),
    flags.Command(oom, [_add_oom_flags, flags.add_json]),
]
