"""The report of a plan."""

import shlex

from dashlab.analysis.caveats.assumptions import grouped_assumptions
from dashlab.documents.page import Section, sections_page
from dashlab.features.plan.analysis import sentences
from dashlab.features.plan.charts import need_bars
from dashlab.features.plan.records import JobPlan, PlanOption
from dashlab.records.sizes import GIB
from dashlab.tables.memory import Table, table_of


def plan_html(plan: JobPlan) -> bytes:
    bars, option = {"as it is": plan.categories}, plan.recommended
    if option:
        bars["recommended"] = option.categories
    chart = {"What the job needs, by category": need_bars(bars, plan.capacity_bytes, plan.target)}
    not_tried = [f"Not tried: {each.change}. {each.reason}" for each in plan.not_tried]
    assumed = grouped_assumptions([*plan.assumptions, *(option.warnings if option else ())])
    sections = [
        Section("Where the memory goes", sentences.cards_sentence(plan), chart),
        Section("What to change", sentences.recommendation_sentence(plan), code=_lines_to_paste(option)),
        Section("Every change", "", tables={"Changes": _options_table(plan)}, notes=not_tried),
        Section("What was assumed", "The CUDA context is left out.", notes=assumed),
    ]
    badges = [plan.model, ", ".join(plan.traits), sentences.prediction_phrase(plan), "Placement replayed"]
    return sections_page(plan.model, plan.verdict, badges, plan.warnings, sections)


def _lines_to_paste(option: PlanOption | None) -> dict[str, str]:
    ways = {"With a Trainer": option.trainer_lines, "In a plain loop": option.loop_lines} if option else {}
    return {title: "\n".join(lines) for title, lines in ways.items() if lines}


def _options_table(plan: JobPlan) -> Table:
    def row(option: PlanOption) -> dict[str, object]:
        return {
            "Change": option.change,
            "Fits": "yes" if option.fits else "no",
            "Needs": option.needs_bytes / GIB,
            "Saves": sentences.saving(option),
            "Cost": sentences.cost(option),
            "Flags": shlex.join(option.flags),
        }

    return table_of(map(row, plan.options), ["Needs"], "GiB")
