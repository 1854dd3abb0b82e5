"""What a script that does not fit is told, and whether following that works."""

import json
import re

import dashlab

TRAINING = """import os, sys, torch
from torch import nn
model = nn.Sequential(nn.Linear(64, 2**16), nn.ReLU(), nn.Linear(2**16, 2)).cuda()
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(2):
    model(torch.ones(int(sys.argv[1]), 1024, 64, device="cuda")).sum().backward()
    optimizer.step()
"""


def test_the_tensors_of_the_batch_to_try_fit_and_a_late_setting_is_named(cli, tmp_path):
    (script := tmp_path / "train.py").write_text(TRAINING)
    output = cli("predict", "--target", "t4", "-o", tmp_path / "run.dashlab", script, "64")[1]
    (batch,) = re.findall(r"Try a batch of (\d+) in place of 64", output)
    assert "after the GPU was first used, so they are ignored" in output
    unfragmented = ["--alloc-conf", "expandable_segments:True"]
    smaller = json.loads(cli("predict", "--target", "t4", *unfragmented, "--json", script, batch)[1])
    assert smaller["failure"] is None
    assert 0.8 * 14.1 < smaller["peak_requested_bytes"] / 2**30 < 14.1

    result = dashlab.load(tmp_path / "run.dashlab")
    assert "They are in float32" in result.advise().remedies[1]
    assert any(note.text.startswith("tensors need 48") for note in result.plot_timeline().layout.annotations)
