"""A model's step on the virtual GPU, alone or as the first rank of several."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from dashlab.engine.compiling.forwards import DYNAMIC, compile_whole
from dashlab.engine.models.calls import Call
from dashlab.engine.recipes.blocks import repeated_blocks
from dashlab.engine.recipes.parallel import is_parallel, is_sharded, join_ranks, replicated, shard
from dashlab.engine.recording.storages import tensors_in
from dashlab.engine.running.stepper import Stepper
from dashlab.engine.virtual.gpu import VirtualGpu
from dashlab.records.errors import InputError
from dashlab.records.trace import Category, Shape

_REPEATED = (
    "A micro-batch left the memory as it had found it, so the later ones of a step's {} were taken to repeat it. "
    "Only the last of those was traced."
)
_PARTLY_COMPILED = (
    "torch.compile met code that it cannot trace, so parts of the model ran without it, as they would on a GPU."
)


class UnusedWeightsError(InputError):
    """DDP must be told of them beforehand."""


class VirtualStepper(Stepper):
    """A model file need not name a device, so what it makes with none is taken to be on the GPU."""

    gpu: VirtualGpu
    has_unused_weights = False
    _wrapper: nn.Module | None = None  # DDP's, which lasts as long as one GPU

    def place(self) -> Stepper:
        """A model that is to be sharded stays on the host."""
        self._prepare(replace(self.spec, device="cpu") if is_sharded(self.spec) else self.spec)
        return self

    def start(self) -> None:
        """Compiles and distributes the module on a new GPU, and makes an optimizer that has taken no step."""
        spec, gpu = self.spec, self.gpu
        with self.model.blamed("while the model was prepared for the GPU"):
            if spec.compile != "off":
                self._compile()
            if is_parallel(spec):
                join_ranks(spec)
            if is_sharded(spec):
                self._shard()
            elif is_parallel(spec):
                wrapper = replicated(self.module, self.model, spec, self.has_unused_weights)
                gpu.patches.set(self, "_wrapper", wrapper)
                gpu.patches.callback(wrapper._remove_autograd_hooks)
        self.make_optimizer()

    def _shard(self) -> None:
        from dashlab.engine.virtual.distributed.local_shards import update_local_shards  # DTensor is slow to import

        update_local_shards(self.gpu.patches)
        self.gpu.patches.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".*returned a view tensor")  # nothing here writes to the output
        shard(self.module, self.model, self.spec)

    def _compile(self) -> None:
        dynamic = DYNAMIC[self.spec.compile]
        if is_sharded(self.spec) and (blocks := repeated_blocks(self.module)):
            for block in blocks:
                block.compile(dynamic=dynamic)
        else:
            self.gpu.patches.set(self.module, "forward", compile_whole(self.module.forward, "inductor", dynamic))

    def inputs_on_host(self, shape: Shape) -> Call:
        self.gpu.dispatcher.skips_all_large = True
        try:
            return super().inputs_on_host(shape)
        finally:
            self.gpu.dispatcher.skips_all_large = False

    def step(self, call: Call, forward: Callable[..., Any] | None = None) -> Any:
        self.gpu.journal.label(tensors_in(call), Category.INPUTS)
        self.gpu.takes_users_tensors = True
        breaks = _graph_breaks()
        try:
            return super().step(call, self._wrapper if forward is None else forward)
        finally:
            if self.spec.compile != "off" and _graph_breaks() > breaks:
                self.gpu.assume(_PARTLY_COMPILED, with_line=False)
            self.gpu.takes_users_tensors = False

    def _forward_and_backward(self, call: Call, forward: Callable[..., Any]) -> Any:
        output = super()._forward_and_backward(call, forward)
        trained = (weight for weight in self.module.parameters() if weight.requires_grad)
        if self._wrapper is not None and not self.has_unused_weights and any(weight.grad is None for weight in trained):
            raise UnusedWeightsError("Some weights get no gradient, which DDP does not allow by default.")
        return output

    def _early_micro_batches(self) -> Iterator[int]:
        """Ends once one of them has changed nothing that the next could depend on."""
        journal, live_bytes = self.gpu.journal, None
        for index in super()._early_micro_batches():
            if index > 1 and journal.live_bytes == live_bytes and not self.spec.trace_every_step:
                self.gpu.assume(_REPEATED.format(self.spec.accumulate), with_line=False)
                return
            live_bytes = journal.live_bytes
            yield index


def _graph_breaks() -> int:
    return sum(torch._dynamo.utils.counters["graph_break"].values())
