"""Compares the ranks of a job: which one failed or stands out, and how it differs from the others."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median_low

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.diff.changes import diff_of
from dashlab.analysis.diff.profile import PeakProfile, peak_profile
from dashlab.analysis.holders import short_name
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.usage import floor_bytes
from dashlab.records.diffs.ranks import CompareRanks, RankPeak, RankReport
from dashlab.records.errors import InputError
from dashlab.records.plurals import count_of, listed
from dashlab.records.sizes import format_size as size
from dashlab.records.tasks import ReportProgress

_STANDS_OUT_BY = 0.02  # of the others' median
_MOST_NAMED = 6
_RANK = re.compile(r"rank[-_ =]?(\d{1,6})(?!\d)", re.IGNORECASE)
Measure = Callable[[RankPeak], int]
_MEASURES: dict[str, Measure] = {
    "its tensors need": lambda rank: rank.needs_bytes,
    "it reserves": lambda rank: rank.peak_reserved_bytes,
}


def compare_ranks(task: CompareRanks, progress: ReportProgress) -> RankReport:
    ranks, profiles, unread = [], {}, []
    for done, (path, name) in enumerate(task.files.items()):
        progress(done / len(task.files), f"Reading {name}")
        try:
            analysed = AnalysedRun(open_file(Path(path), name))
        except InputError as error:  # a rank that was killed may have left half a file
            unread.append(str(error))
            continue
        ranks.append(_peak_of(analysed, name))
        profiles[name] = peak_profile(analysed)
    if not ranks:
        raise InputError(f"No file of the folder could be read. {unread[0]}")
    return _report(_numbered(ranks), profiles, unread)


def _peak_of(analysed: AnalysedRun, file: str) -> RankPeak:
    numbers = _RANK.findall(f"{file} {analysed.run.source.description}")
    return RankPeak(
        name=file,
        rank=int(numbers[-1]) if numbers else None,
        file=file,
        peak_requested_bytes=analysed.summary.peak_requested_bytes,
        peak_reserved_bytes=analysed.summary.peak_reserved_bytes,
        needs_bytes=floor_bytes(analysed.trace),
        fails=analysed.fails,
    )


def _numbered(ranks: list[RankPeak]) -> list[RankPeak]:
    """They are named by rank only if each has one of its own."""
    if len({rank.rank for rank in ranks} - {None}) < len(ranks):
        return ranks
    return sorted((replace(rank, name=f"rank {rank.rank}") for rank in ranks), key=lambda rank: rank.rank or 0)


def _report(ranks: list[RankPeak], profiles: dict[str, PeakProfile], unread: list[str]) -> RankReport:
    failed, standing_out = [rank for rank in ranks if rank.fails], _standing_out(ranks)
    if failed:
        chosen = max(failed, key=lambda rank: rank.needs_bytes)
        verdict = _failure_sentence(chosen, profiles[chosen.file], failed, len(ranks))
    elif standing_out:
        chosen, verdict = standing_out
    else:
        chosen = max(ranks, key=lambda rank: rank.peak_reserved_bytes)
        verdict = _alike_sentence(ranks)
    if unread:
        verdict += f" {count_of(len(unread), 'file')} could not be read."
    others = [rank for rank in ranks if not rank.fails and rank is not chosen]
    others = others or [rank for rank in ranks if rank is not chosen]
    diff = None
    if others:
        typical = sorted(others, key=lambda rank: (rank.needs_bytes, rank.peak_reserved_bytes))[(len(others) - 1) // 2]
        name = f"{typical.name} (the median of the others)" if len(others) > 1 else typical.name
        diff = diff_of(_named(profiles[typical.file], name), _named(profiles[chosen.file], chosen.name))
    return RankReport(
        verdict=verdict,
        reason="failed" if failed else "stands out" if standing_out else "alike",
        ranks=ranks,
        chosen=chosen,
        diff=diff,
        is_complete=not (unread or _missing(ranks)),
        warnings=[*unread, *_warnings(ranks, list(profiles.values()))],
    )


def _named(profile: PeakProfile, name: str) -> PeakProfile:
    return replace(profile, side=replace(profile.side, name=name))


def _standing_out(ranks: list[RankPeak]) -> tuple[RankPeak, str] | None:
    for verb, measure in _MEASURES.items() if len(ranks) > 1 else ():
        *others, largest = sorted(ranks, key=measure)
        usual = median_low(map(measure, others))
        if measure(largest) > (1 + _STANDS_OUT_BY) * usual:
            as_large = [rank for rank in others if (1 + _STANDS_OUT_BY) * measure(rank) >= measure(largest)]
            sentence = (
                f"{_as_subject(largest)} stands out: {verb} {size(measure(largest))}, "
                f"against a median of {size(usual)} for the others."
            )
            return largest, f"{sentence} Close to it: {_names(as_large)}." if as_large else sentence
    return None


def _failure_sentence(chosen: RankPeak, profile: PeakProfile, failed: list[RankPeak], count: int) -> str:
    assert profile.failure
    place = f" at {short_name(profile.failure.line)}" if profile.failure.line else ""
    sentence = f"{_as_subject(chosen)} ran out of memory, asking for {size(profile.failure.requested_bytes)}{place}."
    if also := [rank for rank in failed if rank is not chosen]:
        return f"{sentence} So did {'all the others' if len(failed) == count else _names(also)}."
    return f"{sentence} No other did." if count > 1 else sentence


def _alike_sentence(ranks: list[RankPeak]) -> str:
    if len(ranks) == 1:
        return f"There is only {ranks[0].name}, so there is nothing to compare."
    most = max(rank.peak_reserved_bytes for rank in ranks)
    sentence = (
        f"None of the {len(ranks):,} failed or stands above the others. The most that one reserves is {size(most)}."
    )
    usual = median_low(rank.needs_bytes for rank in ranks)
    if lower := [rank for rank in ranks if (1 + _STANDS_OUT_BY) * rank.needs_bytes < usual]:
        sentence += f" Less is needed by {_names(lower)}."
    return sentence


def _as_subject(rank: RankPeak) -> str:
    return rank.name if rank.name == rank.file else rank.name.capitalize()


def _names(ranks: list[RankPeak]) -> str:
    return _few([rank.name for rank in ranks])


def _few(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return listed([*names[:_MOST_NAMED], f"{more:,} more"] if more > 1 else names)


def _missing(ranks: list[RankPeak]) -> list[str]:
    if ranks[0].name == ranks[0].file:
        return []
    numbers = {rank.rank or 0 for rank in ranks}
    return [f"rank {number}" for number in range(min(numbers), max(numbers)) if number not in numbers]


def _warnings(ranks: list[RankPeak], profiles: list[PeakProfile]) -> list[str]:
    warnings = []
    if missing := _missing(ranks):
        warnings.append(f"Nothing was read for {_few(missing)}. A rank that is killed may leave no file.")
    if without := sum(not profile.has_history for profile in profiles):
        warnings.append(f"With no history, the final state stands for the peak in {count_of(without, 'snapshot')}.")
    return warnings
