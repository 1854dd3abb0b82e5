"""Inductor's plan for one graph: which operators it put in which kernels."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Operator:
    """One ATen operator of the model. Inductor may spread it over several kernels, or compute it again in each."""

    name: str
    module: str
    file: str
    line: int
    code: str
    result: str  # such as "float32[4, seq, 64]"
    result_bytes: int  # at the shape that was compiled
    stored: bool  # False if fusion removed its result, which then never reaches memory


@dataclass(frozen=True)
class Kernel:
    """A group of loops that the scheduler fused, or one call to a library."""

    kind: Literal["generated", "library"]
    function: str  # that holds it, or that is called
    operators: list[int]  # indices into the plan's
    module: str
    loops: list[str]  # the sizes of each loop nest that was fused into it
    reads_from: list[int]  # earlier kernels
    read_bytes: int  # Inductor's own estimates, at the shape that was compiled
    written_bytes: int
    call: str  # its line of the host code


@dataclass(frozen=True)
class FusionRefusal:
    """Two neighbouring generated kernels that the scheduler considered fusing, and did not."""

    first: int
    second: int
    reason: str  # as Inductor words it; empty if it gave none


@dataclass(frozen=True)
class Plan:
    part: str  # "forward", "backward", or the name of a branch
    operators: list[Operator]
    kernels: list[Kernel]  # in the order in which they run
    refusals: list[FusionRefusal]
    absorbed: list[Operator]  # in the model, but gone before scheduling: folded into weights or into another operator
    host_code: str
    kernel_code: dict[str, str]  # by function
