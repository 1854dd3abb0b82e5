"""Flags that several commands share, and the job specs that they describe."""

import argparse
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from dashlab.allocators.changes import ReplayChanges
from dashlab.allocators.replay import ALLOCATORS
from dashlab.analysis.answers.breakdown import BY
from dashlab.analysis.logged_stream import at_rate, truncated, with_logs, with_whole_logs
from dashlab.cli.run_options import add_option, option_values
from dashlab.formats.logs.lengths import LogFile
from dashlab.formats.model_kind import FORMATS
from dashlab.jobs.validation import resolve_model, resolve_path
from dashlab.records.cards import card_in
from dashlab.records.errors import InputError
from dashlab.records.lengths import LONGEST, LengthLog, as_length
from dashlab.records.models.info import Setup
from dashlab.records.placement import DEFAULT_TORCH_VERSION, AllocatorChoice
from dashlab.records.shapes import ALL_STEPS, ORDERS, ShapeStream, is_log
from dashlab.records.specs import RUN_OPTIONS, Record
from dashlab.workloads import BUILT_IN
from dashlab.workloads.well_known import WELL_KNOWN


class Command(NamedTuple):
    """The function's name and docstring are the command's name and help."""

    function: Callable[[argparse.Namespace], None]
    flag_groups: list[Callable[[argparse.ArgumentParser], None]]


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: object) -> None:
        # An abbreviation that works today would break when a later release adds a similar flag.
        super().__init__(allow_abbrev=False, **options)  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def port(text: str) -> int:
    if not 0 < int(text) < 2**16:
        raise ValueError(text)
    return int(text)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def steps(text: str) -> int | str:
    return ALL_STEPS if text.lower() == ALL_STEPS else int(text)


def length(text: str) -> float:
    """It may have a fraction, for a log of durations."""
    if not 0.001 <= float(text) <= LONGEST:
        raise ValueError(text)
    return as_length(float(text))


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")


def add_common(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    parser.add_argument("--no-cache", action="store_true", help="do the work again, even if its result is cached")


def add_saving(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="save the run, to open it later")


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="OUT.html", help="also write a self-contained report")


def add_by(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", type=str.lower, choices=list(BY), help="list the peak in full, in groups of this kind")


def add_model(parser: argparse.ArgumentParser, name: str = "model") -> None:
    """With the name `--model`, the model is optional."""
    group = parser.add_argument_group("model")
    add = group.add_argument
    by_name = f"a Hugging Face model's name; these need no network: {', '.join(WELL_KNOWN)}"
    add(name, help=f"{', '.join(BUILT_IN)}, a file ({FORMATS}), or {by_name}")
    classes = "which nn.Module of a .py file or zip, or a Hugging Face model's head, such as SequenceClassification"
    add("--class", dest="class_name", default="", metavar="NAME", help=classes)
    add("--input", action="append", default=[], metavar="SIZES", help="batch,3,height,width or ids=batch,seq:int64")
    add(
        "--option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an argument of build() or of the class, or a key of the config",
    )
    for option in RUN_OPTIONS:
        add_option(group, option)
    add = parser.add_argument_group("shapes").add_argument
    add(
        "--shape",
        action="append",
        default=[],
        metavar="NAME=SPEC",
        help="128, 32..640, 32..640:longtail, 8,16,24 or @lengths.csv:tokens",
    )
    usual_steps = "30 for a range or a log, the length of a list, or 1 (2 in training with AdamW)"
    whole = "all is every row of a log, which 'run' takes for a prediction wherever that is quick"
    add("--steps", type=steps, metavar="N", help=f"{whole}; otherwise {usual_steps}")
    add("--truncate", type=length, metavar="N", help="cut the lengths in a log to at most this")
    add("--per-second", type=positive, metavar="N", help="frames in a second of a log's durations; default: 100")
    add("--order", type=str.lower, choices=ORDERS, default="given", help="of the steps, by the product of their sizes")
    add("--seed", type=int, default=0, metavar="S", help="for the sizes that are drawn from a range; default: 0")


def _run_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The declared options, as arguments of `Record`."""
    values = option_values(arguments, RUN_OPTIONS)
    if values["predict"] or values["target"]:
        values |= {"predict": True, "device": "cpu"}  # a prediction is for CUDA, and needs none
        values["target"] = values["target"] or card_in(getattr(arguments, "capacity", None) or "")
    return values


def model_spec(arguments: argparse.Namespace, predicts_whole_logs: bool = False) -> Record:
    """With `predicts_whole_logs`, a prediction that may use formulas takes every row of a log by default."""
    options = _run_options(arguments)
    whole_by_default = predicts_whole_logs and options["predict"] and not options["trace_every_step"]
    return Record(
        resolve_model(arguments.model),
        shape_stream(arguments, whole_by_default),
        pairs("--option", arguments.option),
        setup=Setup(arguments.class_name, arguments.input),
        **options,
    )


def shape_stream(arguments: argparse.Namespace, whole_by_default: bool = False) -> ShapeStream:
    takes_all = arguments.steps == ALL_STEPS
    count = None if takes_all else arguments.steps
    stream = ShapeStream(pairs("--shape", arguments.shape), count, arguments.order, arguments.seed)
    if not (logs := shape_logs(arguments)):
        if takes_all and not stream.count_listed():
            raise InputError(
                "--steps all runs every row of a log or every size of a list, and these shapes have neither. "
                "Give a number of steps, or a shape such as seq=@lengths.csv:tokens."
            )
        return stream
    short = {
        name: f"@{log.name}:{column}" for names, log in logs for name, column in zip(names, log.columns, strict=True)
    }
    stream = replace(stream, dimensions=stream.dimensions | short)
    if takes_all or (whole_by_default and count is None):
        return with_whole_logs(stream, logs, is_default=not takes_all)
    return with_logs(stream, logs)


def shape_logs(arguments: argparse.Namespace) -> list[tuple[list[str], LengthLog]]:
    """Each log that `--shape` names, with the dimensions that it feeds. Its columns are read together, row by row."""
    wanted: dict[str, dict[str, str]] = {}
    for name, text in pairs("--shape", arguments.shape).items():
        if is_log(text):
            path, colon, column = text[1:].rpartition(":")
            if not colon or os.path.isfile(resolve_path(text[1:])):  # noqa: PTH113 (pathlib's raises on a long name)
                path, column = text[1:], ""
            wanted.setdefault(resolve_path(path), {})[name] = column
    logs = []
    for path, columns in wanted.items():
        log = LogFile(Path(path)).read_for(columns)
        logs.append((list(columns), truncated(at_rate(log, arguments.per_second), arguments.truncate)))
    return logs


def pairs(flag: str, texts: list[str]) -> dict[str, str]:
    """As with other flags, the last value for a name counts. So a plan's flags can be added to any command."""
    found: dict[str, str] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            raise InputError(f"{flag} takes a name, an equals sign and a value, not {text!r}.")
        found[name] = value
    return found


def add_replay(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("replay", "A file starts from its own settings.").add_argument
    add("--allocator", type=str.lower, choices=list(ALLOCATORS), help="default: caching")
    add("--alloc-conf", metavar="STR", help="as PYTORCH_CUDA_ALLOC_CONF; replaces the whole string")
    add(
        "--capacity",
        metavar="SIZE",
        help="bytes, a size such as 24GiB (GB is read as GiB), a card such as h100, or none",
    )
    add("--memory-fraction", type=float, metavar="F", help="the share of the capacity that may be reserved")
    add("--empty-cache-every", type=int, metavar="N", help="call empty_cache every N steps")
    add(
        "--torch-version",
        metavar="V",
        help=f"whose allocator to model, from 2.11 to 2.14; default: {DEFAULT_TORCH_VERSION}",
    )


def _replay_changes(arguments: argparse.Namespace) -> ReplayChanges:
    return ReplayChanges(*(getattr(arguments, name) for name in ReplayChanges._fields))


def has_replay_flags(arguments: argparse.Namespace) -> bool:
    return _replay_changes(arguments) != ReplayChanges()


def allocator_choice(arguments: argparse.Namespace, default: AllocatorChoice) -> AllocatorChoice:
    return _replay_changes(arguments).applied_to(default)
