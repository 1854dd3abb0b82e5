"""Micro-batches: their gradients, the few that a prediction traces, and their formulas."""

import torch

from dashlab.records.sizes import MIB
from tests.core.step_recipes.running import gradients, model_file, predicted

ONE_LAYER = {"layers": "1"}
KEEPS_A_MIB = """
class Net(nn.Linear):
    def forward(self, x):
        self.__dict__.setdefault("kept", []).append(x.new_zeros(2**18))
        return super().forward(x)
def build(): return Net(4, 4)
def inputs(batch=3): return torch.rand(batch, 4)
"""


def test_equal_micro_batches_average_to_the_gradients_of_one(tmp_path):
    one, several = (gradients(model_file(tmp_path, KEEPS_A_MIB), accumulate=n)[0] for n in (1, 3))
    assert one
    torch.testing.assert_close(several, one)


def test_three_micro_batches_stand_for_any_number():
    three, nine = (predicted("transformer", options=ONE_LAYER, accumulate=n) for n in (3, 9))
    traced = predicted("transformer", options=ONE_LAYER, accumulate=9, trace_every_step=True)
    assert three.trace.events == nine.trace.events < traced.trace.events / 2
    assert nine.summary.step_peaks == traced.summary.step_peaks
    says_so = ["taken to repeat" in " ".join(run.summary.assumptions) for run in (three, nine, traced)]
    assert says_so == [False, True, False]


def test_a_model_that_keeps_memory_from_each_micro_batch_is_traced_through_all(tmp_path):
    path = model_file(tmp_path, KEEPS_A_MIB)
    four, ten = (predicted(path, steps=1, accumulate=n).summary.peak_requested_bytes for n in (4, 10))
    assert ten - four == 6 * MIB


def test_formulas_hold_under_accumulation_checkpointing_and_a_chunked_loss():
    recipes = {"accumulate": 2, "checkpoint": True, "chunked_loss": True, "options": ONE_LAYER}
    computed, traced = (
        predicted("decoder", {"prompt": "40..400"}, 6, trace_every_step=is_on, **recipes) for is_on in (False, True)
    )
    assert computed.run.law
    assert computed.summary.step_peaks == traced.summary.step_peaks
