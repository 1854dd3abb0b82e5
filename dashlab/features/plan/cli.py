"""The command that plans a job. Its docstring is its help."""

import shlex
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from dashlab.allocators.replay import check_choice
from dashlab.analysis.caveats.assumptions import grouped_assumptions
from dashlab.cli import flags
from dashlab.cli.gate import add_gate, gate_of
from dashlab.cli.output import print_result, table_lines, write_report
from dashlab.cli.waiting import finish
from dashlab.features.plan.analysis import sentences
from dashlab.features.plan.analysis.edits import plan_job
from dashlab.features.plan.records import JobPlan, PlanOption
from dashlab.formats.python_source import is_script
from dashlab.records.errors import GateError
from dashlab.records.messages import plain
from dashlab.records.sizes import format_beside_card

_BAR_WIDTH = 30
_IS_A_SCRIPT = (
    "{} looks like a script, which a plan does not run. It calls the model with the task and the sizes in its title. "
    "'dashlab predict' runs the script as it stands."
)


def plan(arguments: Namespace) -> None:
    """Say whether a job fits a card, what each change would save, and which to make, by prediction.

    A job fits if no request fails. The plan warns when less than 3% of the card is left. Smaller
    batches need a fixed dimension named batch or batch_size. torch.compile is predicted only if you
    give --compile, since it can take minutes. Near the limit on a job's time, the remaining changes are
    listed as not tried.

    FLOPs are those of the products, convolutions and attention in one forward and backward pass,
    without the unpacking of quantized weights. Communication is the whole size of each gather and
    reduction in that pass.
    """
    # The same arguments under `run` would otherwise start a real run.
    predicting = [] if arguments.predict or arguments.target else ["--predict"]
    arguments.predict = True
    run = flags.model_spec(arguments, predicts_whole_logs=True)
    choice = flags.allocator_choice(arguments, run.placed_under)
    check_choice(choice)
    _warn_of_script(Path(run.model))
    printed: list[JobPlan] = []

    def print_verdict(part: JobPlan) -> None:
        printed.append(part)
        print(plain("\n".join(_verdict_lines(part))), flush=True)

    found = finish(
        plan_job(run, choice),
        not arguments.no_cache,
        None if arguments.json else print_verdict,
        logs_progress=bool(arguments.output),
    )
    found = _with_flags(found, predicting)
    lines = [*([] if printed else _verdict_lines(found)), *_advice_lines(found, arguments.lines)]
    if arguments.output:
        from dashlab.features.plan.content import plan_html  # Plotly and pandas are slow to import

        lines.append(write_report(arguments.output, lambda: plan_html(found)))
    print_result(_as_json(found), lines, arguments.json)
    if breach := gate_of(arguments).breach(found.peak_reserved_bytes, found.needs_bytes, not found.fits):
        raise GateError(breach)


def _warn_of_script(file: Path) -> None:
    with suppress(OSError):  # the plan itself says why a file cannot be read
        if file.suffix.lower() == ".py" and is_script(file.read_bytes()):
            print(f"dashlab: {_IS_A_SCRIPT.format(file.name)}", file=sys.stderr, flush=True)


def _with_flags(found: JobPlan, words: list[str]) -> JobPlan:
    def extended(option: PlanOption) -> PlanOption:
        return replace(option, flags=[*words, *option.flags])

    recommended = found.recommended and extended(found.recommended)
    return replace(found, options=list(map(extended, found.options)), recommended=recommended)


def _as_json(found: JobPlan) -> dict[str, Any]:
    def without_edit(option: PlanOption) -> dict[str, Any]:
        return {key: value for key, value in asdict(option).items() if key != "edit"}

    return vars(found) | {
        "options": list(map(without_edit, found.options)),
        "recommended": found.recommended and without_edit(found.recommended),
        "provenance": {"requests": "predicted", "placement": "replayed"},
    }


def _verdict_lines(found: JobPlan) -> list[str]:
    lines = [f"{found.model}: {', '.join(found.traits)}", found.verdict, ""]
    for holder in found.categories:
        if bar := "#" * round(_BAR_WIDTH * holder.bytes / found.needs_bytes):
            lines.append(f"  {holder.name:<16}{format_beside_card(holder.bytes):>10}  {bar}")
    return lines


def _advice_lines(found: JobPlan, with_all_lines: bool) -> list[str]:
    lines = ["", sentences.recommendation_sentence(found)]
    if found.recommended and not with_all_lines:
        lines += _lines_to_paste(found.recommended)
    rows = [
        [
            "yes" if option.fits else "no",
            format_beside_card(option.needs_bytes),
            sentences.saving(option),
            f"{option.change}: {shlex.join(option.flags)}",
        ]
        for option in found.options
    ]
    header, *table = table_lines(["Fits", "Needs", "Saves", "Change, its flags and its cost"], rows)
    indent = " " * (2 + header.index("Change"))
    lines += ["", f"  {header}"] if table else []
    for option, row in zip(found.options, table, strict=True):
        lines += [f"  {row}", *([f"{indent}{sentences.cost(option)}"] if option.costs else [])]
        lines += [*_lines_to_paste(option), ""] if with_all_lines else []
    lines += ["", sentences.cards_sentence(found), ""]
    lines += [f"Not tried: {each.change}. {each.reason}" for each in found.not_tried]
    lines += [f"Assumed: {sentence}" for sentence in grouped_assumptions(found.assumptions)]
    return [*lines, f"{sentences.prediction_phrase(found)}, without the CUDA context. Placement replayed."]


def _lines_to_paste(option: PlanOption) -> list[str]:
    lines = []
    for title, code in (("With a Trainer", option.trainer_lines), ("In a plain loop", option.loop_lines)):
        lines += ["", f"  {title}:", *(f"    {line}" for line in code)] if code else []
    return lines + [f"  Note: {sentence}" for sentence in grouped_assumptions(option.warnings)]


def _add_plan_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--lines", action="store_true", help="print the lines to paste for every change")


COMMANDS = [
    flags.Command(
        plan, [flags.add_model, flags.add_replay, _add_plan_flags, flags.add_report, add_gate, flags.add_common]
    )
]
