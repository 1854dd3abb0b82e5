"""The flags of the commands about padding, and the requests and settings that they describe."""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from dashlab.cli import flags
from dashlab.cli.overwriting import check_not_output
from dashlab.cli.waiting import finish
from dashlab.features.padding.analysis.buckets import parse_boundaries
from dashlab.features.padding.analysis.comparison import PolicyComparison, compare, feed_model
from dashlab.features.padding.analysis.policies import PolicySettings
from dashlab.features.padding.analysis.policy_streams import flops_job, padded_columns
from dashlab.features.padding.records.alignment import USUAL_SIZES
from dashlab.formats.logs.files import FORMATS, reading
from dashlab.formats.logs.lengths import LogFile
from dashlab.jobs.validation import resolve_path
from dashlab.records.errors import InputError
from dashlab.records.lengths import LONGEST, LengthLog
from dashlab.records.shapes import ALL_STEPS


def size(text: str) -> int:
    if flags.positive(text) > LONGEST:
        raise ValueError(text)
    return int(text)


def _add_plan(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--column", action="append", default=[], metavar="NAME", help="a name or a number; twice for image sizes")
    add("--count", type=size, metavar="K", help="the number of buckets; default: 8")
    add("--multiple-of", type=flags.length, metavar="M", help="plan only boundaries that are multiples of this")
    add("--minimise", "--minimize", choices=["elements", "flops"], default="elements", help="flops needs --model")
    add("--batch", type=size, metavar="N", help="default: the model's if over 1, else 8; with no model, 16")
    add("--mixed", action="store_true", help="batch on arrival and pad to the longest's bucket, with no queue for each")
    add("--long-side", type=size, metavar="N", help="what images are resized to; default: 224")
    add("--dimension", metavar="NAME", help="the model's dimension that lengths feed; default: the one that varies")


def add_buckets(parser: ArgumentParser) -> None:
    parser.add_argument("log", help=f"{FORMATS}; - reads standard input")
    _add_plan(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="save as JSON, or as Python if it ends in .py"
    )


def add_policies(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("log", nargs="?", help=f"{FORMATS}; default: the shapes of --model")
    _add_plan(parser)
    add("--multiples", metavar="LIST", help="to round the longest in a batch up to; default: 8,64")
    add("--boundaries", metavar="LIST", help="your own buckets, as in 128,512,2048")
    add("--window", type=size, metavar="N", help="how many requests are sorted together; default: 256")
    add(
        "--budget",
        type=flags.length,
        metavar="N",
        help="padded elements per batch; default: about a batch of average requests",
    )
    add("--memory", action="store_true", help="run or predict the model under each policy, and replay")
    add("--time", action="store_true", help="measure the model's time under each policy")


def add_sweep(parser: ArgumentParser) -> None:
    add = parser.add_argument
    usual = "; ".join(" ".join(f"{name}={n}" for name, n in sizes.items()) for sizes in USUAL_SIZES.values())
    add("--op", type=str.lower, choices=list(USUAL_SIZES), default="matmul", help="the operator to time")
    add("--size", action="append", default=[], metavar="NAME=N", help=f"defaults: {usual}")
    add("--vary", metavar="NAME", help="the dimension to sweep; default: m or seq")
    add("--multiple-of", type=size, default=8, metavar="M", help="what to pad it to; default: 8")


def operation_sizes(arguments: Namespace) -> dict[str, int]:
    try:
        return {name: size(text) for name, text in flags.pairs("--size", arguments.size).items()}
    except InputError:
        raise
    except ValueError:
        raise InputError("--size takes a name and a positive whole number, as in m=77.") from None


def timing_device(arguments: Namespace) -> str:
    """A time cannot be predicted, so it is measured on --device with or without --predict."""
    return arguments.device or "cpu"


def read_comparison(arguments: Namespace) -> PolicyComparison:
    if arguments.minimise == "flops" and not arguments.model:
        raise InputError("--minimise flops needs a model, as in --model transformer.")
    log, model, cost = _log(arguments), None, None
    given = _given_settings(arguments, of_time=bool(log and log.parts > 1))
    if arguments.model:
        # Here `all` speaks of the policies' batches, so the model's own shapes need no log or list.
        own = Namespace(**vars(arguments) | {"steps": None}) if arguments.steps == ALL_STEPS else arguments
        run, cached = flags.model_spec(own), not arguments.no_cache
        defaults = finish(run.description, cached).dimensions
        model = feed_model(run, defaults, log, arguments.dimension)
        cost = finish(flops_job(model.run, model.feed), cached)
    elif log is None:
        raise InputError("Give a log of lengths, or a model and its shapes: --model transformer --shape seq=32..640.")
    return compare(log, model, cost, given, longest=arguments.truncate, per_second=arguments.per_second)


def _given_settings(arguments: Namespace, of_time: bool) -> dict[str, Any]:
    given = {field.name: getattr(arguments, field.name, None) for field in fields(PolicySettings)}
    for name in ("multiples", "boundaries"):
        if (text := given[name]) is not None:
            given[name] = parse_boundaries(text, of_time)
    return given | {"by_flops": arguments.minimise == "flops"}


def _log(arguments: Namespace) -> LengthLog | None:
    if not arguments.log:
        return _shape_log(arguments)
    file = _log_file(arguments.log)
    columns = [part for text in arguments.column for part in ([text] if text in file.layout.names else text.split(","))]
    if len(columns) > 2:
        raise InputError("Name one column of lengths, or two for the sides of images.")
    if not columns and not file.layout.likely():
        raise InputError(f"{file.which_column()} Name it with --column.")
    return file.read(columns)


def _log_file(text: str) -> LogFile:
    if text == "-":
        check_not_output(["/dev/stdin"])
        return LogFile(Path("standard input"), sys.stdin.buffer)
    with reading(text):
        if Path(text).is_fifo():  # such as <(zcat *.gz), or /dev/stdin
            with Path(text).open("rb") as pipe:
                return LogFile(Path("the pipe"), pipe)
    return LogFile(Path(resolve_path(text)))


def _shape_log(arguments: Namespace) -> LengthLog | None:
    """Of the columns that `--shape` names, those that are padded."""
    for names, log in flags.shape_logs(arguments):
        padded = padded_columns(dict(zip(names, log.columns, strict=True)), arguments.dimension)
        if padded:
            return replace(log, columns=padded, sizes=log.sizes[:, list(map(log.columns.index, padded))])
    return None
