"""Commands that ask about a model's shapes: what they are, and which fit. Each docstring is its command's help."""

import argparse
from dataclasses import replace
from pathlib import Path

from dashlab.cli import flags
from dashlab.cli.output import print_result
from dashlab.cli.waiting import finish
from dashlab.features.sizing.analysis.sentences import fit_sentence, format_range, mode_phrase, trials_sentence
from dashlab.features.sizing.records import Fit, InferShapes
from dashlab.records.cards import parse_capacity
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import format_shape


def shapes(arguments: argparse.Namespace) -> None:
    """Give each layer's output shape as a formula of the input's dimensions, and try some shapes for real."""
    report = finish(InferShapes(flags.model_spec(arguments)), not arguments.no_cache)
    width = max((len(layer.name) + len(layer.type) for layer in report.layers), default=0) + 5
    lines = [f"{f'{layer.name} ({layer.type})':<{width}}[{', '.join(layer.shape)}]" for layer in report.layers]
    lines += ["", *(f"{name}: {format_range(bounds)}" for name, bounds in report.ranges.items())]
    if report.conditions:
        lines.append(f"These hold where {' and '.join(report.conditions)}.")
    lines += ["", trials_sentence(report)]
    lines += [f"  {t.which:<10}{format_shape(t.shape)} ({t.provenance}): {t.error or 'runs'}" for t in report.trials]
    print_result(vars(report), lines, arguments.json)


def add_fit_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--vary", required=True, metavar="NAME", help="the dimension whose largest size to find")
    parser.add_argument("--multiple-of", type=flags.positive, default=1, metavar="M", help="try only such sizes")


def fit(arguments: argparse.Namespace) -> None:
    """Find the largest batch or length that fits a card, by prediction."""
    run = replace(flags.model_spec(arguments), predict=True, device="cpu")
    choice = flags.allocator_choice(arguments, AllocatorChoice(capacity_bytes=parse_capacity(run.target)))
    if choice.capacity_bytes is None:
        raise InputError("Say what it must fit in: --capacity 24GiB, or a card, as in --target h100.")
    spec = Fit(run, arguments.vary, choice, arguments.multiple_of)
    found = finish(spec, not arguments.no_cache)
    provenance = {"requests": "predicted", "placement": "replayed"}
    title = ", ".join(filter(None, [mode_phrase(run), format_shape(found.held_at)]))
    lines = [f"{Path(arguments.model).name}: {title}", fit_sentence(found), ""]
    lines += [f"Requests predicted, without the CUDA context. Placement replayed: {choice}."]
    print_result(vars(found) | {"provenance": provenance}, lines, arguments.json)


COMMANDS = [
    flags.Command(shapes, [flags.add_model, flags.add_common]),
    flags.Command(fit, [flags.add_model, flags.add_replay, add_fit_flags, flags.add_common]),
]
