"""The keys that each command prints under --json: the pinned ones, with the comments on the records' fields."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, is_dataclass
from pkgutil import resolve_name
from typing import Any, Literal, get_args, get_origin, get_type_hints

from manual.reference.commands import parsers
from manual.reference.reading import PINNED, as_code, field_comment, pinned, table

SUMMARY = "the summary"
_GIVE_THE_SUMMARY = ("predict", "record", "run", "inspect", "replay", "export", "report")

# The records behind an object that a command puts together itself. Other objects are found by their fields' types.
_RECORDS = {
    SUMMARY: ["analysis.answers.full_summary:FullSummary"],
    f"{SUMMARY}.breakdown": ["analysis.answers.breakdown:Breakdown"],
    f"{SUMMARY}.matches[]": ["analysis.search:Match"],
    f"{SUMMARY}.shown_step": ["records.outcomes:StepPeak", "records.outcomes:Failure"],
    f"{SUMMARY}.shown_step.holders": ["records.outcomes:Holders"],
    "advise": ["features.diagnosis.records.advice:Report", "analysis.summary:Summary"],
    "compare": ["features.diagnosis.records.advice:Comparison", "analysis.summary:Summary"],
    "oom": ["features.diagnosis.records.oom:OomMessage", "features.diagnosis.records.oom:Diagnosis"],
    "diff": ["records.diffs.changes:RunDiff"],
    "ranks": ["records.diffs.ranks:RankReport"],
    "plan": ["features.plan.records:JobPlan"],
    "fit": ["features.sizing.records:LargestFit"],
    "law": ["features.sizing.analysis.reading:LawReading"],
    "shapes": ["features.sizing.records:ShapeReport"],
    "shapes.trials[]": ["records.models.trials:Trial"],
    "caches": ["features.generation.records:CacheComparison"],
    "caches.requests_at_once": ["features.generation.records:RequestsAtOnce"],
    "strides": ["features.strides.records.chains:LinkResult"],
    "strides.links[]": ["features.strides.records.chains:LinkResult"],
    "strides.times": ["features.strides.records.chains:LayoutTimes"],
    "copies": ["features.strides.records.copies:Survey", "features.strides.records.copies:CopyReport"],
    "fusion": ["features.fusion.records.graphs:FusionReport"],
    "fusion.against": ["features.fusion.records.graphs:FusionReport"],
    "strategies": ["features.strategies.records:StrategyReport"],
    "strategies.strategies[]": ["features.strategies.records:Measured", "features.strategies.records:Routing"],
    "convolutions": ["features.convolutions.records:ConvolutionReport"],
    "buckets": ["records.lengths:LengthLog"],
    "padding": ["records.lengths:LengthLog"],
    "padding.policies[]": ["features.padding.analysis.waste:Waste"],
    "padding.policies[].time_per_request": ["records.timings:Timing"],
    "alignment.sizes[]": ["features.padding.records.alignment:TimedSize"],
    "alignment.squares[]": ["features.padding.records.alignment:TimedSize"],
    "alignment.unaligned[]": ["features.padding.records.alignment:Product"],
}


@dataclass
class _Listed:
    """The objects that have been described, so that each is described once."""

    objects: list[tuple[str, Sequence[type], set[str]]] = field(default_factory=list)

    def same_as(self, records: Sequence[type], keys: set[str]) -> str:
        return next(
            (path for path, its, all_keys in self.objects if records and its == records and keys <= all_keys), ""
        )


def blocks() -> Iterator[str]:
    yield "## JSON keys"
    yield (
        f"{as_code(_GIVE_THE_SUMMARY)} print *the summary*, or those of its keys that apply. A key that ends in "
        "`_bytes` counts bytes, one that ends in `_s` counts seconds, and `[]` marks a list of objects. "
        "The [glossary](concepts.md#glossary) explains the figures."
    )
    keys: defaultdict[str, set[str]] = defaultdict(set, {SUMMARY: set()})
    for command in parsers():
        if (PINNED / f"json-{command}.txt").exists():
            keys[SUMMARY if command in _GIVE_THE_SUMMARY else command].update(pinned(f"json-{command}"))
    listed = _Listed()
    for name, paths in keys.items():
        yield f"### Keys of {name}"
        yield table(["Key", "Meaning"], _rows(name, "", paths, _records_of(name, None), listed))


def _rows(result: str, prefix: str, paths: set[str], records: list[type], listed: _Listed) -> list[tuple[str, str]]:
    """The rows of one object and of what it holds. Keys that need no remark share the first."""
    declared = [key for record in records for key in get_type_hints(record)]
    keys = [path for path in paths if "." not in path]
    plain, rows = [], []
    for key in sorted(keys, key=lambda key: (declared.index(key) if key in declared else len(declared), key)):
        owner = next((record for record in records if key in get_type_hints(record)), None)
        hint = get_type_hints(owner)[key] if owner else None
        notes = [field_comment(owner, key) if owner else "", _choices(hint)]
        name = f"{key}[]" if any(path.startswith(f"{key}[].") for path in paths) else key
        inner = {path.removeprefix(f"{name}.") for path in paths if path.startswith(f"{name}.")}
        inner_records = _records_of(f"{result}.{prefix}{name}", hint)
        if earlier := listed.same_as(inner_records, inner):
            notes.append(f"has the keys of {earlier}")
            inner = set()
        if any(notes):
            rows.append((f"`{prefix}{name}`", "; ".join(filter(None, notes))))
        elif not inner:
            plain.append(f"{prefix}{name}")
        if inner:
            listed.objects.append((f"`{prefix}{name}` in {result}", inner_records, inner))
            rows += _rows(result, f"{prefix}{name}.", inner, inner_records, listed)
    return [(as_code(plain), ""), *rows] if plain else rows


def _records_of(path: str, hint: Any) -> list[type]:
    if path in _RECORDS:
        return [resolve_name(f"dashlab.{name}") for name in _RECORDS[path]]
    if isinstance(hint, type) and is_dataclass(hint):
        return [hint]
    return [record for part in get_args(hint) for record in _records_of("", part)]


def _choices(hint: Any) -> str:
    literals = [
        each for each in (hint, *get_args(hint)) if get_origin(each) is Literal and get_origin(hint) is not dict
    ]
    values = [value for literal in literals for value in get_args(literal) if value]
    return f"one of {as_code(values)}" if values else ""
