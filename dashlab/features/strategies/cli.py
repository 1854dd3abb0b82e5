"""Commands about ways to compile and to convolve. Each docstring is its command's help."""

import argparse
from dataclasses import asdict, replace

from dashlab.analysis import convolution_choice as choice
from dashlab.analysis import strategy_sentences as words
from dashlab.analysis.strategy_plan import Plan
from dashlab.cli import flags
from dashlab.cli.output import print_result
from dashlab.cli.waiting import finish
from dashlab.jobs.validation import validate
from dashlab.records.convolutions import ConvolutionReport, Entry, Grid, PlanConvolutions, Race, TimeConvolutions
from dashlab.records.sizes import format_size, parse_size
from dashlab.records.strategies import STRATEGIES, StrategyReport, TimeStrategies, Tuning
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
    """Run five ways of compiling for changing shapes on one stream, and say when each pays back."""
    tuning = Tuning(arguments.ranges, arguments.cache_size, arguments.timed_shapes)
    chosen = [name for name in STRATEGIES if name in (arguments.strategy or STRATEGIES)]
    run = replace(flags.model_spec(arguments), compile="off")
    spec = TimeStrategies(run, chosen, tuning, arguments.reuse_kernels, arguments.capture_data)
    if arguments.preview:
        _print_plan(spec, arguments.json)
    else:
        _print_timings(finish(spec, not arguments.no_cache).read(StrategyReport), arguments.json)


def _print_plan(spec: TimeStrategies, as_json: bool) -> None:
    validate(spec)
    plan = Plan(spec.run.stream.shapes(), spec.tuning)
    routings = [plan.routing(name) for name in spec.strategies]
    rows = [[words.TITLES[r.name], f"{len(r.compile_steps):,}", words.MEANINGS[r.name]] for r in routings]
    lines = [words.plan_sentence(plan), "", *_table(["Strategy", "Compiles", "What it does"], rows), ""]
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
    lines = [words.verdict(report), "", *_table(titles, rows), "", *words.notes_of(report), words.method_text(report)]
    print_result(asdict(report), lines, as_json)


def whole_numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def add_convolution_flags(parser: argparse.ArgumentParser) -> None:
    add, usual = parser.add_argument, Grid()
    add("--sizes", type=whole_numbers, default=usual.sizes, metavar="N,N", help="of square images; default: 32 to 1024")
    add("--filters", type=whole_numbers, default=usual.filters, metavar="N,N", help="odd sizes; default: 3,7,15")
    add("--batch", type=int, default=usual.batch, metavar="N", help="default: %(default)s")
    add("--channels", type=int, default=usual.channels, metavar="N", help="both in and out; default: %(default)s")
    add("--device", type=str.lower, choices=["cpu", "cuda"], default=usual.device)
    add("--keep-filters", action="store_true", help="transform the filters once, as inference can")
    add("--max-workspace", default="1GiB", metavar="SIZE", help="skip what needs more, or none; default: %(default)s")
    add("--preview", action="store_true", help="only say what torch and the rule of thumb pick, without timing")


def convolutions(arguments: argparse.Namespace) -> None:
    """Time direct, im2col, Winograd and FFT convolution over sizes, beside what torch and a rule of thumb pick."""
    limit = None if arguments.max_workspace.lower() == "none" else parse_size(arguments.max_workspace)
    sizes = arguments.sizes, arguments.filters, arguments.batch, arguments.channels
    grid = Grid(*sizes, arguments.device, arguments.keep_filters, limit)
    spec = PlanConvolutions(grid) if arguments.preview else TimeConvolutions(grid)
    report = finish(spec, not arguments.no_cache).read(ConvolutionReport)
    titles = ["Size", "Filter", *choice.TITLES.values(), "Back end", "Rule", *["Fastest"] * (not arguments.preview)]
    rows = [_race_row(race)[: len(titles)] for race in report.races]
    lines = [choice.convolution_sentence(report), "", *_table(titles, rows), ""]
    lines += [f"Skipped: {text}" for text in choice.skips(report)]
    if times := [entry.time for race in report.races for entry in race.entries if entry.time]:
        lines += [f"Median time, its spread and workspace, measured on {times[0].device}.", choice.CAVEAT]
    else:
        lines.append("Workspace is computed.")
    print_result(asdict(report), [*lines, f"The rule of thumb: {choice.RULE}"], arguments.json)


def _race_row(race: Race) -> list[str]:
    def cell(entry: Entry) -> str:
        workspace = "" if entry.workspace_bytes is None else format_size(entry.workspace_bytes)
        if time := entry.time:
            return f"{format_seconds(time.median_s)} ±{(time.high_s - time.low_s) / time.median_s / 2:.0%}, {workspace}"
        return "skipped" if entry.skipped else workspace

    fastest = " or ".join(choice.TITLES[name] for name in (race.winner, *race.tied) if name)
    return [str(race.size), str(race.filter), *map(cell, race.entries), race.backend, choice.TITLES[race.rule], fastest]


def _table(titles: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in [titles, *rows]]


COMMANDS = [
    flags.Command(strategies, [flags.add_model, add_strategy_flags, flags.add_common]),
    flags.Command(convolutions, [add_convolution_flags, flags.add_common]),
]
