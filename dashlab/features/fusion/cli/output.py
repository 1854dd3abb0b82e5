"""The compiler's decisions as readable lines."""

from collections.abc import Iterator
from itertools import groupby

from dashlab.features.fusion.analysis import sentences
from dashlab.features.fusion.analysis.difference import Difference, plans_of
from dashlab.features.fusion.analysis.folding import fold, repeated_layers
from dashlab.features.fusion.analysis.readings import operator_names, read_failure, read_refusal
from dashlab.features.fusion.records.graphs import FusionReport, Graph, Guard
from dashlab.features.fusion.records.plans import Plan
from dashlab.records.plurals import count_of
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size
from dashlab.records.trace import Shape

_RUNS_LISTED = 40


def report_lines(report: FusionReport, with_code: bool) -> list[str]:
    """One shape gets its whole plan, and a stream a summary of each graph."""
    one_step = len(report.steps) == 1
    lines = [(sentences.plan_sentence if one_step else sentences.stream_sentence)(report)]
    for number, graph in enumerate(report.graphs, 1):
        lines += ["", *_graph_lines(number, graph, one_step, with_code)]
    if hit := report.limit_hit:
        shape = report.steps[hit.step].shape
        lines += ["", f"Step {hit.step + 1} ({format_shape(shape)}) reached the recompile limit of {hit.function}"]
        lines += _failure_lines(hit.failed_guards, shape)
    for found in sentences.breaks_by_cause(report):
        lines += ["", f"Graph break at {sentences.place(found)}: {found.code}", f"  {found.cause}. {found.explanation}"]
    if not one_step:
        lines += _step_lines(report)
        if report.graphs:
            lines += ["", "Give a single shape, for one step, to see its kernels."]
    return [*lines, "", sentences.provenance(report)]


def _graph_lines(number: int, graph: Graph, one_step: bool, with_code: bool) -> list[str]:
    title = f"Graph {number}, {graph.function}"
    if not one_step:
        title += f" at step {graph.step + 1} ({format_shape(graph.shape)})"
    lines = [f"{title.rstrip()}: {sentences.kernel_counts(graph.plans)}"]
    lines += [*_failure_lines(graph.failed_guards, graph.shape), f"  Serves {sentences.serves(graph)}"]
    lines += [f"    {origin}" for origin in sentences.guard_origins(graph)]
    for plan in graph.plans:
        if one_step:
            if len(graph.plans) > 1:
                lines.append(f"  {plan.part.capitalize()}:")
            lines += _plan_lines(plan)
        if with_code:
            lines += [f"\n// {name}\n{code}" for name, code in plan.kernel_code.items()] + ["", plan.host_code]
    return lines


def comparison_lines(first: FusionReport, second: FusionReport, difference: Difference) -> list[str]:
    lines = []
    names = sentences.side_names(first, second)
    for name, side, places in zip(names, (first, second), (difference.first, difference.second), strict=True):
        plans, titles, last = plans_of(side), sentences.plan_titles(side.graphs), None
        if places:
            lines += ["", f"Only for {name}:"]
        for plan, index in places:
            if titles[plan] and plan != last:
                lines.append(f"  {titles[plan]}")
            lines.append(_kernel_line(plans[plan], index))
            last = plan
            lines += [f"{'':<17}a loop over {loop}" for loop in plans[plan].kernels[index].loops]
    return [*lines, "", sentences.provenance(first, second)]


def _kernel_line(plan: Plan, index: int) -> str:
    kernel = plan.kernels[index]
    where = f"{kernel.module}: " if kernel.module else ""
    traffic = f"reads {format_size(kernel.read_bytes)}, writes {format_size(kernel.written_bytes)}"
    return f"{index + 1:>5} {kernel.kind:<11}{where}{' + '.join(operator_names(plan, kernel))} ({traffic})"


def _plan_lines(plan: Plan) -> Iterator[str]:
    for row in fold([plan], repeated_layers([plan])):
        if row.folded:
            yield f"{'':<6}{'folded':<11}{row.title}: {count_of(len(row.kernels), 'kernel')}"
            continue
        yield _kernel_line(plan, row.kernels[0])
        for refusal in plan.refusals:
            if refusal.second == row.kernels[0]:
                reason = f"“{refusal.reason}”" if refusal.reason else "no reason logged"
                yield f"{'':<17}Not fused with {refusal.first + 1}, {reason}. {read_refusal(plan, refusal)}"
    if plan.absorbed:
        yield f"  Rewritten away before scheduling: {', '.join(dict.fromkeys(o.name for o in plan.absorbed))}"


def _failure_lines(failed: list[Guard], shape: Shape) -> list[str]:
    if not failed:
        return []
    guard = failed[0]
    condition = sentences.readable(guard.condition)
    if guard.source:
        condition += f" ({guard.source})"
    parts = [f"  Failed guard: {condition}.", read_failure(guard, shape), sentences.other_failures(failed)]
    return [" ".join(filter(None, parts))]


def _step_lines(report: FusionReport) -> list[str]:
    lines = []
    for (graphs, past_limit), run in groupby(enumerate(report.steps, 1), lambda s: (s[1].graphs, s[1].past_limit)):
        numbers = [number for number, _ in run]
        span = f"Steps {numbers[0]} to {numbers[-1]}" if len(numbers) > 1 else f"Step {numbers[0]}"
        served = [f"graph {index + 1}" for index in graphs]
        if past_limit or not graphs:
            served.append("eager")
        lines.append(f"{span}: {', '.join(served)}")
    if len(lines) > _RUNS_LISTED:
        lines = [*lines[:_RUNS_LISTED], "--json lists the rest."]
    return ["", *lines]
