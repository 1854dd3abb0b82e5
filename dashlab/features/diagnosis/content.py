"""The tables of growth and of replays, which both the pages and the report show."""

from collections.abc import Iterable

from dashlab.features.diagnosis.analysis.comparing import first_failure
from dashlab.features.diagnosis.charts.outcomes import Scale
from dashlab.records.growth import Growth
from dashlab.records.outcomes import Outcome
from dashlab.records.sizes import MIB
from dashlab.tables.memory import Table, table_of


def growing_lines(growth: Growth) -> Table:
    rows: Iterable[dict[str, object]] = (
        {
            "Source line": line.line,
            "Kind": line.kind,
            "Held by": line.held_by or None,
            "Growth per step": line.bytes_per_step / MIB,
            "Live before the last step": line.live_bytes / MIB,
            "Blocks": line.live_blocks,
        }
        for line in growth.lines
    )
    return table_of(rows, ["Growth per step", "Live before the last step"])


def replays_table(named: list[tuple[str, Outcome]], scale: Scale, reserved: str) -> Table:
    """`reserved` names the column of reserved bytes, which are a peak only where there is a history."""

    def row(name: str, outcome: Outcome) -> dict[str, object]:
        figures = {
            reserved: outcome.peak_reserved_bytes / scale.unit,
            "Fragmentation": 100 * outcome.fragmentation,
            "Driver calls": outcome.driver_allocations,
            "Retries": outcome.retries,
            "To spare": outcome.headroom_bytes and outcome.headroom_bytes / scale.unit,
        }
        return {
            "Replayed with": name,
            **(dict.fromkeys(figures) if outcome.ooms else figures),  # skipping failed requests flatters them all
            "First failure": first_failure(outcome),
            "Smallest capacity": outcome.smallest_capacity_bytes and outcome.smallest_capacity_bytes / scale.unit,
        }

    frame, units = table_of((row(*pair) for pair in named), [reserved, "To spare", "Smallest capacity"], scale.name)
    return Table(frame, units | {"Fragmentation": "%"})
