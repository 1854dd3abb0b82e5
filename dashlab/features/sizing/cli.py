"""Commands that ask about a model's shapes: what they are, which fit, and how memory grows with them.

Each docstring is its command's help.
"""

import argparse
import sys
from pathlib import Path

from dashlab.analysis.caveats.assumptions import grouped_assumptions
from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.terms.sentences import curve_title, limit_sentence, path_sentences, stretch_sentences
from dashlab.cli import flags
from dashlab.cli.output import print_result
from dashlab.cli.waiting import finish
from dashlab.features.sizing.analysis import sentences
from dashlab.features.sizing.analysis.jobs import fit_job, shapes_job, trials_job
from dashlab.features.sizing.analysis.reading import (
    ABOUT_STRETCHES,
    LawReading,
    growth_sentences,
    law_phrase,
    peak_sentence,
    read_law,
)
from dashlab.features.sizing.records import ShapeReport
from dashlab.jobs.law import law_job
from dashlab.records.errors import InputError
from dashlab.records.models.trials import Trial
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import format_shape


def shapes(arguments: argparse.Namespace) -> None:
    """Give each layer's output shape as a formula of the input's dimensions, and try some shapes for real.

    It also gives each dimension's range, and the conditions on which the code branched. A table of
    positions that is longer than about 131,072 may be missed. A model that cannot be traced
    symbolically gets the sizes at one shape.

    It then tries the smallest, a middle, an odd and the largest shape. They are measured if the weights
    take at most 1 GiB, for about 15 seconds, and otherwise predicted for as long.
    """
    run, use_cache = flags.model_spec(arguments), not arguments.no_cache
    report = finish(shapes_job(run), use_cache)
    if not arguments.json:
        print_result(vars(report), _layer_lines(report), as_json=False)
        sys.stdout.flush()  # so that a pipe, too, gets the formulas before the trials begin
    trials = finish(trials_job(run, report.ranges), use_cache)
    result = vars(report) | {"trials": trials} if arguments.json else {}
    print_result(result, _trial_lines(trials), arguments.json)


def _layer_lines(report: ShapeReport) -> list[str]:
    width = max((len(layer.name) + len(layer.type) for layer in report.layers), default=0) + 5
    lines = [f"{f'{layer.name} ({layer.type})':<{width}}[{', '.join(layer.shape)}]" for layer in report.layers]
    lines += ["", *(f"{name}: {sentences.format_range(bounds)}" for name, bounds in report.ranges.items())]
    if report.conditions:
        lines.append(f"These hold where {' and '.join(report.conditions)}.")
    return lines


def _trial_lines(trials: list[Trial]) -> list[str]:
    lines = ["", sentences.trials_sentence(trials)]
    for trial in trials:
        outcome = trial.error or sentences.trial_outcome(trial)
        lines.append(f"  {trial.which:<10}{format_shape(trial.shape)} ({trial.provenance}): {outcome}")
    return lines + sentences.reasons_not_run(trials)


def add_fit_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--vary", required=True, metavar="NAME", help="the dimension whose largest size to find")
    parser.add_argument("--multiple-of", type=flags.positive, default=1, metavar="M", help="try only such sizes")


def fit(arguments: argparse.Namespace) -> None:
    """Find the largest batch or length that fits a card, by prediction.

    It needs --target or --capacity. A size in --capacity has an Ampere card's kernels, unless --target
    names another. The answer has no failed request, while the next size has one or does not run.
    Caching is not monotonic, so a size further up may fit again. The search ends at 2³⁰.

    Rotary and relative positions run past a config's max_position_embeddings, and the answer says when
    it is past that. A prediction cannot check indices that follow from the model's arithmetic, that
    come from a buffer of over four million integers, or that take over 64 MiB.
    """
    arguments.predict = True
    run = flags.model_spec(arguments, predicts_whole_logs=True)
    choice = flags.allocator_choice(arguments, AllocatorChoice())
    job = fit_job(run, choice, arguments.capacity or "", arguments.vary, arguments.multiple_of)
    found = finish(job, not arguments.no_cache)
    provenance = {"requests": "predicted", "placement": "replayed"}
    title = ", ".join(filter(None, [*found.traits, format_shape(found.held_at)]))
    lines = [f"{Path(arguments.model).name}: {title}", sentences.fit_sentence(found)]
    if found.limit:
        lines.append(f"The limit: {found.limit}")
    lines += ["", f"{sentences.prediction_phrase(found)}, without the CUDA context. Placement replayed: {job.choice}."]
    print_result(vars(found) | {"provenance": provenance}, lines, arguments.json)


def law(arguments: argparse.Namespace) -> None:
    """Say how a model's memory grows with each dimension of its input, by prediction.

    A sum describes what is live at the peak, and the peak can move, so each sum says where it holds.
    The card's limit is compared with the tensors alone, so ask 'dashlab fit' for the largest size that
    runs. For a model with no formulas, it says why and exits with status 2.
    """
    run, use_cache = flags.model_spec(arguments), not arguments.no_cache
    run.stream.count_steps()  # refuses a bad stream before any job
    info = finish(run.description, use_cache)
    if unknown := [name for name in run.stream.dimensions if name not in info.dimensions]:
        raise InputError(
            f"The model has no dimension {unknown[0]!r}. Its dimensions: {', '.join(info.dimensions) or 'none'}."
        )
    job = law_job(run, info)
    found = finish(job, use_cache)
    if found.law is None:
        raise InputError(f"This model has no formulas. {found.why_none}")
    model, capacity = found.law.model, job.run.placed_under.capacity_bytes
    reading, traits = read_law(Outlines(found.law), run, job.spans), model.mode_traits + model.assumed
    result = vars(reading) | {
        "traits": traits,
        "target": run.target,
        "capacity_bytes": capacity,
        "traced_steps": found.law.traced_steps,
        "provenance": {"requests": "predicted"},
        "assumptions": found.law.assumptions,
        "warnings": model.warnings,
    }
    lines = [f"{model.name}: {', '.join(traits)}", *_law_lines(reading, capacity), "", ABOUT_STRETCHES]
    lines += [f"Assumed: {sentence}" for sentence in grouped_assumptions(found.law.assumptions)]
    lines.append(f"{law_phrase(found.law, run.target)}.")
    print_result(result, lines, arguments.json)


def _law_lines(reading: LawReading, capacity_bytes: int | None) -> list[str]:
    lines = [peak_sentence(reading), *growth_sentences(reading)]
    for curve in reading.curves:
        limit = [limit_sentence(curve, capacity_bytes)] if capacity_bytes and curve.sizes else []
        said = [*stretch_sentences(curve), *limit, *path_sentences(curve)]
        lines += ["", f"{curve_title(curve)}:", *(f"  {sentence}" for sentence in said)]
    return lines


COMMANDS = [
    flags.Command(shapes, [flags.add_model, flags.add_common]),
    flags.Command(fit, [flags.add_model, flags.add_replay, add_fit_flags, flags.add_common]),
    flags.Command(law, [flags.add_model, flags.add_common]),
]
