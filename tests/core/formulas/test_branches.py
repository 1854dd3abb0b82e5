"""Models that do something else at a few sizes, or that remember earlier steps."""

import random

import pytest

from dashlab.engine.formulas import regions
from dashlab.engine.running.model_jobs import find_law, run_or_predict
from dashlab.records.errors import InputError
from dashlab.records.specs import FindLaw
from dashlab.records.tasks import no_progress
from tests.core.formulas.comparing import prediction, same_either_way

MODEL = """
import functools, itertools, math, random
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

CALLS = 0
SPECIAL = [length == 23 for length in range(99)]
is_special = functools.cache(lambda length: length == 23)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.table = nn.Linear(8, 8), nn.Buffer(torch.ones(2, 40, 8))
        self.calls = self.longest = 0
        self.kept = None

    def forward(self, x):
        global CALLS
        batch, seq, _ = x.shape
        y = self.layer(x)
        {body}
        return y


def build():
    return Model()


def inputs(batch: int = 2, seq: int = 16):
    return torch.randn(batch, seq, 8)
"""
# The largest comes early and the special sizes late, so that no check of a peak or of a new segment finds them.
LENGTHS = [30, 40, *random.Random(0).sample(range(2, 40), 38)]

# Each holds at a few lengths only, and the formulas must see that without tracing them all.
FOLLOWED_TESTS = [
    "22 <= seq <= 23",
    "y.size(1) % 19 == 4",
    "len(y.transpose(0, 1)) == 23",
    "y.numel() == 2 * 23 * 8",
    "y.shape == (2, 23, 8)",
    "int(0.5 * y.shape[-2]) == 11",
    "type(seq) is int and seq == 23",
    "4.7 < math.sqrt(seq) < 4.8",
    "math.ceil(seq / 3) in (8, 99)",
    "F.avg_pool1d(y.mT, 3, 2, 1).shape[-1] == 12",
    "torch.cat([y, y[:, 1:]], 1).stride(0) == 45 * 8",
]
# These make a plain number of the size, or ask a tensor.
OPAQUE_TESTS = [
    "seq in {23}",
    "SPECIAL[seq]",
    "is_special(seq)",
    "np.float64(23) == seq",
    "math.gcd(seq, 23) > 1",
    "f'{seq}' == '23'",
    "(torch.arange(seq).max() == 22).item()",
    "torch.ones(seq, device=x.device).sum() == 23",
]
# The branch is inside torch.
SIZES_IN_TORCH = [
    "y = y.sum(1, keepdim=True) + y[:, 22:24].contiguous().sum()",
    "y = y.sum(1, keepdim=True) + y[:, :23].contiguous().sum()",
    "y = y + self.table[:, :seq].contiguous()",
    "y = torch.stack([part.sum(1) for part in y.split(23, 1)])",
    "y = F.pad(y, (0, 0, 0, -seq % 23))[:, :seq].contiguous()",
    "y = sum(y[:, start : start + 23].exp().sum() for start in range(0, seq, 23))",
    "y = torch.cdist(y, y)",
    "self.longest = seq\ny = y[:, : min(23, self.longest)].contiguous()",
]
MEMORIES = {
    "self.calls += 1\nif self.calls == 20: y = y.repeat(1, 2, 1)": "changes Model.calls",
    "CALLS += 1\nif CALLS == 20: y = y.repeat(1, 2, 1)": "changes CALLS",
    "if seq > self.longest: self.longest, y = seq, y.repeat(1, 2, 1)": "keeps a size",
    "self.kept = y.detach() * 2": "keeps",
    "if seq == 23: self.kept = y.detach() * 2": "keeps tensors from one step for the next, such as one from model.py",
    "if self.kept is not None: y = y.repeat(1, 2, 1)\nif seq == 23: self.kept = seq": "changes Model.kept",
    "if torch.rand([]) < 0.1: y = y.repeat(1, 2, 1)": "reads the values of a tensor, at model.py:",
    "try: y = y.view(batch, -1, 23).repeat(1, 2, 1)\nexcept RuntimeError: pass": "catches an error (RuntimeError)",
    "self.kept = self.kept or itertools.count()\nif next(self.kept) == 20: y = y.repeat(1, 2, 1)": "Model.kept",
    "y = y[x > 0]": "reads the values of a tensor",
    "if seq == 23: torch.cuda.empty_cache()": "empties the allocator's cache",
}


@pytest.fixture
def spec_of(tmp_path):
    def make(body, lengths=LENGTHS):
        (path := tmp_path / "model.py").write_text(MODEL.format(body=body.replace("\n", "\n        ")))
        return prediction(path, {"seq": lengths}, train=True, optimizer="none")

    return make


def branch_on(test):
    return f"if {test}: y = y.repeat(1, 2, 1)"


def takes_the_branch(run):
    """The lengths at which it does."""
    trace = run.trace
    return {trace.shapes[trace.step[row]]["seq"] for row in range(len(trace)) if "repeat" in trace.operator[row]}


@pytest.mark.parametrize("test", FOLLOWED_TESTS)
def test_a_narrow_branch_on_a_size_is_found_in_a_few_traces(spec_of, test):
    run = same_either_way(spec_of(branch_on(test)))
    assert 23 in takes_the_branch(run)
    assert len(takes_the_branch(run)) <= 3
    assert run.law.traced_steps < len(LENGTHS) / 2


@pytest.mark.parametrize("test", OPAQUE_TESTS)
def test_a_branch_that_cannot_be_followed_is_traced(spec_of, test):
    assert takes_the_branch(same_either_way(spec_of(branch_on(test), LENGTHS[:2] + list(range(19, 27))))) == {23}


@pytest.mark.parametrize("body", SIZES_IN_TORCH)
def test_torchs_own_branches_on_sizes_are_found(spec_of, body):
    assert same_either_way(spec_of(body)).law.traced_steps < len(LENGTHS)


@pytest.mark.parametrize(("body", "reason"), MEMORIES.items())
def test_a_model_whose_steps_depend_on_more_than_their_shapes_has_no_law(spec_of, body, reason):
    spec = spec_of(body, LENGTHS[:2] + list(range(5, 27)))
    assert same_either_way(spec).law is None
    found = find_law(FindLaw(spec, {}), no_progress)
    assert found.law is None
    assert reason in found.why_none


def test_a_wrong_formula_is_caught_by_the_trace_of_the_peak(spec_of, monkeypatch):
    """With the conditions left out, the first region claims every shape."""
    monkeypatch.setattr(regions.Matcher, "conditions", [])
    monkeypatch.setattr(regions.RegionMaker, "_between", lambda *_: [])
    assert same_either_way(spec_of("y = y.exp()", [9, 8, 7, 6, 5, 4, 30])).law is None


def test_a_run_ends_at_the_first_step_at_which_the_model_fails(spec_of):
    run = same_either_way(spec_of("y = y + self.table[:, :seq]", [5, 9, 30, 7, 41, 3, 60]))
    assert "step 5 of 7" in run.source.error
    with pytest.raises(InputError, match="step 1 of 7"):
        run_or_predict(spec_of("y = y + self.table[:, :seq]", [41, 9, 30, 7, 5, 3, 6]), no_progress)


@pytest.mark.parametrize("lookup", ["self.table[0, row]", "F.embedding(torch.zeros(1).long() + row, self.table[0])"])
def test_an_index_that_is_out_of_range_only_at_a_middle_size_fails_there(spec_of, lookup):
    spec = spec_of(f"row = 2 * (seq % 23)\ny = y + {lookup}", [30, 40, 5, 9, 33, 12, 21, 8])
    assert "step 7 of 8" in same_either_way(spec).source.error


def test_inputs_whose_sizes_are_drawn_from_a_tensor_are_traced(tmp_path):
    drawn = "torch.randn(batch, seq + torch.randint(2, (1,)).tolist()[0], 8)"
    (path := tmp_path / "model.py").write_text(MODEL.format(body="").replace("torch.randn(batch, seq, 8)", drawn))
    assert same_either_way(prediction(path, {"seq": "9"}, steps=12)).law is None
