"""The ranks of one job, each in a file of its own."""

from dataclasses import dataclass
from typing import Literal

from dashlab.records.diffs.changes import RunDiff
from dashlab.records.tasks import Task


@dataclass(frozen=True)
class RankPeak:
    name: str  # such as "rank 3", or the file's name where that gives no rank
    rank: int | None
    file: str  # within the folder
    peak_requested_bytes: int
    peak_reserved_bytes: int
    needs_bytes: int  # the requested peak with no request failing
    fails: bool


@dataclass(frozen=True)
class RankReport:
    verdict: str
    reason: Literal["failed", "stands out", "alike"]
    ranks: list[RankPeak]
    chosen: RankPeak  # the one that failed or stands out, or else the largest
    diff: RunDiff | None  # from the median of the others to that one; None if it is alone
    is_complete: bool  # false if a file could not be read, or a rank between two others has none
    warnings: list[str]


@dataclass(frozen=True)
class CompareRanks(Task[RankReport]):
    done_by = "dashlab.analysis.diff.ranks:compare_ranks"
    files: dict[str, str]  # each one's name within the folder, by its path

    def data_files(self) -> dict[str, str]:
        return self.files

    def path_of(self, rank: RankPeak) -> str:
        return next(path for path, name in self.files.items() if name == rank.file)
