"""The tables of a diff, and of a job's ranks."""

from collections.abc import Iterable

from dashlab.records.diffs.changes import HolderChange
from dashlab.records.diffs.ranks import RankReport
from dashlab.records.sizes import MIB
from dashlab.tables.memory import Table, table_of


def changes_table(changes: list[HolderChange], by: str) -> Table:
    rows: Iterable[dict[str, object]] = (
        {
            by.capitalize(): change.name,
            "Change": change.change_bytes / MIB,
            "First": change.before_bytes / MIB,
            "Second": change.after_bytes / MIB,
            "Its code is": change.state or None,
        }
        for change in changes
    )
    return table_of(rows, ["Change", "First", "Second"])


def ranks_table(report: RankReport) -> Table:
    rows: Iterable[dict[str, object]] = (
        {
            "Rank": rank.rank,
            "File": rank.file,
            "Tensors need": rank.needs_bytes / MIB,
            "Peak reserved": rank.peak_reserved_bytes / MIB,
            "Out of memory": "yes" if rank.fails else None,
        }
        for rank in report.ranks
    )
    return table_of(rows, ["Tensors need", "Peak reserved"])
