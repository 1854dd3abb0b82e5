"""One function for each command. Its docstring is its help."""

import sys
from argparse import Namespace
from collections.abc import Callable

from dashlab.allocators.replay import check_choice
from dashlab.cli import flags
from dashlab.cli.output import plain, print_summary
from dashlab.formats.atomic import check_writable
from dashlab.formats.run_writer import save_run
from dashlab.jobs.launch import FreshLauncher
from dashlab.jobs.runner import Runner
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.specs import Open, Record, Replay, RunSpec

Command = Callable[[Namespace], None]


def serve(arguments: Namespace) -> None:
    """Open the dashboard. This is what dashlab does with no command."""
    from dashlab.server.start import start_server  # Streamlit is slow to import, and no other command needs it

    start_server(arguments.file, arguments.host, arguments.port)


def run(arguments: Namespace) -> None:
    """Run a model over a stream of shapes, and report its memory."""
    _record_and_replay(flags.model_spec(arguments), arguments, always_replay=False)


def inspect(arguments: Namespace) -> None:
    """Report the memory of a saved run or a snapshot, as it was recorded."""
    print_summary(_finish(flags.file_spec(arguments), use_cache=not arguments.no_cache), arguments.json)


def replay(arguments: Namespace) -> None:
    """Replay a saved run or a snapshot under another allocator, other settings or another capacity."""
    _record_and_replay(flags.file_spec(arguments), arguments, always_replay=True)


def _record_and_replay(spec: Record | Open, arguments: Namespace, always_replay: bool) -> None:
    check_choice(flags.allocator_choice(arguments, AllocatorChoice()))
    if arguments.output:
        check_writable(arguments.output)
    use_cache = not arguments.no_cache
    original = result = _finish(spec, use_cache)
    choice = flags.allocator_choice(arguments, original.default_choice)
    recorded = original.placement.origin == "recorded"
    if choice != original.placement.choice or (recorded and always_replay):
        result = _finish(Replay(spec, choice), use_cache)
    if arguments.output:
        # Real addresses cannot be had again, and any replay can.
        save_run(original if recorded else result, arguments.output)
    print_summary(result, arguments.json)


def _finish(spec: RunSpec, use_cache: bool) -> Run:
    runner = Runner(FreshLauncher())
    job = runner.submit(spec, use_cache)
    try:
        while not job.finished.wait(0.2):
            if sys.stderr.isatty():
                print(f"\r\x1b[K{plain(job.progress.text)[:78]}", end="", file=sys.stderr, flush=True)
    finally:
        runner.release(job)
        job.finished.wait()
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    return job.run()
