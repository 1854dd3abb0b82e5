"""Regroups the operators that were seen into the calls that the model made."""

from dataclasses import dataclass, field
from typing import Literal

from dashlab.analysis.owners import users_first
from dashlab.engine.recording.call_sites import Site
from dashlab.features.strides.engine.lineage import LineageNode
from dashlab.features.strides.engine.nesting import Surroundings
from dashlab.features.strides.engine.watcher import Seen
from dashlab.features.strides.records.copies import CallPlace


@dataclass(eq=False)
class ModelCall:
    name: str
    site: Site
    phase: Literal["forward", "backward"]
    parts: list[tuple[Seen, Surroundings]] = field(default_factory=list)

    @property
    def place(self) -> CallPlace:
        if not self.site.stack:
            return CallPlace(self.name, "", 0, "")
        frame = users_first(self.site.stack)[0]
        return CallPlace(self.name, frame.file, frame.line, frame.code)

    @property
    def inputs(self) -> list[LineageNode]:
        inputs: dict[LineageNode, None] = {}
        made: set[LineageNode] = set()
        for seen, _ in self.parts:
            inputs |= dict.fromkeys(node for node in seen.inputs if node not in made)
            made.update(seen.outputs)
        return list(inputs)

    @property
    def outputs(self) -> list[LineageNode]:
        return self.parts[-1][0].outputs


def calls_by_operator(operators: list[Seen], surroundings: dict[int, Surroundings]) -> list[ModelCall]:
    """For each operator, the call that it is part of."""
    calls: dict[int, ModelCall] = {}
    forward_sites: dict[int, Site] = {}
    owners = []
    for number, seen in enumerate(operators):
        around = surroundings.get(number) or Surroundings(-1 - number)
        if not around.backward and around.sequence >= 0:
            forward_sites[around.sequence] = seen.site  # operators that need no gradient have the next one's number
        if around.call not in calls:
            name = around.names[0] if around.names else seen.name
            site = forward_sites.get(around.sequence) if around.backward else None
            calls[around.call] = ModelCall(name, site or seen.site, "backward" if around.backward else "forward")
        calls[around.call].parts.append((seen, around))
        owners.append(calls[around.call])
    return owners
