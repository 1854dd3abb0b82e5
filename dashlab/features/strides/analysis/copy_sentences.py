"""What the search of a model found, in words, and two shapes' findings side by side."""

from collections import Counter
from pathlib import PureWindowsPath
from typing import NamedTuple

from dashlab.features.strides.records.copies import CallPlace, CopyReport, LayoutFinding, Survey
from dashlab.records.errors import InputError
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size
from dashlab.records.trace import Shape


class Pair(NamedTuple):
    """The same finding at two shapes."""

    finding: LayoutFinding  # the first shape's, if it has one
    bytes: int
    other_bytes: int


def operator_name(place: CallPlace) -> str:
    return place.op.rpartition("::")[2]


def file_and_line(place: CallPlace) -> str:
    return f"{PureWindowsPath(place.file).name}:{place.line}" if place.line else ""


def name_place(place: CallPlace) -> str:
    name = operator_name(place)
    if place.line:
        name += f" at {file_and_line(place)}"
    if isinstance(place, LayoutFinding) and place.phase == "backward":
        name += " (backward)"
    return name


def name_shape(survey: Survey) -> str:
    return format_shape(survey.shape) or "its one shape"


def parse_shape(text: str) -> Shape:
    """Reads `batch=1, seq=64`."""
    shape = {}
    for part in filter(str.strip, text.split(",")):
        name, _, size = map(str.strip, part.partition("="))
        if not (name and size.isascii() and size.isdigit() and len(size) <= 12):
            raise InputError(f"Cannot read {part.strip()[:60]!r} as a dimension and its size, such as batch=1.")
        shape[name] = int(size)
    return shape


def difference(report: CopyReport) -> str:
    """The sizes in which the second shape differs from the first."""
    assert report.against
    other = {name: size for name, size in report.against.shape.items() if report.at.shape.get(name) != size}
    return format_shape(other) or "the same shape"


def pair_up(findings: list[LayoutFinding], others: list[LayoutFinding]) -> list[Pair]:
    """By line and operator, and within those by rank."""

    def keyed(listed: list[LayoutFinding]) -> dict[object, LayoutFinding]:
        seen: Counter[object] = Counter()
        by_key: dict[object, LayoutFinding] = {}
        for finding in listed:
            key = finding.op, finding.file, finding.line, finding.phase
            seen[key] += 1
            by_key[key, seen[key]] = finding
        return by_key

    first, second = keyed(findings), keyed(others)
    return [
        Pair(
            first.get(key) or second[key],
            bytes=first[key].bytes if key in first else 0,
            other_bytes=second[key].bytes if key in second else 0,
        )
        for key in first | second
    ]


def copies_sentence(report: CopyReport) -> str:
    survey = report.at
    if survey.failed_view:
        sentence = f"At {name_shape(survey)}, {name_place(survey.failed_view)} fails."
    elif survey.error:
        sentence = f"At {name_shape(survey)}, the step fails."
    elif survey.copies:
        top = survey.copies[0]
        alike = sum(copy.bytes for copy in survey.copies if name_place(copy) == name_place(top))
        lead = "all of it" if alike == survey.copied_bytes else format_size(alike) + " of it"
        sentence = (
            f"A step copies {format_size(survey.copied_bytes)} only to change layouts, {lead} in {name_place(top)}."
        )
    else:
        sentence = "A step makes no copy to change a layout."
    if other := report.against:
        copied = f"it copies {format_size(other.copied_bytes) if other.copies else 'nothing'}"
        sentence += f" At {difference(report)} {'it fails' if other.error else 'it runs' if survey.error else copied}."
    return sentence


def failure_text(survey: Survey) -> str:
    return " ".join(filter(None, [survey.error, survey.failed_view.reason if survey.failed_view else ""]))
