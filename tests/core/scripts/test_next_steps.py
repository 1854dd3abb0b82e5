"""What a script that does not fit is told, and whether following that works."""

import json
import re

import pytest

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
MIXED_PRECISION = """import sys, torch
from torch import nn
model = nn.Sequential(*(nn.Linear(8192, 8192, device="cuda") for _ in range(12)))
for _ in range(2):
    with torch.autocast("cuda"):
        loss = model(torch.ones(int(sys.argv[1]), 1000, 8192, device="cuda")).sum()
    loss.backward()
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


def test_the_estimate_does_not_scale_autocasts_copies_of_the_weights(cli, tmp_path):
    (script := tmp_path / "train.py").write_text(MIXED_PRECISION)
    output = cli("predict", "--target", "t4", script, "64")[1]
    assert "(shape 64×1000×8192)" in output
    ((batch, estimate),) = re.findall(r"Try a batch of (\d+) .* about ([\d.]+) GiB", output)
    smaller = json.loads(cli("predict", "--target", "t4", "--json", script, batch)[1])
    assert smaller["peak_requested_bytes"] / 2**30 == pytest.approx(float(estimate), rel=0.01)


def test_a_fit_that_leaves_little_is_called_tight(cli, tmp_path):
    (script := tmp_path / "fill.py").write_text("import torch\ntorch.empty(14 * 2**28, device='cuda')\n")
    cli("predict", "--target", "t4", "-o", tmp_path / "run.dashlab", script)
    assert "so it is tight" in cli("inspect", tmp_path / "run.dashlab")[1]
    assert "little is wasted" in cli("replay", tmp_path / "run.dashlab", "--capacity", "16GiB")[1]


@pytest.mark.parametrize("is_on", [False, True])
def test_checkpointing_is_advised_unless_the_script_has_it(cli, tmp_path, is_on):
    call = "torch.utils.checkpoint.checkpoint(model, rows, use_reentrant=False)" if is_on else "model(rows)"
    source = MIXED_PRECISION.replace("loss = model(", "rows = (").replace(
        ")).sum()", f"))\n        loss = {call}.sum()"
    )
    (script := tmp_path / "train.py").write_text(source)
    cli("predict", "--target", "t4", "-o", tmp_path / "run.dashlab", script, "128")
    advice = cli("advise", tmp_path / "run.dashlab")[1]
    assert ("checkpointed already" in advice, "Or recompute them" in advice) == (is_on, not is_on)
