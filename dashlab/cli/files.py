"""Opens the file that a command names. A folder of ranks stands for the one that failed or stands out."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from dashlab.cli.waiting import finish
from dashlab.formats.rank_files import rank_files
from dashlab.jobs.validation import resolve_path
from dashlab.records.diffs.ranks import CompareRanks
from dashlab.records.messages import plain
from dashlab.records.specs import Open


def add_file(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="a saved run, a PyTorch memory snapshot, or a folder with one for each rank")
    add_device_index(parser)


def add_device_index(parser: ArgumentParser) -> None:
    parser.add_argument("--device-index", type=int, metavar="N", help="default: the one that failed, else the busiest")


def is_folder(text: str) -> bool:
    return os.path.isdir(resolve_path(text))  # noqa: PTH112 (never raises)


def ranks_in(folder: str) -> CompareRanks:
    return CompareRanks(rank_files(Path(resolve_path(folder))))


def file_spec(arguments: Namespace, text: str | None = None) -> Open:
    """Of `text`, or else of the argument `file`."""
    named = arguments.file if text is None else text
    if not is_folder(named):
        return Open(resolve_path(named), Path(named).name, arguments.device_index)
    task = ranks_in(named)
    report = finish(task, not arguments.no_cache)
    print(plain(f"dashlab: {report.verdict} This is about {report.chosen.file}."), file=sys.stderr)
    return Open(task.path_of(report.chosen), report.chosen.file, arguments.device_index)
