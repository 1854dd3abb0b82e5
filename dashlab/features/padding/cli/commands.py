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
from dashlab.features.padding.analysis.comparison import PolicyComparison
from dashlab.features.padding.analysis.memory_sentences import memory_sentence, requested_sentence, sampling_sentence
from dashlab.features.padding.analysis.policies import Policy
from dashlab.features.padding.analysis.traffic import Traffic
from dashlab.features.padding.cli import flags as padding_flags
from dashlab.features.padding.records.alignment import ListProducts, SweepSquares
from dashlab.features.padding.records.studies import NOT_EVERY_BATCH, Weighing, WeighPolicies
from dashlab.formats.atomic import write_atomically
from dashlab.records.errors import InputError
from dashlab.records.messages import Message
from dashlab.records.plurals import count_of
from dashlab.records.shapes import ALL_STEPS, DEFAULT_STEPS
from dashlab.records.sizes import format_size
from dashlab.records.specs import RUN_OPTIONS

_PREDICTED_INSTEAD = (
    "Memory is predicted for a GPU, since a real run of up to {:,} batches of a policy would be slow. "
    "For a real run, give --steps N for a sample or --steps all."
)


def buckets(arguments: Namespace) -> None:
    """Find the bucket boundaries that waste least on a log of lengths.

    The boundaries are exactly optimal. K is at most 1,024, and K times the number of distinct lengths
    at most 50 million. In JSON, curve has the least waste with 1 to K buckets.

    For a log of durations, boundaries, multiples and --truncate are in the log's unit.

    Columns are numbered from 1. A cell may be a whole number, a list of tokens, an attention mask, a
    shape, an image's size such as 640x480, or a duration such as 3.2s or 00:00:14. A log with only
    distinct lengths and their counts is read as a histogram.
    """
    comparison = padding_flags.read_comparison(arguments)
    traffic, policy = comparison.traffic, comparison.planned
    result, python = say.plan_as_json(traffic, policy), say.plan_as_python(traffic, policy)
    if arguments.output:
        with write_atomically(arguments.output) as file:
            file.write((python if arguments.output.suffix == ".py" else json.dumps(result, indent=2) + "\n").encode())
    log = traffic.log
    lines = [f"{log.name}: {' × '.join(log.columns)}, {count_of(len(log), 'request')}"]
    lines += [say.headline(say.plan_sentence(traffic, policy), log), "", f"  {say.format_buckets(traffic, policy)}"]
    print_result(result, [*lines, "", "Computed from the log."], arguments.json)


@dataclass
class _PolicyReport:
    """What `padding` prints. It starts with the waste, and memory and time add to it."""

    rows: dict[str, dict[str, Any]]  # of the JSON, by policy
    columns: dict[str, list[str]]  # of the table, by title
    provenance: dict[str, str]
    notes: list[str]
    warnings: list[str]
    headlines: list[str] = field(default_factory=list)
    errors: dict[str, Message] = field(default_factory=dict)  # by policy


def padding(arguments: Namespace) -> None:
    """Compare padding policies on a log or a stream: their waste, their shapes, and a model's memory and time.

    Each bucket has a queue, which runs when it holds a batch. The wait that queues and sorting add is
    not modelled. FLOPs are counted at four sizes and fitted with a quadratic. That misses what changes
    only at greater lengths, such as a sliding window, and counts causal attention in full.

    --memory predicts every batch of every policy. With --steps N, --device or --trace-every-step, or
    for a model with no formulas, it runs a sample. The whole log can reserve much more, so a sample's
    reserved memory is not ranked. --time measures up to five batches of each policy, uncompiled, and
    interpolates the rest by their work.

    A Hugging Face text model gets an attention mask, and a model file whose inputs() has the parameter
    lengths gets the true lengths. Other models run on their padding unmasked.
    """
    if (arguments.memory or arguments.time) and not arguments.model:
        raise InputError("--memory and --time need a model, as in --model transformer.")
    comparison = padding_flags.read_comparison(arguments)
    traffic, settings = comparison.traffic, comparison.settings
    report = _waste_report(traffic, comparison.policies, settings.batch)
    report.headlines.append(say.policies_sentence(traffic, settings))
    if arguments.compile not in (None, "off"):
        report.warnings.append("The policies are run without compiling.")
    if arguments.memory:
        _add_memory(report, arguments, comparison)
    if arguments.time:
        _add_time(report, arguments, comparison)
    result = say.log_as_json(traffic) | {
        "policies": list(report.rows.values()),
        "provenance": report.provenance,
        "warnings": report.warnings + [f"{name}: {error}" for name, error in report.errors.items()],
    }
    report.headlines[0] = say.headline(report.headlines[0], traffic.log)
    lines = [*report.headlines, "", *_column_lines(report.columns), "", *report.notes]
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
    warnings = say.warnings_of(traffic, policies)
    requests = count_of(len(traffic.log), "request")
    notes = [f"Computed from {requests} ({' × '.join(traffic.log.columns)}), in batches of {batch:,}."]
    if traffic.cost:
        notes.append(say.cost_sentence(traffic.cost, traffic.log.is_images))
    return _PolicyReport(rows, columns, provenance={"waste": "computed"}, notes=notes, warnings=warnings)


def _add_memory(report: _PolicyReport, arguments: Namespace, comparison: PolicyComparison) -> None:
    steps = arguments.steps if isinstance(arguments.steps, int) else DEFAULT_STEPS
    job, weighing = _weigh(arguments, comparison, steps, report.warnings)
    memory = [weighing.memory.get(name) for name in report.rows]
    worst = [comparison.traffic.worst_full_batch(policy) for policy in comparison.policies]
    report.columns["Worst batch"] = list(map(str, worst))
    report.columns["Requested"] = [format_size(m.peak_requested_bytes) if m and not m.ooms else "-" for m in memory]
    report.columns["Reserved"] = [_reserved_cell(weighing, name) for name in report.rows]
    report.columns["Frag."] = [f"{m.fragmentation:.0%}" if m else "-" for m in memory]
    for row, figures, batch in zip(report.rows.values(), memory, worst, strict=True):
        row["memory"] = figures and asdict(figures)
        row["memory_is_sampled"] = row["name"] in job.sampled
        row["worst_full_batch"] = asdict(batch)
    report.provenance |= {"requests": weighing.requests, "placement": "replayed"}
    report.headlines.insert(0, memory_sentence(comparison, weighing))
    if requested := requested_sentence(comparison, weighing):
        report.notes.append(requested)
    report.notes.append(f"Requests {weighing.requests}. Placement replayed: {job.choice}.")
    report.warnings += weighing.warnings
    (report.warnings if job.sampled else report.notes).append(sampling_sentence(job, steps))
    report.errors |= weighing.errors


def _weigh(
    arguments: Namespace, comparison: PolicyComparison, steps: int, warnings: list[str]
) -> tuple[WeighPolicies, Weighing]:
    """Every batch wherever that is quick or was asked for, and otherwise a sample."""
    assert comparison.model
    run, cached = comparison.model.run, not arguments.no_cache
    choice = flags.allocator_choice(arguments, comparison.model.usual_allocator)
    if arguments.steps == ALL_STEPS or comparison.most_batches <= steps:
        job = comparison.every_batch_job(choice, may_give_up=False)
        return job, finish(job, cached)
    if arguments.steps is None and not run.trace_every_step and (run.predict or not arguments.device):
        job = comparison.every_batch_job(choice)
        job = replace(job, run=replace(job.run, predict=True))
        try:
            weighing = finish(job, cached)
        except InputError as error:
            if run.predict:
                raise
            weighing = Weighing({}, {}, "", [], [], why_too_slow=Message(error.parts).without_flags)
        if not weighing.why_too_slow:
            if not run.predict:
                warnings.append(_PREDICTED_INSTEAD.format(comparison.most_batches))
            return job, weighing
        warnings.append(f"{NOT_EVERY_BATCH} {weighing.why_too_slow}")
    job = comparison.sample_job(steps, choice)
    return job, finish(job, cached)


def _reserved_cell(weighing: Weighing, name: str) -> str:
    if (memory := weighing.memory.get(name)) is None:
        return "-"
    if memory.ooms:
        return "fails"
    return ("sampled: " if name in weighing.sampled else "") + format_size(memory.peak_reserved_bytes)


def _add_time(report: _PolicyReport, arguments: Namespace, comparison: PolicyComparison) -> None:
    times = finish(comparison.time_job(padding_flags.timing_device(arguments)), not arguments.no_cache)
    report.columns["Time per request"] = [str(times.per_request.get(name, "-")) for name in report.rows]
    for name, row in report.rows.items():
        row["time_per_request"] = asdict(times.per_request[name]) if name in times.per_request else None
    device = next(iter(times.per_request.values())).device
    measured = f"measured on {device}"
    report.warnings += _timing_warnings(arguments, device)
    report.provenance["time"] = measured
    report.notes.append(f"Time {measured}, on batches that stand for the rest; quartiles in brackets.")
    report.errors |= times.errors


def alignment(arguments: Namespace) -> None:
    """Measure whether padding a size to a multiple pays on this device, and list a model's unaligned products.

    It times the 17 sizes around the given one. A difference is clear when the middle halves of the
    times do not overlap and the medians are 5% apart.

    With --model, it lists the matrix products in which m, k or n is no multiple of 16 bytes. That is
    NVIDIA's documented rule for Tensor Cores, and not a measurement. Products inside convolutions and
    fused attention are not listed.
    """
    run, cached = arguments.model and flags.model_spec(arguments), not arguments.no_cache
    options = vars(run) if run else option_values(arguments, RUN_OPTIONS)
    dtype = options["dtype"] if options["autocast"] == "off" else options["autocast"]
    device = padding_flags.timing_device(arguments)
    sizes, multiple = padding_flags.operation_sizes(arguments), arguments.multiple_of
    sweep = sweep_job(arguments.op, sizes, vary=arguments.vary, multiple=multiple, dtype=dtype, device=device)
    times = finish(sweep, cached)
    squares = finish(SweepSquares(dtype, device), cached)
    verdict = judge(times, sweep.vary, sweep.fixed[sweep.vary], multiple)
    provenance = {"time": f"measured on {times[0].time.device}"}
    result: dict[str, Any] = {"verdict": verdict.name, "provenance": provenance}
    result["warnings"] = _timing_warnings(arguments, times[0].time.device)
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


def _timing_warnings(arguments: Namespace, device: str) -> list[str]:
    if not (arguments.predict or arguments.target):
        return []
    return [f"A time cannot be predicted. The times were measured on this machine's {device}, as --device chooses."]


def _column_lines(columns: dict[str, list[str]]) -> list[str]:
    return table_lines(list(columns), zip(*columns.values(), strict=True), figures=True)


_add_optional_model = partial(flags.add_model, name="--model")
COMMANDS = [
    flags.Command(buckets, [padding_flags.add_buckets, _add_optional_model, flags.add_common]),
    flags.Command(padding, [padding_flags.add_policies, _add_optional_model, flags.add_replay, flags.add_common]),
    flags.Command(alignment, [padding_flags.add_sweep, _add_optional_model, flags.add_common]),
]
