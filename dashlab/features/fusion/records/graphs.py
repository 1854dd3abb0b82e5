"""What torch.compile did with a model over a shape stream. The fields are keys of the command line's JSON."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from dashlab.features.fusion.records.plans import Plan
from dashlab.records.errors import InputError
from dashlab.records.messages import Text
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Study
from dashlab.records.trace import Shape

Mode = Literal["static", "dynamic", "auto"]
MODES: tuple[Mode, ...] = get_args(Mode)


def parse_shape(text: str) -> Shape:
    pairs = [re.fullmatch(r"\s*(\w+)\s*=\s*([0-9]{1,12})\s*", part) for part in text.split(",")]
    if not all(pairs):
        raise InputError(f"Cannot read {text[:60]!r} as a shape. Write sizes by name, such as batch=4, seq=128.")
    return {pair[1]: int(pair[2]) for pair in pairs if pair}


@dataclass(frozen=True)
class Guard:
    condition: str  # in the model's own dimensions, where its sizes could be traced to them
    source: str = ""  # the line of the model that needed it
    torch_text: str = ""


@dataclass(frozen=True)
class Graph:
    function: str  # which Dynamo compiled; after a graph break, the rest of one
    step: int  # at which it was compiled, from 0
    shape: Shape
    guards: list[Guard]  # on sizes: the graph serves a shape if all hold
    failed_guards: list[Guard]  # of the function's earlier graphs, newest first; empty for its first
    symbols: dict[str, str]  # what each size in the generated code stands for
    plans: list[Plan]  # forward, then the branches of any torch.cond, and backward


@dataclass(frozen=True)
class Step:
    shape: Shape
    graphs: list[int]  # that ran, in order, as indices; none if the step ran eagerly
    past_limit: bool = False  # whether the recompile limit sent some or all of it to eager


@dataclass(frozen=True)
class GraphBreak:
    cause: str
    explanation: str
    hints: list[str]  # torch's own
    file: str
    line: int
    code: str
    step: int  # at which it was first met


@dataclass(frozen=True)
class LimitHit:
    step: int
    limit: int
    function: str
    failed_guards: list[Guard]


@dataclass(frozen=True)
class Coverage:
    """The shapes that each graph's guards accept, over one or two dimensions."""

    dimensions: list[str]
    largest: list[int]  # the map runs from 0 to these
    boxes: list[list[list[int]] | None]  # for each graph: first and last size of each dimension; None if unknown


@dataclass(frozen=True)
class FusionReport:
    graphs: list[Graph]
    eager_steps: int
    steps: list[Step]
    graph_breaks: list[GraphBreak]
    limit_hit: LimitHit | None
    coverage: Coverage | None
    mode: Mode
    freezing: bool
    provenance: Literal["previewed", "compiled"]
    device: str
    torch_version: str
    warnings: list[Text] = field(default_factory=list)


@dataclass(frozen=True)
class CaptureFusion(Study[FusionReport]):
    """Takes the model through its shapes under torch.compile."""

    done_by = "dashlab.features.fusion.engine.capture:capture_fusion"
    mode: Mode = "auto"
    preview: bool = True  # stop once the code is generated, without building it
    freezing: bool = False
    capture_data: bool = False  # keep `.item()` and sizes that depend on data inside the graph
    recompile_limit: int | None = None  # by default, torch's own

    def in_mode(self, mode: Mode) -> "CaptureFusion":
        return replace(self, mode=mode)

    def at(self, shape: Shape) -> "CaptureFusion":
        stream = ShapeStream({name: str(size) for name, size in shape.items()})
        return replace(self, run=replace(self.run, stream=stream))
