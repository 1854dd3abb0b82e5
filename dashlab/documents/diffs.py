"""The reports of a diff and of a job's ranks."""

from dashlab.analysis.diff.sentences import diff_title, provenance_lines, shown_changes, signed
from dashlab.charts.changes import change_bars, rank_bars
from dashlab.documents.page import Section, sections_page
from dashlab.records.diffs.changes import RunDiff
from dashlab.records.diffs.ranks import RankReport
from dashlab.records.sizes import MIB
from dashlab.tables.changes import changes_table, ranks_table
from dashlab.tables.memory import table_of


def diff_html(diff: RunDiff) -> bytes:
    title = diff_title(diff)
    return sections_page(
        title, diff.verdict, [title], diff.warnings, [_peaks(diff, "The two peaks", ""), *_changes(diff)]
    )


def ranks_html(report: RankReport, folder_name: str) -> bytes:
    chart = {"The requested and reserved peak of each rank": rank_bars(report, height=300)}
    sections, warnings = [Section("The peaks", "", chart, {"Ranks": ranks_table(report)})], report.warnings
    if diff := report.diff:
        sections += [_peaks(diff, diff_title(diff), " ".join([diff.verdict, *diff.warnings])), *_changes(diff)]
    return sections_page(folder_name, report.verdict, [folder_name], warnings, sections)


def _peaks(diff: RunDiff, title: str, lead: str) -> Section:
    rows: list[dict[str, object]] = [
        {"Run": side.name, "Peak requested": side.requested_bytes / MIB, "Peak reserved": side.reserved_bytes / MIB}
        for side in (diff.before, diff.after)
    ]
    change = f"Requested: {signed(diff.requested_change_bytes)}. Reserved: {signed(diff.reserved_change_bytes)}."
    table = table_of(rows, ["Peak requested", "Peak reserved"])
    return Section(title, f"{lead} {change}".lstrip(), tables={"Peaks": table}, notes=provenance_lines(diff))


def _changes(diff: RunDiff) -> list[Section]:
    return [
        Section(
            f"By {by}",
            "",
            {f"The change in requested bytes at the peak, by {by}": change_bars(changes)},
            {f"Every change by {by}": changes_table(changes, by)},
        )
        for by, changes in shown_changes(diff).items()
    ]
