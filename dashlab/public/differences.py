"""`dashlab.diff`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

from dashlab.analysis.diff.changes import diff_of
from dashlab.analysis.diff.profile import peak_profile
from dashlab.analysis.diff.sentences import diff_lines
from dashlab.formats.atomic import check_writable, write_atomically
from dashlab.public.paths import PathLike, absolute
from dashlab.public.result import Result, load
from dashlab.records.diffs.changes import RunDiff
from dashlab.records.errors import InputError
from dashlab.records.messages import plain

if TYPE_CHECKING:
    import plotly.graph_objects as go


def diff(before: Result | PathLike, after: Result | PathLike) -> "DiffResult":
    """Says which lines, modules and categories account for the difference between two results or files."""
    return DiffResult(**vars(diff_of(*(peak_profile(_as_result(run)._analysed) for run in (before, after)))))


def _as_result(given: Any) -> Result:
    """A block that has ended stands for its result."""
    given = getattr(given, "result", given)
    return given if isinstance(given, Result) else load(given)


class DiffResult(RunDiff):
    """Its attributes are the keys that `dashlab diff --json` prints."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def plot(self, by: Literal["line", "module", "category", "operator"] = "line") -> "go.Figure":
        """The largest changes at the peak, as bars."""
        from dashlab.charts.changes import change_bars
        from dashlab.charts.style import standing_alone

        groups = {"line": self.lines, "module": self.modules, "category": self.categories, "operator": self.operators}
        if by not in groups:
            raise InputError(f"by is one of {', '.join(groups)}, not {by!r}.")
        return standing_alone(change_bars(groups[by]))

    def save(self, path: PathLike) -> None:
        """Writes a self-contained report, whose name ends in .html."""
        from dashlab.documents.diffs import diff_html

        if (file := absolute(path)).suffix.lower() != ".html":
            raise InputError(f"A diff is saved as a report, so its name ends in .html, and {file.name} does not.")
        check_writable(file)
        html = diff_html(self)
        with write_atomically(file) as opened:
            opened.write(html)

    def __repr__(self) -> str:
        return plain("\n".join([*diff_lines(self), *(f"Warning: {warning}" for warning in self.warnings)]))

    def _repr_html_(self) -> str:
        from dashlab.documents.notebook import diff_display

        return diff_display(self)
