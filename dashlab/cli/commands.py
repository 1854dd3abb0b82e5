"""Commands about a run. Each docstring is its command's help."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from dashlab.allocators.replay import check_choice
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.opening.export import snapshot_bytes
from dashlab.analysis.opening.provenance import export_warnings
from dashlab.analysis.whole.runs import with_step
from dashlab.cli import flags
from dashlab.cli.files import add_file, file_spec
from dashlab.cli.gate import add_gate, check_gate
from dashlab.cli.summary import print_summary
from dashlab.cli.waiting import finish
from dashlab.formats.atomic import write_atomically
from dashlab.formats.run_writer import save_run
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.specs import Open, Record, Replay


def run(arguments: Namespace) -> None:
    """Run a model over a stream of shapes, and report its memory.

    The model runs for real on the CPU, unless you give --predict, --target or --device cuda. Before a
    real run on the CPU, its largest step is predicted, so the model's top-level code runs twice. A step
    that would pass the limit on a job's memory is refused.

    A prediction takes every row of a log, if the model has formulas. Otherwise 30 rows are sampled
    evenly, with the largest among them, unless you give --steps all. Rows are counted from 1, without
    the header. For one seed, every order holds the same shapes.

    --no-kernel-caches sets ONEDNN_PRIMITIVE_CACHE_CAPACITY=0 and LRU_CACHE_CAPACITY=1. Try it if a CPU
    run's resident memory grows with the number of distinct shapes while its tensors do not.
    """
    spec = flags.model_spec(arguments, predicts_whole_logs=True)
    if spec.predict and (choice := flags.allocator_choice(arguments, spec.placed_under)) != spec.placed_under:
        spec = replace(spec, choice=choice)  # so that the failure under these flags is the one that a trace checks
    _record_and_replay(spec, arguments, always_replay=False)


def inspect(arguments: Namespace) -> None:
    """Report the memory of a saved run or a snapshot, as it was recorded.

    A snapshot with no history has only its final state. In JSON, has_history is then false, and the
    peaks are those of that state.

    ooms counts every failed request, and caught_ooms those after which the program went on, as cuDNN
    does when a workspace is refused. failure is the first that was not caught.
    """
    opened, step = _with_shown_step(finish(file_spec(arguments), not arguments.no_cache), arguments)
    print_summary(opened, arguments.json, arguments.search, step, arguments.by)
    check_gate(opened, arguments)


def replay(arguments: Namespace) -> None:
    """Replay a saved run or a snapshot under another allocator, other settings or another capacity.

    The flags change the settings and the capacity that the file was saved with. With no flag, a run
    that was not recorded on CUDA goes back to the defaults. A CUDA recording replays from its own first
    state under its own settings, and otherwise from an empty allocator. -o keeps a CUDA recording's
    real placement.

    Under other settings, a run that was computed from formulas can fail at a step that no trace has
    checked. To have it checked, give the settings to 'dashlab run' itself.
    """
    _record_and_replay(file_spec(arguments), arguments, always_replay=True)


def export(arguments: Namespace) -> None:
    """Write a saved run as a PyTorch memory snapshot, for memory_viz and other tools.

    The snapshot keeps sizes, addresses, streams and stacks, but its format has no place for modules. Of
    a long stream, it holds only the steps whose blocks were kept.
    """
    opened, step = _with_shown_step(finish(file_spec(arguments), not arguments.no_cache), arguments)
    with write_atomically(arguments.output) as file:
        file.write(snapshot_bytes(AnalysedRun(opened)))
    exported = replace(opened, warnings=opened.warnings + export_warnings(opened))
    print_summary(exported, arguments.json, shown_step=step, by=arguments.by)
    check_gate(opened, arguments)


def _record_and_replay(spec: Record | Open, arguments: Namespace, always_replay: bool) -> None:
    check_choice(flags.allocator_choice(arguments, AllocatorChoice()))
    use_cache = not arguments.no_cache
    original = result = finish(spec, use_cache)
    # With no flag, `replay` under a saved replay's own settings would only repeat `inspect`.
    start = original.default_choice if always_replay and not flags.has_replay_flags(arguments) else original.own_choice
    choice = flags.allocator_choice(arguments, start)
    recorded = original.placement.origin == "recorded"
    if choice != original.placement.choice or (recorded and always_replay):
        result = finish(Replay(spec, choice), use_cache)
    if arguments.output:
        # Real addresses cannot be had again, and any replay can.
        save_run(original if recorded else result, arguments.output)
    result, step = _with_shown_step(result, arguments)
    print_summary(result, arguments.json, shown_step=step, by=arguments.by)
    check_gate(result, arguments)
    if isinstance(spec, Record) and result.source.error:
        raise InputError(result.source.error)


def _with_shown_step(run: Run, arguments: Namespace) -> tuple[Run, int | None]:
    if arguments.show_step is None:
        return run, None
    return with_step(run, arguments.show_step - 1), arguments.show_step - 1


def _add_shown_step(parser: ArgumentParser) -> None:
    parser.add_argument("--show-step", type=flags.positive, metavar="N", help="also list what fills this step's peak")


def _add_search(parser: ArgumentParser) -> None:
    parser.add_argument("--search", metavar="WORDS", help="list the lines whose stacks have these words")


def _add_export_flags(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the snapshot to write")


_OF_A_SUMMARY = [_add_shown_step, flags.add_by, add_gate, flags.add_common]
COMMANDS = [
    flags.Command(run, [flags.add_model, flags.add_replay, flags.add_saving, *_OF_A_SUMMARY]),
    flags.Command(inspect, [add_file, _add_search, *_OF_A_SUMMARY]),
    flags.Command(replay, [add_file, flags.add_replay, flags.add_saving, *_OF_A_SUMMARY]),
    flags.Command(export, [add_file, _add_export_flags, *_OF_A_SUMMARY]),
]
