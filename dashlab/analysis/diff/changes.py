"""Subtracts one run's peak from another's."""

from collections import Counter
from collections.abc import Iterable

from dashlab.analysis.answers.tree import NO_MODULE
from dashlab.analysis.diff.matching import SeenLine, have_code, pair_lines
from dashlab.analysis.diff.profile import PeakProfile
from dashlab.analysis.diff.sentences import diff_verdict, diff_warnings
from dashlab.records.diffs.changes import ChangeCause, HolderChange, LineState, RunDiff
from dashlab.records.sizes import MIB

_SEGMENT_BYTES = 20 * MIB  # reserved memory moves in such steps, whatever the cause


def diff_of(before: PeakProfile, after: PeakProfile) -> RunDiff:
    requested = after.side.requested_bytes - before.side.requested_bytes
    pairs = pair_lines(before.lines, after.lines)
    lines, cause = _line_changes(before.lines, after.lines, pairs), _cause(before, after)
    library_pairs = pair_lines(before.library_lines, after.library_lines)
    is_same_line = (before.last_line, after.last_line) in {(old.name, new.name) for old, new in pairs}
    # With no code, a line that was added or removed among lines like it cannot be told from them.
    all_are_paired = len(pairs) == len(before.lines) == len(after.lines)
    is_guessed = bool(lines and pairs) and not all_are_paired and not have_code(before.lines, after.lines)
    peak_moved = before.phase != after.phase or not (is_same_line or is_guessed)
    categories = _changes(before.categories, after.categories)
    return RunDiff(
        verdict=diff_verdict(before, after, cause, lines, categories),
        cause=cause,
        requested_change_bytes=requested,
        reserved_change_bytes=after.side.reserved_bytes - before.side.reserved_bytes,
        before=before.side,
        after=after.side,
        categories=categories,
        lines=lines,
        library_lines=_line_changes(before.library_lines, after.library_lines, library_pairs),
        modules=_changes_if_known(_under_root_of(after.modules, before.modules), after.modules),
        operators=_changes_if_known(before.operators, after.operators),
        warnings=diff_warnings(before, after, peak_moved=bool(lines) and peak_moved, is_guessed=is_guessed),
    )


def _cause(before: PeakProfile, after: PeakProfile) -> ChangeCause:
    requested = after.side.requested_bytes - before.side.requested_bytes
    reserved = after.side.reserved_bytes - before.side.reserved_bytes
    if not (requested or reserved):
        return "none"
    if abs(requested) <= min(0.1 * abs(reserved), 0.01 * before.side.requested_bytes):
        return "allocator"
    is_held_to_capacity = before.side.fails or after.side.fails
    if is_held_to_capacity or abs(reserved - requested) <= max(0.5 * abs(requested), _SEGMENT_BYTES):
        return "tensors"
    return "both"


def _change(name: str, before_bytes: int, after_bytes: int, state: LineState = "") -> HolderChange:
    return HolderChange(name, after_bytes - before_bytes, before_bytes, after_bytes, state)


def _ranked(changes: Iterable[HolderChange]) -> list[HolderChange]:
    """Of equal changes, a line that was edited comes before the lines that only follow from it."""
    changed = [change for change in changes if change.change_bytes]
    return sorted(changed, key=lambda change: (-abs(change.change_bytes), not change.state, -change.change_bytes))


def _changes(before: Counter[str], after: Counter[str]) -> list[HolderChange]:
    return _ranked(_change(name, before[name], after[name]) for name in sorted({*before, *after}))


def _changes_if_known(before: Counter[str], after: Counter[str]) -> list[HolderChange]:
    """A snapshot may name none, and the other run's would then all seem new."""
    return _changes(before, after) if before and after else []


def _line_changes(
    before: dict[SeenLine, int], after: dict[SeenLine, int], pairs: list[tuple[SeenLine, SeenLine]]
) -> list[HolderChange]:
    earlier = {new: old for old, new in pairs}
    knows_code, changes = have_code(before, after), []
    for line, held in after.items():
        old = earlier.get(line)
        state: LineState = "new" if old is None else "edited" if old.code != line.code else ""
        changes.append(_change(line.name, before[old] if old else 0, held, state if knows_code else ""))
    kept = set(earlier.values())
    removed = [line for line in before if line not in kept]
    return _ranked(changes + [_change(line.name, before[line], 0, "removed" if knows_code else "") for line in removed])


def _under_root_of(after: Counter[str], before: Counter[str]) -> Counter[str]:
    """A module's name begins with its model's class, which may have been renamed."""
    old, new = ({name.partition(".")[0] for name in modules} - {NO_MODULE} for modules in (before, after))
    if len(old - new) != 1 or len(new - old) != 1:
        return before
    (old_root,), (new_root,) = old - new, new - old
    return Counter(
        {
            new_root + name.removeprefix(old_root) if name.partition(".")[0] == old_root else name: held
            for name, held in before.items()
        }
    )
