"""A run as Python sees it, and `dashlab.load`.

Its figures, replays and advice need only NumPy, so what needs pandas, Plotly or msgspec is imported on use.
"""

import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from dashlab.allocators.changes import ReplayChanges
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.answers.breakdown import BY, deciding_rows
from dashlab.analysis.answers.full_summary import FullSummary, full_summary, summary_keys
from dashlab.analysis.answers.listing import brief_lines
from dashlab.analysis.answers.tree import holder_tree
from dashlab.analysis.findings import kept_sentence
from dashlab.analysis.holders import main_holders
from dashlab.analysis.opening.placing import with_allocator
from dashlab.analysis.owners import shares
from dashlab.analysis.series import overview
from dashlab.features.diagnosis.analysis.advice import advise
from dashlab.features.diagnosis.analysis.listing import report_lines
from dashlab.features.diagnosis.records.advice import Report
from dashlab.formats.atomic import check_writable, write_atomically
from dashlab.formats.run_writer import save_run
from dashlab.public.paths import PathLike, absolute
from dashlab.records.errors import InputError
from dashlab.records.messages import plain
from dashlab.records.run import Run

if TYPE_CHECKING:
    import pandas as pd
    import plotly.graph_objects as go


def load(path: PathLike, *, device_index: int | None = None) -> "Result":
    """Opens a saved run or a PyTorch memory snapshot. Of a folder of ranks, the one that failed or stands out."""
    from dashlab.analysis.diff.ranks import compare_ranks
    from dashlab.analysis.opening.files import open_file
    from dashlab.jobs.validation import file_or_ranks, validate
    from dashlab.records.diffs.ranks import CompareRanks
    from dashlab.records.tasks import no_progress

    file, remarks = absolute(path), []
    validate(task := file_or_ranks(str(file), file.name))
    if isinstance(task, CompareRanks):
        ranks = compare_ranks(task, no_progress)
        file, remarks = Path(task.path_of(ranks.chosen)), [f"{ranks.verdict} This is {ranks.chosen.file}."]
    run = open_file(file, file.name, device_index)
    return Result(replace(run, warnings=[*remarks, *run.warnings]), file)


class Result(FullSummary):
    """A recorded, predicted or loaded run. Its attributes are the keys of the summary that commands print as JSON."""

    def __init__(self, run: Run, origin: Path | None = None) -> None:
        self._analysed, self._origin = AnalysedRun(run), origin
        super().__init__(**vars(full_summary(self._analysed)))

    def replay(
        self,
        *,
        allocator: str | None = None,
        alloc_conf: str | None = None,
        capacity: int | str | None = None,
        memory_fraction: float | None = None,
        empty_cache_every: int | None = None,
        torch_version: str | None = None,
    ) -> "Result":
        """The same requests under other settings. `capacity` is bytes, a size such as "24GiB", a card, or "none"."""
        limit = None if capacity is None else str(capacity)
        changes = ReplayChanges(allocator, alloc_conf, limit, memory_fraction, empty_cache_every, torch_version)
        run = self._analysed.run
        start = run.default_choice if changes == ReplayChanges() else run.own_choice
        return Result(with_allocator(run, changes.applied_to(start)), self._origin)

    def advise(self) -> "AdviceResult":
        """Ranks by replay the changes that lower the reserved peak or get past a failure, and looks for leaks."""
        run = self._analysed.run
        return AdviceResult(advise(run, run.own_choice), self.has_history)

    def to_dict(self) -> dict[str, Any]:
        """The summary, as `--json` prints it."""
        return summary_keys(self) | {"step_peaks": list(map(asdict, self.step_peaks))}

    def to_pandas(self) -> "pd.DataFrame":
        """One row for each allocation.

        Its columns are `requested_bytes`, `block_bytes`, `category`, `line`, `module`, `operator`, `tensor`, `phase`,
        `step`, `at_peak`, `failed`, `address`, `stream`, and the events `allocated_at` and `freed_at`. In a replay,
        addresses count from the lowest one.
        """
        from dashlab.tables.allocations import allocations_frame

        if kept := kept_sentence(self._analysed.run):
            warnings.warn(kept, stacklevel=2)
        return allocations_frame(self._analysed)

    def plot_timeline(self) -> "go.Figure":
        """Requested, stranded and releasable memory over the run."""
        from dashlab.charts.style import standing_alone
        from dashlab.charts.timeline import stacked_memory

        if not self.has_history:
            raise InputError("A snapshot with no history has no timeline. plot_blocks() shows its final state.")
        return standing_alone(stacked_memory(self._analysed, overview(self._analysed)))

    def plot_blocks(self) -> "go.Figure":
        """The segments and their blocks, at the first failure or else at the peak."""
        from dashlab.charts.block_map import still_block_map
        from dashlab.charts.style import standing_alone

        return standing_alone(still_block_map(self._analysed, main_holders(self._analysed).event))

    def plot_peak(
        self, by: Literal["module", "stack", "line", "operator", "category"] = "module", *, libraries: bool = False
    ) -> "go.Figure":
        """What fills the peak: an icicle by module or stack, or else bars. `libraries` keeps their frames in stacks."""
        from dashlab.charts.icicle import icicle
        from dashlab.charts.shares import share_bars
        from dashlab.charts.style import standing_alone

        trace, rows = self._analysed.trace, deciding_rows(self._analysed)
        if by == "module" or by == "stack":
            return standing_alone(icicle(holder_tree(trace, rows, by, libraries)))
        if by not in BY:
            raise InputError(f"by is one of stack, {', '.join(BY)}, not {by!r}.")
        return standing_alone(share_bars(shares(trace, rows, BY[by])))

    def save(self, path: PathLike) -> None:
        """Writes a saved run, or a self-contained report if the name ends in .html."""
        check_writable(file := absolute(path))
        if self._origin and self._origin.exists() and file.exists() and file.samefile(self._origin):
            raise InputError(f"Will not overwrite {path}, which this result was loaded from. Choose another name.")
        if file.suffix.lower() != ".html":
            save_run(self._analysed.run, file)
            return
        from dashlab.features.report.content.page import report_html
        from dashlab.features.report.content.replays import replay_here

        html = report_html(self._analysed, replay_here(self._analysed))
        with write_atomically(file) as opened:
            opened.write(html)

    def __repr__(self) -> str:
        return plain("\n".join(brief_lines(self._analysed)))

    def _repr_html_(self) -> str:
        from dashlab.documents.notebook import run_display

        return run_display(self._analysed)


class AdviceResult(Report):
    """Its attributes are the keys that `dashlab advise --json` prints."""

    def __init__(self, report: Report, has_history: bool) -> None:
        super().__init__(**vars(report))
        self._has_history = has_history

    def __repr__(self) -> str:
        replayed = ["", "Figures replayed."] if self._has_history else []
        return plain("\n".join([*report_lines(self, self._has_history), *replayed]))
