"""The single predictions that a plan is made of. Each makes its run as `dashlab run` does."""

from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.opening.placing import with_allocator
from dashlab.engine.prediction.flops import countable_operators, flops_of
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.prediction.streams import StreamPredictor
from dashlab.engine.running.model_jobs import predictor_for
from dashlab.engine.running.stepper import open_stream
from dashlab.features.plan.analysis.figures import RunFigures, cards_that_hold, figures_of
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress, no_progress

_COLLECTIVES = ("allgather", "allreduce", "reduce_scatter")


class PassWork(NamedTuple):
    flops: int
    communication_bytes: int


def predicted(spec: Record, progress: ReportProgress = no_progress) -> tuple[Run, StreamPredictor]:
    spec = spec.with_usual_steps()
    predictor = predictor_for(spec, progress)
    run = predictor.predict(spec.stream, spec.placed_under, progress)
    if run.source.error:
        raise InputError(run.source.error)
    return run, predictor


def figures_under(spec: Record, other_choice: AllocatorChoice | None) -> tuple[RunFigures, RunFigures | None]:
    """Under its own choice, and under the other, which needs only a replay."""
    run, _ = predicted(spec)
    replayed = figures_of(AnalysedRun(with_allocator(run, other_choice))) if other_choice else None
    return figures_of(AnalysedRun(run)), replayed


def holding_cards(spec: Record, cards: list[str]) -> list[str]:
    """The last of the cards stands for the kernels of all."""
    unlimited = replace(spec.placed_under, capacity_bytes=None)
    run, _ = predicted(replace(spec, target=cards[-1], choice=unlimited))
    return cards_that_hold(run, cards)


def work_of_a_pass(spec: Record) -> PassWork:
    """Forward and backward, at the stream's first shape. Counting changes what is allocated, so it runs apart."""
    spec = replace(spec, optimizer="none", accumulate=1, compile="off")
    model, stream = open_stream(spec)
    predictor = Predictor(model, spec)
    with countable_operators(), _Counter() as counter:
        predictor.predict([stream.shape_at(0)])
    return PassWork(counter.flops, counter.communication_bytes)


class _Counter(TorchDispatchMode):
    flops = communication_bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.flops += flops_of(func, args, kwargs or {}, result)
        if func.namespace == "c10d" and any(name in func.name() for name in _COLLECTIVES):
            self.communication_bytes += max(map(_bytes_in, args))  # the gathered side, or the one to be reduced
        return result


def _bytes_in(argument: object) -> int:
    return sum(leaf.nbytes for leaf in tree_leaves(argument) if isinstance(leaf, Tensor))
