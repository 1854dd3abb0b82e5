"""What changed between the peaks of two runs."""

from dataclasses import dataclass
from typing import Literal

# Of the change in reserved memory: what the program asked for, or how the allocator placed it.
ChangeCause = Literal["none", "tensors", "allocator", "both"]
LineState = Literal["", "edited", "new", "removed"]


@dataclass(frozen=True)
class HolderChange:
    name: str  # as in the later run, if that has it
    change_bytes: int
    before_bytes: int
    after_bytes: int
    state: LineState = ""  # of a line, where both runs have their code


@dataclass(frozen=True)
class DiffSide:
    name: str
    requested_bytes: int  # the peak. In a replay where requests fail, the peak that it would reach without that
    reserved_bytes: int
    no_line_bytes: int  # of the requested ones
    fails: bool
    provenance: str  # a sentence


@dataclass(frozen=True)
class RunDiff:
    """Each list has what changed, the largest change first."""

    verdict: str
    cause: ChangeCause
    requested_change_bytes: int
    reserved_change_bytes: int
    before: DiffSide
    after: DiffSide
    categories: list[HolderChange]  # these add up to the requested change
    lines: list[HolderChange]  # so do these, with the change in what has no line
    library_lines: list[HolderChange]
    modules: list[HolderChange]
    operators: list[HolderChange]
    warnings: list[str]

    def groups(self) -> dict[str, list[HolderChange]]:
        """Those that have a change, by what users call them."""
        groups = {
            "line": self.lines,
            "library line": self.library_lines if self.library_lines != self.lines else [],
            "module": self.modules,
            "category": self.categories,
            "operator": self.operators,
        }
        return {by: changes for by, changes in groups.items() if changes}
