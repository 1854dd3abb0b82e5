"""One function for each command. Its docstring is its help."""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from dashlab.allocators.replay import check_choice
from dashlab.allocators.settings import parse_alloc_conf
from dashlab.analysis.explored import Explored
from dashlab.analysis.export import snapshot_bytes
from dashlab.analysis.oom import diagnose
from dashlab.analysis.what_if import usual_choices
from dashlab.cli import flags
from dashlab.cli.advice_output import print_comparison, print_report
from dashlab.cli.output import print_diagnosis, print_summary
from dashlab.cli.waiting import finish
from dashlab.formats.atomic import check_writable, write_atomically
from dashlab.formats.oom_message import read_oom_file
from dashlab.formats.run_writer import save_run
from dashlab.jobs.validation import validate
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.outcomes import Comparison, Report
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.specs import Advise, Compare, Open, Record, Replay


def serve(arguments: Namespace) -> None:
    """Open the dashboard. This is what dashlab does with no command."""
    from dashlab.server.start import start_server  # Streamlit is slow to import, and no other command needs it

    start_server(arguments.file, arguments.host, arguments.port, getattr(arguments, "scheduler", None))


def run(arguments: Namespace) -> None:
    """Run a model over a stream of shapes, and report its memory."""
    _record_and_replay(flags.model_spec(arguments), arguments, always_replay=False)


def inspect(arguments: Namespace) -> None:
    """Report the memory of a saved run or a snapshot, as it was recorded."""
    print_summary(finish(flags.file_spec(arguments), not arguments.no_cache).run(), arguments.json, arguments.search)


def replay(arguments: Namespace) -> None:
    """Replay a saved run or a snapshot under another allocator, other settings or another capacity."""
    _record_and_replay(flags.file_spec(arguments), arguments, always_replay=True)


def compare(arguments: Namespace) -> None:
    """Replay a saved run or a snapshot under the usual settings and allocators, side by side."""
    spec, opened, choice = _open_with_choice(arguments)
    job = finish(Compare(spec, usual_choices(choice), find_capacity=not arguments.quick), not arguments.no_cache)
    print_comparison(opened, job.read(Comparison), arguments.json)


def advise(arguments: Namespace) -> None:
    """Search for changes that lower the reserved peak or get past a failure, and rank them by replay."""
    spec, opened, choice = _open_with_choice(arguments)
    print_report(opened, finish(Advise(spec, choice), not arguments.no_cache).read(Report), arguments.json)


def export(arguments: Namespace) -> None:
    """Write a saved run as a PyTorch memory snapshot, for memory_viz and other tools."""
    check_writable(arguments.output, flags.file_spec(arguments).path)
    opened = finish(flags.file_spec(arguments), not arguments.no_cache).run()
    with write_atomically(arguments.output) as file:
        file.write(snapshot_bytes(Explored(opened)))
    print_summary(opened, arguments.json)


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
    opened = finish(spec, not arguments.no_cache).run()
    default = replace(opened.default_choice, alloc_conf=opened.placement.choice.alloc_conf)
    return spec, opened, flags.allocator_choice(arguments, default)


def _record_and_replay(spec: Record | Open, arguments: Namespace, always_replay: bool) -> None:
    check_choice(flags.allocator_choice(arguments, AllocatorChoice()))
    if arguments.output:
        check_writable(arguments.output, spec.path if isinstance(spec, Open) else spec.model)
    use_cache = not arguments.no_cache
    original = result = finish(spec, use_cache).run()
    choice = flags.allocator_choice(arguments, original.default_choice)
    recorded = original.placement.origin == "recorded"
    if choice != original.placement.choice or (recorded and always_replay):
        result = finish(Replay(spec, choice), use_cache).run()
    if arguments.output:
        # Real addresses cannot be had again, and any replay can.
        save_run(original if recorded else result, arguments.output)
    print_summary(result, arguments.json)
    if isinstance(spec, Record) and result.source.error:
        raise InputError(result.source.error)


def _add_serve_flags(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", help="a saved run, a memory snapshot or a model file to open")
    parser.add_argument("--host", help="the address to listen on; any but loopback makes the server shared")
    parser.add_argument("--port", type=flags.port, help="by default the first free one from 8501")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run jobs on this Dask cluster, not on this machine")


def _add_search(parser: ArgumentParser) -> None:
    parser.add_argument("--search", metavar="WORDS", help="list the lines whose stacks have these words")


def _add_quick(parser: ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="do not search for the smallest capacities")


def _add_export_flags(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")


def _add_oom_flags(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="a log, an error message or a memory_summary(); - for standard input")
    parser.add_argument("--alloc-conf", metavar="STR", help="the job's PYTORCH_CUDA_ALLOC_CONF, if it had one")


COMMANDS = [
    flags.Command(serve, [_add_serve_flags]),
    flags.Command(run, [flags.add_model, flags.add_replay, flags.add_saving, flags.add_common]),
    flags.Command(inspect, [flags.add_file, _add_search, flags.add_common]),
    flags.Command(replay, [flags.add_file, flags.add_replay, flags.add_saving, flags.add_common]),
    flags.Command(compare, [flags.add_file, flags.add_replay, _add_quick, flags.add_common]),
    flags.Command(advise, [flags.add_file, flags.add_replay, flags.add_common]),
    flags.Command(export, [flags.add_file, _add_export_flags, flags.add_common]),
    flags.Command(oom, [_add_oom_flags, flags.add_json]),
]
