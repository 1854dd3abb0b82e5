"""The flags of the commands about padding, and the requests and settings that they describe."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields, replace
from pathlib import Path

from dashlab.analysis.logged_stream import truncated
from dashlab.cli import flags
from dashlab.cli.waiting import finish
from dashlab.features.padding.analysis.buckets import parse_boundaries
from dashlab.features.padding.analysis.policies import PolicySettings
from dashlab.features.padding.analysis.policy_streams import Feed, find_feed, flops_job, stream_requests
from dashlab.features.padding.analysis.traffic import Traffic
from dashlab.features.padding.records.alignment import USUAL_SIZES
from dashlab.formats.logs.files import FORMATS
from dashlab.formats.logs.lengths import LogFile
from dashlab.jobs.validation import resolve_path
from dashlab.records.errors import InputError
from dashlab.records.lengths import LONGEST, LengthLog
from dashlab.records.specs import Describe, Record


def size(text: str) -> int:
    if flags.positive(text) > LONGEST:
        raise ValueError(text)
    return int(text)


def _add_plan(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--column", action="append", default=[], metavar="NAME", help="a name or a number; twice for image sizes")
    add("--count", type=size, metavar="K", help="the number of buckets; default: 8")
    add("--multiple-of", type=size, metavar="M", help="plan only boundaries that are multiples of this")
    add("--minimise", "--minimize", choices=["elements", "flops"], default="elements", help="flops needs --model")
    add("--batch", type=size, metavar="N", help="default: the model's if over 1, else 8; with no model, 16")
    add("--mixed", action="store_true", help="batch on arrival and pad to the longest's bucket, with no queue for each")
    add("--long-side", type=size, metavar="N", help="what images are resized to; default: 224")
    add("--dimension", metavar="NAME", help="the model's dimension that lengths feed; default: the one that varies")


def add_buckets(parser: ArgumentParser) -> None:
    parser.add_argument("log", help=FORMATS)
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
        "--budget", type=size, metavar="N", help="padded elements per batch; default: about a batch of average requests"
    )
    add("--memory", action="store_true", help="run or predict the model under each policy, and replay")
    add("--time", action="store_true", help="measure the model's time under each policy")


def add_sweep(parser: ArgumentParser) -> None:
    add = parser.add_argument
    usual = "; ".join(" ".join(f"{name}={n}" for name, n in sizes.items()) for sizes in USUAL_SIZES.values())
    add("--op", type=str.lower, choices=list(USUAL_SIZES), default="matmul")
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


def read_traffic(arguments: Namespace) -> tuple[Traffic, PolicySettings, tuple[Record, Feed] | None]:
    """The model comes with how the requests feed it."""
    if arguments.minimise == "flops" and not arguments.model:
        raise InputError("--minimise flops needs a model, as in --model transformer.")
    settings, log = _settings(arguments), _log(arguments)
    if not arguments.model:
        if log is None:
            raise InputError(
                "Give a log of lengths, or a model and its shapes: --model transformer --shape seq=32..640."
            )
        return Traffic(truncated(log, arguments.truncate)), settings, None
    run, cached = flags.model_spec(arguments), not arguments.no_cache
    known = finish(Describe(run.model, run.setup, run.options), cached).dimensions
    if unknown := [name for name in run.stream.dimensions if name not in known]:
        raise InputError(f"The model has no dimension {unknown[0]!r}. Its dimensions: {', '.join(known) or 'none'}.")
    stream = replace(run.stream, dimensions={name: str(n or 1) for name, n in known.items()} | run.stream.dimensions)
    feed = find_feed(stream, log.columns if log else None, arguments.dimension)
    stated = feed.largest[feed.batch] if feed.batch and feed.batch in run.stream.dimensions else None
    batch = (arguments.batch or stated or feed.usual_batch) if feed.batch else 1
    cost = finish(flops_job(run, feed), cached)
    if settings.by_flops and not cost:
        raise InputError("The model has no matrix product, convolution or attention, so it has no FLOPs to minimise.")
    traffic = Traffic(truncated(log or stream_requests(stream, feed), arguments.truncate), cost)
    return traffic, replace(settings, batch=batch), (run, feed)


def _settings(arguments: Namespace) -> PolicySettings:
    given = {field.name: getattr(arguments, field.name, None) for field in fields(PolicySettings)}
    given |= {name: parse_boundaries(text) for name in ("multiples", "boundaries") if (text := given[name]) is not None}
    given["by_flops"] = arguments.minimise == "flops"
    return replace(PolicySettings(), **{name: value for name, value in given.items() if value is not None})


def _log(arguments: Namespace) -> LengthLog | None:
    if not arguments.log:
        return next((log for _, log in flags.shape_logs(arguments)), None)
    file = LogFile(Path(resolve_path(arguments.log)))
    columns = [part for text in arguments.column for part in ([text] if text in file.layout.names else text.split(","))]
    if len(columns) > 2:
        raise InputError("Name one column of lengths, or two for the sides of images.")
    return file.read(columns)
