"""Commands about padding, buckets and alignment. Each docstring is its command's help."""

import json
from argparse import Namespace
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from dashlab.cli import flags
from dashlab.cli.output import print_result, table_lines
from dashlab.cli.run_options import option_values
from dashlab.cli.waiting import finish
from dashlab.features.padding.analysis import sentences as say
from dashlab.features.padding.analysis.alignment import (
    RULE,
    concerns_cublas,
    judge,
    misses,
    rule_sentence,
    sweep_job,
    throughput_sentence,
)
from dashlab.features.padding.analysis.policies import Policy
from dashlab.features.padding.analysis.policy_streams import Feed, memory_job, time_job
from dashlab.features.padding.analysis.traffic import Traffic
from dashlab.features.padding.cli import flags as padding_flags
from dashlab.features.padding.records.alignment import ListProducts, SweepSquares
from dashlab.features.padding.records.studies import PolicyTimes
from dashlab.formats.atomic import check_writable, write_atomically
from dashlab.records.cards import parse_capacity
from dashlab.records.errors import InputError
from dashlab.records.messages import Message
from dashlab.records.placement import AllocatorChoice
from dashlab.records.plurals import count_of
from dashlab.records.shapes import DEFAULT_STEPS
from dashlab.records.sizes import format_size
from dashlab.records.specs import RUN_OPTIONS, Record


def buckets(arguments: Namespace) -> None:
    """Find the bucket boundaries that waste least on a log of lengths."""
    if arguments.output:
        check_writable(arguments.output, arguments.log)
    traffic, settings, _ = padding_flags.read_traffic(arguments)
    policy = settings.planned(traffic.log.is_images)
    result, python = say.plan_as_json(traffic, policy), say.plan_as_python(traffic, policy)
    if arguments.output:
        with write_atomically(arguments.output) as file:
            file.write((python if arguments.output.suffix == ".py" else json.dumps(result, indent=2) + "\n").encode())
    log = traffic.log
    lines = [f"{log.name}: {' × '.join(log.columns)}, {count_of(len(log), 'request')}"]
    lines += [say.plan_sentence(traffic, policy), "", f"  {', '.join(map(say.format_bucket, traffic.buckets(policy)))}"]
    print_result(result, [*lines, "", "Computed from the log."], arguments.json)


@dataclass
class _PolicyReport:
    """What `padding` prints. It starts with the waste, and memory and time add to it."""

    rows: dict[str, dict[str, Any]]  # of the JSON, by policy
    columns: dict[str, list[str]]  # of the table, by title
    provenance: dict[str, str]
    notes: list[str]
    warnings: list[str]
    errors: dict[str, Message] = field(default_factory=dict)  # by policy


def padding(arguments: Namespace) -> None:
    """Compare padding policies on a log or a stream: their waste, their shapes, and a model's memory and time."""
    if (arguments.memory or arguments.time) and not arguments.model:
        raise InputError("--memory and --time need a model, as in --model transformer.")
    traffic, settings, run_and_feed = padding_flags.read_traffic(arguments)
    policies = traffic.policies(settings)
    report = _waste_report(traffic, policies, settings.batch)
    if arguments.compile not in (None, "off"):
        report.warnings.append("The policies are run without compiling.")
    if run_and_feed:
        run, feed = run_and_feed
        if arguments.memory:
            _add_memory(report, arguments, run=run, feed=feed, traffic=traffic, policies=policies)
        if arguments.time:
            _add_time(report, finish(time_job(run, feed, traffic, policies), not arguments.no_cache))
    result = say.log_as_json(traffic) | {
        "policies": list(report.rows.values()),
        "provenance": report.provenance,
        "warnings": report.warnings + [f"{name}: {error}" for name, error in report.errors.items()],
    }
    lines = [say.policies_sentence(traffic, settings), "", *_column_lines(report.columns), "", *report.notes]
    print_result(result, lines, arguments.json)


def _waste_report(traffic: Traffic, policies: list[Policy], batch: int) -> _PolicyReport:
    rows: dict[str, dict[str, Any]] = {
        p.name: {"name": p.name, "kind": p.kind, **asdict(traffic.waste(p))} for p in policies
    }
    columns = {"Policy": list(rows), "Padding": [f"{row['padding_fraction']:.1%}" for row in rows.values()]}
    if traffic.cost:
        columns["Of FLOPs"] = [f"{row['wasted_flops_fraction']:.1%}" for row in rows.values()]
    columns["Shapes"] = [f"{row['distinct_shapes']:,}" for row in rows.values()]
    columns["Top three"] = [f"{row['top_three_share']:.0%}" for row in rows.values()]
    columns["Worst batch"] = [str(traffic.waste(policy).worst_batch) for policy in policies]
    warnings = traffic.log.warnings + [w for p in policies if p.kind == "own" for w in say.list_warnings(traffic, p)]
    notes = [f"Computed from {count_of(len(traffic.log), 'request')}, in batches of {batch:,}."]
    if traffic.cost:
        notes.append(say.cost_sentence(traffic.cost, traffic.log.is_images))
    return _PolicyReport(rows, columns, provenance={"waste": "computed"}, notes=notes, warnings=warnings)


def _add_memory(
    report: _PolicyReport, arguments: Namespace, *, run: Record, feed: Feed, traffic: Traffic, policies: list[Policy]
) -> None:
    choice = flags.allocator_choice(arguments, AllocatorChoice(capacity_bytes=parse_capacity(run.target)))
    steps = run.stream.steps or DEFAULT_STEPS
    job = memory_job(run, feed, traffic=traffic, policies=policies, steps=steps, choice=choice)
    weighing = finish(job, not arguments.no_cache)
    memory = [weighing.memory.get(name) for name in report.rows]
    report.columns["Reserved"] = [
        "-" if not m else "fails" if m.ooms else format_size(m.peak_reserved_bytes) for m in memory
    ]
    report.columns["Frag."] = [f"{m.fragmentation:.0%}" if m else "-" for m in memory]
    for row, figures in zip(report.rows.values(), memory, strict=True):
        row["memory"] = figures and asdict(figures)
    report.provenance |= {"requests": weighing.requests, "placement": "replayed"}
    report.notes.append(say.memory_sentence(traffic, policies, weighing, run.stream.order))
    report.notes.append(f"Requests {weighing.requests}. Placement replayed: {choice}.")
    report.warnings += weighing.warnings
    sampling = say.sampling_sentence(traffic, policies, steps, run.stream.order)
    if any(row["batches"] > steps for row in report.rows.values()):
        report.warnings.append(sampling)
    else:
        report.notes.append(sampling)
    report.errors |= weighing.errors


def _add_time(report: _PolicyReport, times: PolicyTimes) -> None:
    report.columns["Time per request"] = [str(times.per_request.get(name, "-")) for name in report.rows]
    for name, row in report.rows.items():
        row["time_per_request"] = asdict(times.per_request[name]) if name in times.per_request else None
    measured = f"measured on {next(iter(times.per_request.values())).device}"
    report.provenance["time"] = measured
    report.notes.append(f"Time {measured}, on batches that stand for the rest; quartiles in brackets.")
    report.errors |= times.errors


def alignment(arguments: Namespace) -> None:
    """Measure whether padding a size to a multiple pays on this device, and list a model's unaligned products."""
    run, cached = arguments.model and flags.model_spec(arguments), not arguments.no_cache
    if run:
        dtype, autocast, device = run.dtype, run.autocast, run.device
    else:
        options = option_values(arguments, RUN_OPTIONS)
        dtype, autocast, device = options["dtype"], options["autocast"], options["device"]
    if autocast != "off":
        dtype = autocast
    sizes, multiple = padding_flags.operation_sizes(arguments), arguments.multiple_of
    sweep = sweep_job(arguments.op, sizes, vary=arguments.vary, multiple=multiple, dtype=dtype, device=device)
    times = finish(sweep, cached)
    squares = finish(SweepSquares(dtype, device), cached)
    verdict = judge(times, sweep.vary, sweep.fixed[sweep.vary], multiple)
    provenance = {"time": f"measured on {times[0].time.device}"}
    result: dict[str, Any] = {"verdict": verdict.name, "provenance": provenance}
    result |= {"sizes": list(map(asdict, times)), "squares": list(map(asdict, squares))}
    table = {sweep.vary: [str(t.size) for t in times], "Time (quartiles)": [str(t.time) for t in times]}
    lines = [verdict.text, "", *_column_lines(table | {"GFLOP/s": [f"{t.flops_per_s / 1e9:,.1f}" for t in times]}), ""]
    lines += [throughput_sentence(squares), f"In {dtype}, {provenance['time']}."]
    if run:
        found = finish(ListProducts(replace(run, compile="off")), cached)
        missing = [product for product in found.products if misses(product)]
        result["unaligned"] = [asdict(product) | {"misses": misses(product)} for product in missing]
        provenance["unaligned"] = "a documented rule, not a measurement"
        lines += ["", rule_sentence(found)]
        lines += [
            f"  {p.op} m={p.m} k={p.k} n={p.n} {p.dtype}: misses in {', '.join(misses(p))}"
            f"{'' if concerns_cublas(p) else ', which cuBLAS does not mind'}; {p.module} {p.file}:{p.line}"
            for p in missing[:20]
        ]
        lines += ["", f"That is a rule, not a measurement. {RULE}"]
    print_result(result, lines, arguments.json)


def _column_lines(columns: dict[str, list[str]]) -> list[str]:
    return table_lines(list(columns), zip(*columns.values(), strict=True), figures=True)


_add_optional_model = partial(flags.add_model, name="--model")
COMMANDS = [
    flags.Command(buckets, [padding_flags.add_buckets, _add_optional_model, flags.add_common]),
    flags.Command(padding, [padding_flags.add_policies, _add_optional_model, flags.add_replay, flags.add_common]),
    flags.Command(alignment, [padding_flags.add_sweep, _add_optional_model, flags.add_common]),
]
