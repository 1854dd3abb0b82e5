"""An import that fails stops only a model that needs it."""

import sys

import pytest

from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.records.errors import InputError
from dashlab.records.specs import Record

NET = """import torch
from torch import nn
{before}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, {width})
    def forward(self, x{annotation}):
        {forward}
    def plot(self):
        absent.show(self)
{after}
"""
MODEL_FILE = "def build(): return Net()\ndef inputs(batch=4): return torch.rand(batch, 3)"
LAYERS = "import absent.plots as plots\nWIDTH = 5\nSCALE = plots.scale()\ndef fast(x): return plots.fast(x)"


@pytest.fixture(params=["", MODEL_FILE], ids=["ordinary", "model file"])
def step(request, tmp_path):
    """Returns the output of one step, and the warnings."""
    (tmp_path / "own_layers.py").write_text(LAYERS)
    (tmp_path / "own_data.py").write_text("rows = open('absent.csv').read()")

    def step(before, width="5", forward="return self.layer(x)", annotation=""):
        source = NET.format(before=before, width=width, forward=forward, annotation=annotation, after=request.param)
        (tmp_path / "net.py").write_text(source)
        spec = Record(str(tmp_path / "net.py"))
        model, shapes = open_model(spec)
        stepper = Stepper(model, spec).place()
        with model.blamed("in its step"):
            return stepper.step(stepper.inputs(shapes[0])), list(map(str, model.warnings))

    yield step
    sys.modules.pop("own_layers", None)


@pytest.mark.parametrize(
    ("before", "changes", "named"),
    [
        ("import absent", {}, "absent"),
        ("import absent, math", {"width": "math.isqrt(25)"}, "absent"),
        ("from absent import *", {}, "absent"),
        ("import torch.absent", {"forward": "return torch.relu(self.layer(x))"}, "torch.absent"),
        ("from torch.nn import Absent, ReLU", {"forward": "return ReLU()(self.layer(x))"}, "torch.nn.Absent"),
        ("import absent\nabsent.use('Agg')\ntorch.manual_seed(absent.SEED)", {"width": "torch.Size([5])[0]"}, "absent"),
        ("from absent import Dataset\nclass Rows(Dataset): pass\nclass More(Rows): pass", {}, "absent"),
        ("import absent\n@absent.main()\ndef main(): pass", {}, "absent"),
        ("from absent import Float", {"annotation": ": Float[torch.Tensor, 'b 3']"}, "absent"),
        ("from own_layers import WIDTH, SCALE", {"width": "WIDTH"}, "absent"),
        ("from own_data import rows", {}, "own_data.rows"),
    ],
)
def test_a_model_runs_without_an_import_that_it_does_not_use(step, before, changes, named):
    output, warnings = step(before, **changes)
    assert output.shape == (4, 5)
    assert any(warning.startswith(f"It ran without {named},") for warning in warnings)


@pytest.mark.parametrize(
    ("before", "changes"),
    [
        ("import absent", {"width": "absent.WIDTH"}),
        ("import absent", {"forward": "return absent.attention(self.layer(x))"}),
        ("import absent", {"forward": "return self.layer(x) if absent is None else x"}),
        ("import absent", {"forward": "try: return absent.fast(x)\n        except Exception: return self.layer(x)"}),
        ("from absent import *", {"width": "WIDTH"}),
        ("import absent\ntry: WIDTH = absent.WIDTH\nexcept Exception: WIDTH = 5", {"width": "WIDTH"}),
        ("import absent\nWIDTH = 5\nWIDTH = absent.wider(WIDTH)", {"width": "WIDTH"}),
        ("import absent\nSIZES = {'width': 5}\nSIZES.update(absent.SIZES)", {"width": "SIZES['width']"}),
        ("import absent\nnn.Linear = absent.Linear8bit", {}),
        ("from torch.nn import ReLU\nfrom absent import ReLU", {"forward": "return ReLU()(self.layer(x))"}),
        ("from own_layers import SCALE", {"width": "SCALE"}),
        ("from own_layers import *", {"width": "SCALE"}),
        ("import own_layers", {"width": "own_layers.SCALE"}),
        ("from own_layers import fast", {"forward": "return fast(self.layer(x))"}),
    ],
)
def test_an_import_that_the_model_needs_is_an_error_that_names_it(step, before, changes):
    with pytest.raises(InputError, match=r"line \d \((import|from) absent.*It imports absent, which is not installed"):
        step(before, **changes)


def test_a_files_own_fallback_is_taken(step):
    before = "try:\n    from own_layers import fast\nexcept ImportError:\n    fast = torch.relu"
    output, warnings = step(before, forward="return fast(self.layer(x))")
    assert output.min() >= 0
    assert not any("It ran without" in warning for warning in warnings)
