"""torch's fused path for transformer layers holds the scores when it is given a mask."""

import pytest

from dashlab.analysis.usage import floor_bytes
from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.records.sizes import MIB
from dashlab.records.specs import Record
from dashlab.records.tasks import no_progress

ENCODER = """
import torch
from torch import nn

class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, x, mask):
        return self.encoder(x, src_key_padding_mask={mask})

def build(): return Encoder()
def inputs(): return torch.ones(4, {seq}, 128), torch.zeros(4, {seq}, dtype=torch.bool)
"""


# The peaks are what the CUDA build of torch 2.13 requested, with kernels that do nothing in place of a GPU's.
@pytest.mark.parametrize(("mask", "seq", "peak_mib"), [(None, 1500, 29.6), ("mask", 512, 46.1), ("mask", 1500, 573.1)])
def test_inference_is_predicted_to_take_the_fused_path(tmp_path, mask, seq, peak_mib):
    (path := tmp_path / "encoder.py").write_text(ENCODER.format(mask=mask, seq=seq))
    run = run_or_predict(Record(str(path), predict=True), no_progress)
    assert floor_bytes(run.trace) / MIB == pytest.approx(peak_mib, abs=0.1)
