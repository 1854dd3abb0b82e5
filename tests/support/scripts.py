"""Small scripts, and a way to run one in a worker."""

import textwrap

from dashlab.records.specs import RunScript

OPENING = """import copy, sys, torch
from torch import nn
device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 8)).to(device)
def batch(rows): return torch.ones(rows, 8).to(device)
"""
WITH_OPTIMIZER = """optimizer = torch.optim.AdamW(model.parameters())
def train(rows):
    model(batch(rows)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def write_script(folder, *parts, name="train.py"):
    path = folder / name
    path.write_text("".join(textwrap.dedent(part).lstrip("\n") for part in parts))
    return path


def run_script(runner, path, predict=False, **options):
    return runner.submit(RunScript(str(path), predict=predict, device="cpu", **options)).result()


def rows_of(run):
    """The first dimension of each step's input."""
    return [shape.get("shape[0]") for shape in run.trace.shapes]
