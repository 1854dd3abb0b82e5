"""What the tensors of one training step hold, from its first moment to its last."""

from dataclasses import dataclass

import numpy as np

from dashlab.analysis.usage import total_over_time
from dashlab.records.run import Run
from dashlab.records.trace import Category, Ints, Trace

PHASES = {"forward": "forward pass", "backward": "backward pass", "optimizer": "optimizer's update"}


@dataclass(frozen=True, eq=False)
class TrainingStep:
    """Its moments are counted from the start of its forward pass."""

    held: dict[Category, Ints]  # requested bytes at each moment
    phases: dict[str, range]  # the moments of each of `PHASES`
    peak_moment: int
    logits_bytes: int  # at the peak: the activations that have a value for each word of the vocabulary

    @property
    def total(self) -> Ints:
        return np.sum(list(self.held.values()), axis=0, dtype=np.int64)

    @property
    def peak_bytes(self) -> int:
        return int(self.total[self.peak_moment])

    @property
    def peak_phase(self) -> str:
        return next(name for name, moments in self.phases.items() if self.peak_moment in moments)

    @property
    def share_of_phase_before_peak(self) -> float:
        moments = self.phases[self.peak_phase]
        return moments.index(self.peak_moment) / len(moments)

    def at_peak(self, category: Category) -> int:
        return int(self.held[category][self.peak_moment])

    def most(self, category: Category) -> int:
        return int(self.held[category].max())

    @property
    def stored_activations_bytes(self) -> int:
        """What the forward pass leaves for the backward pass."""
        return int(self.held[Category.ACTIVATIONS][self.phases["forward"][-1]])

    def most_during(self, phase: str) -> int:
        return int(self.total[self.phases[phase]].max())


def training_step(run: Run, step: int, vocabulary: int) -> TrainingStep:
    """`step` is counted from 0."""
    trace = run.trace
    held = {
        category: total_over_time(trace.size * (trace.category == category), trace.birth, trace.release, trace.events)
        for category in Category
    }
    starts = [_start_of(trace, step, phase, held[Category.GRADIENTS]) for phase in PHASES]
    first, end = starts[0], int(trace.step_bounds[step + 1])
    peak = first + int(np.sum(list(held.values()), axis=0)[first:end].argmax())
    is_wide = np.array([bool(tensor and tensor.shape[-1:] == (vocabulary,)) for tensor in trace.tensor.values])
    is_live = (trace.birth <= peak) & (peak < trace.release)
    is_logits = is_wide[trace.tensor.codes] & (trace.category == Category.ACTIVATIONS)
    return TrainingStep(
        held={category: sizes[first:end] for category, sizes in held.items()},
        phases={
            phase: range(start - first, stop - first)
            for phase, start, stop in zip(PHASES, starts, [*starts[1:], end], strict=True)
        },
        peak_moment=peak - first,
        logits_bytes=int(trace.size[is_live & is_logits].sum()),
    )


def _start_of(trace: Trace, step: int, phase: str, gradients: Ints) -> int:
    """The phase's first allocation. A fused optimizer makes none, so it starts just before the gradients are freed."""
    in_phase = trace.phase.where(lambda name: name == phase)
    in_step = trace.step == step
    if (births := trace.birth[in_phase & in_step]).size:
        return int(births.min())
    last_birth = int(trace.birth[in_step].max())
    rest = gradients[last_birth : trace.step_bounds[step + 1]]
    return last_birth + int(np.flatnonzero(rest == rest.max())[-1])
