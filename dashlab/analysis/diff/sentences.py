"""A diff in words. They are plain text."""

from dashlab.analysis.diff.profile import PeakProfile
from dashlab.analysis.holders import NO_LINE, short_name
from dashlab.records.diffs.changes import ChangeCause, HolderChange, RunDiff
from dashlab.records.shapes import format_shape
from dashlab.records.sizes import format_size as size
from dashlab.records.trace import Category

_CHANGES_LISTED, _CHANGES_OF_ONE_KIND = 5, 30
_NOTABLE_SHARE = 0.1
_STATES = {
    "": "",
    "edited": ", which is edited",
    "new": ", which only the second has",
    "removed": ", which only the first has",
}
_MARKS = {"edited": "edited", "new": "only in the second", "removed": "only in the first"}
_PAIRED_BY_REQUESTS = (
    "A snapshot has no code, so lines are paired by what they allocate. A line that was added or removed can be taken "
    "for a similar one beside it."
)
_SAME_SETTINGS = (
    "Its settings are the same, so the cause is the order of the requests, or what was cached at the start."
)


def signed(change_bytes: int) -> str:
    return f"{'+' if change_bytes > 0 else '−' if change_bytes else ''}{size(abs(change_bytes))}"


def change_name(change: HolderChange) -> str:
    return f"{change.name}  ({_MARKS[change.state]})" if change.state else change.name


def diff_verdict(
    before: PeakProfile,
    after: PeakProfile,
    cause: ChangeCause,
    lines: list[HolderChange],
    categories: list[HolderChange],
) -> str:
    old, new = before.side, after.side
    requested, reserved = new.requested_bytes - old.requested_bytes, new.reserved_bytes - old.reserved_bytes
    if cause == "none":
        sentences = [f"The peaks are the same: {size(new.requested_bytes)} of tensors in {size(new.reserved_bytes)}."]
    elif cause == "allocator":
        tensors = f"only {_more(requested)}" if requested else "the same"
        sentences = [
            f"The allocator accounts for the change, and no line does. It reserves {_more(reserved)}, "
            f"while tensors need {tensors}.",
            _settings_sentence(before, after) or _SAME_SETTINGS,
        ]
    else:
        sentences = [
            f"Tensors need {_more(requested)}: {size(new.requested_bytes)} in place of {size(old.requested_bytes)}.",
            _largest_part(requested, lines, categories),
        ]
        if cause == "both":
            sentences += [
                f"Reserved memory {_course(reserved)}, so the allocator wastes {_more(reserved - requested)}.",
                _settings_sentence(before, after),
            ]
    if old.fails != new.fails:
        sentences.append(f"Only the {'second' if new.fails else 'first'} runs out of memory.")
    return " ".join(filter(None, sentences))


def _more(change_bytes: int) -> str:
    return f"{size(abs(change_bytes))} {'more' if change_bytes > 0 else 'less'}"


def _course(change_bytes: int) -> str:
    if not change_bytes:
        return "stays the same"
    return f"{'rises' if change_bytes > 0 else 'falls'} by {size(abs(change_bytes))}"


def _largest_part(requested: int, lines: list[HolderChange], categories: list[HolderChange]) -> str:
    """Of those that go the same way as the whole."""
    line, category = (
        next((c for c in changes if c.change_bytes * requested > 0), None) for changes in (lines, categories)
    )
    lineless = requested - sum(each.change_bytes for each in lines)
    if line is None or (lineless * requested > 0 and abs(lineless) > abs(line.change_bytes)):
        kind = f" is in {category.name}, and" if category and category.name != Category.UNKNOWN.label else ""
        return f"The largest change{kind} has no recorded line."
    state = _STATES[line.state]
    sentence = f"The largest change, {signed(line.change_bytes)}, is at {short_name(line.name)}{state}."
    edited = [other for other in lines if other.state in ("edited", "new") and other.change_bytes * requested > 0]
    if len(edited) != 1 or line.state:
        return sentence
    return f"{signed(edited[0].change_bytes)} is at {short_name(edited[0].name)}{_STATES[edited[0].state]}. {sentence}"


def _settings_sentence(before: PeakProfile, after: PeakProfile) -> str:
    old, new = (profile.choice.traits(before.has_history and after.has_history) for profile in (before, after))
    if old == new:
        return ""
    now, earlier = (", ".join(trait for trait in own if trait not in other) for own, other in ((new, old), (old, new)))
    if now and earlier:
        return f"It has {now} in place of {earlier}."
    return f"It now has {now}." if now else f"It no longer has {earlier}."


def diff_warnings(before: PeakProfile, after: PeakProfile, peak_moved: bool, is_guessed: bool) -> list[str]:
    warnings = [_PAIRED_BY_REQUESTS] if is_guessed else []
    kinds = [_kind_of(profile) for profile in (before, after)]
    if kinds[0] != kinds[1]:
        warnings.append(f"The first was {kinds[0]} and the second {kinds[1]}, so their scratch space can differ too.")
    for which, profile in (("first", before), ("second", after)):
        if caveat := _caveat(profile):
            warnings.append(f"The {which} {caveat}")
    if before.shape and after.shape and before.shape != after.shape:
        warnings.append(
            f"The inputs at the peaks differ: ({format_shape(before.shape)}), then ({format_shape(after.shape)})."
        )
    if peak_moved and _place(before) and _place(after) and _place(before) != _place(after):
        warnings.append(
            f"The peak has moved from {_place(before)} to {_place(after)}, so a line can gain or lose though it does "
            "the same as before."
        )
    return warnings


def _place(profile: PeakProfile) -> str:
    line, phase = short_name(profile.last_line), "" if profile.phase == "other" else profile.phase
    return f"{line} ({phase})" if line and phase else line or phase


def _kind_of(profile: PeakProfile) -> str:
    source = profile.source
    return f"predicted for {source.device}" if source.requests == "predicted" and source.device else source.requests


def _caveat(profile: PeakProfile) -> str:
    if not profile.has_history:
        return "has no history, so its final state stands for its peak."
    if (failure := profile.failure) and profile.was_cut_short:
        place = f" at {short_name(failure.line)}" if failure.line else ""
        return f"ends where a request for {size(failure.requested_bytes)} failed{place}. Its real peak would be higher."
    if failure:
        return "has failed requests. They count in its requested peak, but not in its reserved peak."
    return "ends early, in an error." if profile.source.error else ""


def side_lines(diff: RunDiff) -> list[str]:
    rows = [
        ("", "First", "Second", "Change"),
        (
            "Peak requested",
            size(diff.before.requested_bytes),
            size(diff.after.requested_bytes),
            signed(diff.requested_change_bytes),
        ),
        (
            "Peak reserved",
            size(diff.before.reserved_bytes),
            size(diff.after.reserved_bytes),
            signed(diff.reserved_change_bytes),
        ),
    ]
    return ["  {:<16}{:>12}{:>12}{:>12}".format(*row) for row in rows]


def shown_changes(diff: RunDiff) -> dict[str, list[HolderChange]]:
    """The diff's groups, with what has no line in its place among the lines. None if the allocator is the cause."""
    if diff.cause == "allocator" and not diff.lines:
        return {}
    groups = diff.groups()
    lineless = diff.after.no_line_bytes - diff.before.no_line_bytes
    if abs(lineless) > _NOTABLE_SHARE * abs(diff.requested_change_bytes) and diff.lines:
        row = HolderChange(NO_LINE, lineless, diff.before.no_line_bytes, diff.after.no_line_bytes)
        groups["line"] = sorted([*diff.lines, row], key=lambda change: -abs(change.change_bytes))
    return groups


def change_lines(diff: RunDiff, by: str | None = None) -> list[str]:
    """The largest few of each kind but operators, or many of the kind `by`."""
    most, lines = _CHANGES_OF_ONE_KIND if by else _CHANGES_LISTED, []
    for kind, changes in shown_changes(diff).items():
        if kind == by or (by is None and kind != "operator"):
            lines += ["", f"By {kind}:", *(f"  {signed(c.change_bytes):>11}  {change_name(c)}" for c in changes[:most])]
            if others := changes[most:]:
                lines.append(f"  {signed(sum(c.change_bytes for c in others)):>11}  {len(others):,} more")
    return lines


def provenance_lines(diff: RunDiff) -> list[str]:
    if diff.before.provenance == diff.after.provenance:
        return [diff.after.provenance]
    return [f"First: {diff.before.provenance}", f"Second: {diff.after.provenance}"]


def diff_title(diff: RunDiff) -> str:
    return f"From {diff.before.name} to {diff.after.name}"


def diff_lines(diff: RunDiff, by: str | None = None) -> list[str]:
    """All but its warnings."""
    return [diff_title(diff), diff.verdict, "", *side_lines(diff), *change_lines(diff, by), "", *provenance_lines(diff)]
