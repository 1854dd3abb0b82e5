"""The command that times ways of compiling. Its docstring is its help."""

import argparse
from dataclasses import asdict, replace

from dashlab.cli import flags
from dashlab.cli.output import print_result, table_lines
from dashlab.cli.waiting import finish
from dashlab.features.strategies.analysis import sentences as words
from dashlab.features.strategies.analysis.routes import RoutePlan
from dashlab.features.strategies.records import STRATEGIES, StrategyReport, TimeStrategies, Tuning
from dashlab.jobs.validation import validate
from dashlab.records.sizes import format_size
from dashlab.records.timings import format_seconds


def add_strategy_flags(parser: argparse.ArgumentParser) -> None:
    add, usual = parser.add_argument_group("strategies").add_argument, Tuning()
    add("--strategy", action="append", type=str.lower, choices=STRATEGIES, help="repeat it for several; default: all")
    add("--ranges", type=int, default=usual.ranges, metavar="N", help="of the adaptive strategy; default: %(default)s")
    add(
        "--cache-size",
        type=int,
        default=usual.cache_size,
        metavar="N",
        help="the JIT's, in shapes; default: %(default)s",
    )
    add("--timed-shapes", type=int, default=usual.timed_shapes, metavar="N", help="sample a stream that has more")
    add("--reuse-kernels", action="store_true", help="compile with a warm cache, instead of an empty one for each path")
    add("--capture-data", action="store_true", help="keep .item() and sizes that depend on data inside the graph")
    add("--preview", action="store_true", help="only count each strategy's compiles, which needs no compiler")


def strategies(arguments: argparse.Namespace) -> None:
    """Run five ways of compiling for changing shapes on one stream, and say when each pays back.

    - conservative compiles the outermost submodules that get the same sizes at every timed shape.
    - dynamic compiles one graph, with dynamic=True.
    - adaptive compiles a graph for each of a few ranges. Sizes 0 and 1 run eagerly.
    - jit compiles a static graph for each shape, and drops the least recently used.
    - hybrid has static graphs for the three commonest shapes, and the dynamic graph for the rest.

    Payback is the compile time divided by the time saved on a request. There is none unless the
    quartiles are apart and the gain is over 5%. A strategy whose outputs differ from eager's is never
    recommended. A recompile that only an untimed shape would cause is not seen.

    Timing needs a C++ compiler and Python's headers, or on CUDA, Triton and a C compiler.

    --ranges is at most 8, and --timed-shapes at most 64. A path that fails to compile runs eagerly.
    Near the limit on a job's time, the remaining strategies are skipped and named.
    """
    tuning = Tuning(arguments.ranges, arguments.cache_size, arguments.timed_shapes)
    chosen = [name for name in STRATEGIES if name in (arguments.strategy or STRATEGIES)]
    run = replace(flags.model_spec(arguments), compile="off")
    spec = TimeStrategies(run, chosen, tuning, arguments.reuse_kernels, arguments.capture_data)
    if arguments.preview:
        _print_plan(spec, arguments.json)
    else:
        _print_timings(finish(spec, not arguments.no_cache), arguments.json)


def _print_plan(spec: TimeStrategies, as_json: bool) -> None:
    validate(spec)
    plan = RoutePlan(spec.run.stream.shapes(), spec.tuning)
    routings = [plan.routing(name) for name in spec.strategies]
    rows = [[words.TITLES[r.name], f"{len(r.compile_steps):,}", words.MEANINGS[r.name]] for r in routings]
    lines = [words.plan_sentence(plan), "", *table_lines(["Strategy", "Compiles", "What it does"], rows), ""]
    lines.append("Computed from the shapes. A model that branches on a size needs more compiles.")
    print_result({"strategies": list(map(asdict, routings)), "provenance": "computed"}, lines, as_json)


def _print_timings(report: StrategyReport, as_json: bool) -> None:
    rows = [
        [
            words.TITLES[result.name],
            f"{format_seconds(result.compile_s)}, {result.cache}" if result.cache else "",
            str(result.steady),
            format_size(result.peak_requested_bytes),
            words.payback_text(result, report.strategies[0].steady),
            words.checks_text(result),
        ]
        for result in report.strategies
    ]
    titles = ["Strategy", "Compiling", "A request (quartiles)", "Peak requested", "Pays back after", "Outputs"]
    lines = [
        words.verdict(report),
        "",
        *table_lines(titles, rows),
        "",
        *words.notes_of(report),
        words.method_text(report),
    ]
    print_result(asdict(report), lines, as_json)


COMMANDS = [flags.Command(strategies, [flags.add_model, add_strategy_flags, flags.add_common])]
