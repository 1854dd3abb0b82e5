"""The sentences that lead the page and the command's output."""

import re
from collections import Counter

from dashlab.features.fusion.analysis.difference import Difference, plans_of
from dashlab.features.fusion.records.graphs import FusionReport, Graph, GraphBreak, Guard, LimitHit
from dashlab.features.fusion.records.plans import Plan
from dashlab.records.plurals import count_of
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size


def readable(condition: str) -> str:
    for python, sign in (("<=", "≤"), (">=", "≥"), ("!=", "≠"), ("==", "=")):
        condition = condition.replace(python, sign)
    return condition


def kernel_counts(plans: list[Plan]) -> str:
    kinds = Counter(kernel.kind for plan in plans for kernel in plan.kernels)
    parts = [count_of(kinds["generated"], "generated kernel"), count_of(kinds["library"], "library call")]
    return " and ".join(part for part in parts if not part.startswith("0")) or "no kernel"


def plan_sentence(report: FusionReport) -> str:
    if not report.graphs:
        return _nothing_compiled(report)
    plans = plans_of(report)
    operators = [operator for plan in plans for operator in plan.operators]
    removed = [operator.result_bytes for operator in operators if not operator.stored]
    kernels = kernel_counts(plans)
    if len(report.graphs) > 1:
        kernels += f", in {len(report.graphs)} graphs"
    saved = "every result still goes through memory"
    if removed:
        saved = f"{count_of(len(removed), 'intermediate')} ({format_size(sum(removed))}) never reach"
        saved += "es memory" if len(removed) == 1 else " memory"
    verb = "becomes" if len(operators) == 1 else "become"
    return f"{count_of(len(operators), 'operator')} {verb} {kernels}; {saved}."


def _nothing_compiled(report: FusionReport) -> str:
    if not report.graph_breaks:
        return "Nothing is compiled: torch.compile made no graph of this model, so it runs eagerly."
    found = report.graph_breaks[0]
    return f"Nothing is compiled, so the model runs eagerly. At {place(found)}: {found.explanation or found.cause}"


def place(found: GraphBreak) -> str:
    return f"{found.file.rpartition('/')[2]}:{found.line}"


def breaks_by_cause(report: FusionReport) -> list[GraphBreak]:
    """Those of the commonest cause first."""
    causes = Counter(found.cause for found in report.graph_breaks)
    return sorted(report.graph_breaks, key=lambda found: (-causes[found.cause], found.cause))


def stream_sentence(report: FusionReport) -> str:
    if not report.graphs:
        return _nothing_compiled(report)
    if report.limit_hit:
        return _limit_sentence(report, report.limit_hit)
    steps = len(report.steps)
    text = f"{count_of(len(report.graphs), 'graph')} served {count_of(steps - report.eager_steps, 'step')}"
    if report.eager_steps:
        text += f" of {steps:,}"
    if again := [graph for graph in report.graphs if graph.failed_guards]:
        which = "The one recompile" if len(again) == 1 else f"The first of {len(again)} recompiles"
        failed = again[0].failed_guards[0].condition
        text += f". {which} came at step {again[0].step + 1}, when {readable(failed)} no longer held."
    else:
        text += ", with no recompile."
    if report.graph_breaks:
        text += f" The model is cut by {count_of(len(report.graph_breaks), 'graph break')}."
    return text


def _limit_sentence(report: FusionReport, hit: LimitHit) -> str:
    ran = []
    if report.eager_steps:
        ran.append(f"{report.eager_steps:,} eagerly")
    if partly := sum(step.past_limit and bool(step.graphs) for step in report.steps):
        ran.append(f"{partly:,} partly eagerly")
    stopped = "stopped compiling new shapes"
    if hit.failed_guards and report.steps[hit.step].shape in [step.shape for step in report.steps[: hit.step]]:
        stopped = f"stopped compiling, at a known shape for which {readable(hit.failed_guards[0].condition)} failed"
    return (
        f"At step {hit.step + 1} torch reached its limit of {count_of(hit.limit, 'graph')} for one function, and "
        f"{stopped}: of {len(report.steps):,} steps it ran {' and '.join(ran)}."
    )


def side_names(first: FusionReport, second: FusionReport) -> tuple[str, str]:
    """By what sets the two apart."""

    def traits(report: FusionReport) -> list[str]:
        return [
            *format_shape(report.steps[0].shape).split(", "),
            report.mode,
            "frozen" if report.freezing else "not frozen",
        ]

    one, other = traits(first), traits(second)
    return (
        ", ".join(trait for trait in one if trait not in other) or "the first",
        ", ".join(trait for trait in other if trait not in one) or "the second",
    )


def comparison_sentence(first: FusionReport, second: FusionReport, difference: Difference) -> str:
    (one, other), counts = side_names(first, second), [kernel_counts(plans_of(side)) for side in (first, second)]
    if not (first.graphs or second.graphs):
        return _nothing_compiled(first)
    if difference.same:
        return f"The plan is the same for {one} and {other}: {counts[0]}, each with the same operators."
    if not difference.regrouped:
        changed = f"{len(difference.first):,} of them"
        return f"Both {one} and {other} get {counts[0]} with the same operators, but the loops inside {changed} differ."
    if counts[0] == counts[1]:
        return (
            f"The plan changes: {one} and {other} both get {counts[0]}, but {len(difference.first):,} of them differ."
        )
    return f"The plan changes: {counts[0]} for {one}, against {counts[1]} for {other}."


def plan_titles(graphs: list[Graph]) -> list[str]:
    """One for each of the graphs' plans. A lone plan needs none."""
    titles = []
    for number, graph in enumerate(graphs, 1):
        for plan in graph.plans:
            parts = []
            if len(graphs) > 1:
                parts.append(f"Graph {number}: {graph.function}")
            if len(graph.plans) > 1:
                parts.append(plan.part)
            titles.append(", ".join(parts))
    return titles


def serves(graph: Graph) -> str:
    unnamed = "any sizes that reach it" if graph.symbols else "only the sizes that it was traced with"
    return readable(" and ".join(guard.condition for guard in graph.guards)) or unnamed


def guard_origins(graph: Graph) -> list[str]:
    """The lines that limit the graph's sizes, or that turned one meant to be dynamic into a constant."""
    return [f"{readable(guard.condition)} comes from {guard.source}" for guard in graph.guards if guard.source]


def other_failures(failed: list[Guard]) -> str:
    """A function is compiled again only if every one of its graphs refuses. The first guard is the newest graph's."""
    kinds = [re.sub(r"== \d+$", "==", guard.condition) for guard in failed]  # other exact sizes would add nothing
    older = [readable(guard.condition) for i, guard in enumerate(failed) if kinds[i] not in kinds[:i]][1:]
    listed = "; ".join(older[:3])
    if len(older) > 3:
        listed += f"; and {len(older) - 3} more"
    return f"Older graphs need {listed}." if older else ""


def resumed_at(graph: Graph) -> str:
    """Such as "after line 30", for a graph that follows a graph break."""
    _, found, line = graph.function.rpartition(" after line ")
    return f"after line {line}" if found else ""


def provenance(*reports: FusionReport) -> str:
    report, modes = reports[0], " and ".join(dict.fromkeys(each.mode for each in reports))
    how = "previewed: no kernel was built" if report.provenance == "previewed" else "compiled and run"
    return f"Decisions of torch {report.torch_version} for the {report.device}, in {modes} mode, {how}."
