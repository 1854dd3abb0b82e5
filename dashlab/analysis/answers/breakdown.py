"""Everything that is held at the deciding moment of a run, in groups of one kind."""

from dataclasses import dataclass

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.failure import unmet_need
from dashlab.analysis.holders import main_holders, rows_of_the_need
from dashlab.analysis.owners import Grouping, holding, shares
from dashlab.records.trace import Ints

BY: dict[str, Grouping] = {"module": "module", "line": "source line", "operator": "operator", "category": "category"}


@dataclass(frozen=True)
class HeldGroup:
    name: str
    bytes: int
    blocks: int


@dataclass(frozen=True)
class Breakdown:
    by: str
    requested_bytes: int
    groups: list[HeldGroup]  # the largest first


def deciding_rows(analysed: AnalysedRun) -> Ints:
    """What makes up a need that is more than the capacity; or else what is held at the first failure, or the peak."""
    if unmet_need(analysed):
        return rows_of_the_need(analysed.trace)[0]
    return holding(analysed.trace, analysed.state(main_holders(analysed).event))


def breakdown(analysed: AnalysedRun, by: str) -> Breakdown:
    found = shares(analysed.trace, deciding_rows(analysed), BY[by], fold_layers=True)
    groups = [HeldGroup(share.name, share.bytes, share.blocks) for share in found]
    return Breakdown(by, sum(group.bytes for group in groups), groups)
