"""Files that were written for CUDA give the figures of the same file written for the CPU."""

import pytest
import torch

from dashlab.analysis.usage import floor_bytes
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.running.model_run import record_model
from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.records.specs import Record
from dashlab.records.trace import Category

SOURCE = """import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
{top}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(24, 40)
        {init}
    def forward(self, x):
        {forward}
def build(): return Net()
def inputs(batch=7): return torch.rand(batch, 24)
"""
ON_DEVICE = "return self.layer(x.to(device)) + torch.ones(40, device=device)"
PLAIN = "return self.layer(x) + torch.ones(40)"
WAYS = {
    "asks first": ("device = torch.device('cuda' if torch.cuda.is_available() else 'cpu')", "", ON_DEVICE),
    "asks, but not always": ("device = 'cuda' if torch.cuda.is_available() else 'cpu'", "self.cuda()", ON_DEVICE),
    "text": ("device = 'cuda:0'", "self.to(device)", ON_DEVICE),
    "number": ("device = 0", "self.to(device, non_blocking=True)", ON_DEVICE),
    "device by number": ("device = torch.device(0)", "self.layer.to(device=device)", ON_DEVICE),
    "current device": ("torch.cuda.set_device(0); device = torch.cuda.current_device()", "", ON_DEVICE),
    "accelerator": ("device = torch.accelerator.current_accelerator() or 'cpu'", "", ON_DEVICE),
    "spelt by a setting": ("device = 'ADUC'[::-1].lower()", "self.to(device)", ON_DEVICE),
    "default device": ("torch.set_default_device('cuda')", "", PLAIN),
    "default type": ("torch.set_default_tensor_type('torch.cuda.FloatTensor')", "", PLAIN),
    "device as a context": ("", "", f"with torch.device('cuda'), torch.cuda.device(0): {PLAIN}"),
    "types": ("", "self.T = torch.cuda.FloatTensor",
              "return self.layer(x.type('torch.cuda.FloatTensor')) + self.T(40).fill_(1)"),
    "pinned": ("", "", "return self.layer(x.pin_memory().cuda(0)) + torch.ones(40, pin_memory=True).cuda()"),
    "generator": ("", "self.seeds = torch.Generator('cuda')",
                  "return self.layer(x) + torch.rand(40, generator=self.seeds, device='cuda')"),
    "housekeeping": (
        "from torch.cuda import synchronize\nprint(torch.cuda.get_device_name(0), torch.cuda.mem_get_info())",
        "assert torch.cuda.get_device_properties(0).total_memory and torch.cuda.get_device_capability() >= (7, 0)",
        f"synchronize(); torch.cuda.empty_cache(); print(torch.cuda.max_memory_allocated()); {PLAIN}",
    ),
    "streams": ("", "self.side = torch.cuda.Stream(); self.side.wait_stream(torch.cuda.current_stream())",
                f"with torch.cuda.stream(self.side), torch.cuda.nvtx.range('a'): torch.cuda.Event().record(); {PLAIN}"),
    "insists": ("if not torch.cuda.is_available():\n    raise SystemExit('no GPU')", "", PLAIN),
    "insists on its input": ("", "", f"assert x.is_cuda and x.device.type == 'cuda'; device = x.device; {ON_DEVICE}"),
    "checkpoint file": ("", "torch.save(self.state_dict(), __file__ + '.pt'); "
                        "self.load_state_dict(torch.load(__file__ + '.pt', map_location='cuda:0'))", PLAIN),
}  # fmt: skip


@pytest.fixture
def write(tmp_path):
    def write(top="", init="", forward=PLAIN):
        (tmp_path / "net.py").write_text(SOURCE.format(top=top, init=init, forward=forward))
        return str(tmp_path / "net.py")

    return write


def run(path, **options):
    spec = Record(path, **options)
    if not spec.predict:
        return record_model(spec)
    model, shapes = open_model(spec)
    return Predictor(model, spec).predict(shapes)


def step_sizes(path, **options):
    trace = run(path, **options).trace
    return sorted(trace.size[(trace.step >= 0) & (trace.category != Category.WEIGHTS)])


def output_of(path, **options):
    spec = Record(path, **options)
    model, shapes = open_model(spec)
    stepper = Stepper(model, spec).place()
    return stepper.step(stepper.inputs(shapes[0]))


@pytest.mark.filterwarnings("ignore:torch.set_default_tensor_type")
@pytest.mark.parametrize("predict", [False, True], ids=["measured", "predicted"])
@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_name_cuda_gives_the_plain_files_tensors(write, way, predict):
    assert step_sizes(write(*WAYS[way]), predict=predict) == step_sizes(write(), predict=predict)


def test_a_run_on_the_cpu_does_not_see_this_machines_gpu(write, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert output_of(write(*WAYS["asks first"])).device.type == "cpu"
    assert torch.cuda.is_available()


@pytest.mark.parametrize("test", ["torch.cuda.is_available()", "x.is_cuda", "x.device.type == 'cuda'"])
def test_a_prediction_takes_the_branch_for_a_gpu(write, test):
    path = write(forward=f"return self.layer(x).repeat(1, 1000 if {test} else 100)")
    assert 7 * 40 * 4 * 1000 in step_sizes(path, predict=True)
    assert max(step_sizes(path)) == 7 * 40 * 4 * 100


def test_a_prediction_describes_its_card(write):
    path = write(forward="return self.layer(x).repeat(1, 100 * torch.cuda.get_device_capability()[0])")
    assert 7 * 40 * 4 * 700 in step_sizes(path, predict=True, target="t4")


@pytest.mark.filterwarnings("ignore:`torch.cuda.amp")
@pytest.mark.parametrize(
    ("context", "dtype"),
    [
        ("torch.autocast('cuda')", torch.float16),
        ("torch.amp.autocast(device_type='cuda', dtype=torch.bfloat16)", torch.bfloat16),
        ("torch.cuda.amp.autocast()", torch.float16),
    ],
)
def test_autocast_for_cuda_casts(write, context, dtype):
    path = write(forward=f"with {context}: return self.layer(x)")
    assert output_of(path).dtype == dtype
    assert 7 * 40 * 2 in step_sizes(path, predict=True)


@pytest.mark.parametrize("predict", [False, True], ids=["measured", "predicted"])
def test_code_that_backward_runs_again_can_name_cuda(write, predict):
    forward = "return checkpoint(lambda x: self.layer(x) * torch.ones(40, device={}), x, use_reentrant=False)"
    named, plain = (
        step_sizes(write(forward=forward.format(device)), train=True, optimizer="none", predict=predict)
        for device in ("'cuda'", None)
    )
    assert named == plain


def test_naming_cuda_keeps_the_fast_path_of_attention(write):
    init = "self.encoder = nn.TransformerEncoderLayer(40, 2, 64, batch_first=True)"
    forward = "return self.encoder(self.layer(x{})[:, None].repeat(1, 90, 1))"
    named, plain = (run(write("", init, forward.format(move))).trace for move in (".cuda()", ""))
    assert (len(named.size), floor_bytes(named)) == (len(plain.size), floor_bytes(plain))


def test_a_neighbour_can_name_cuda(write, tmp_path):
    (tmp_path / "gpu_helpers.py").write_text("import torch\ndef ones(): return torch.ones(40).cuda()")
    assert output_of(write("from gpu_helpers import ones", "", "return self.layer(x) + ones()")).shape == (7, 40)


def test_several_gpus_are_said_to_be_counted_as_one(write):
    path = write(forward="return self.layer(x.to('cuda:0')).to('cuda:1')")
    assert "names several GPUs" in run(path, predict=True).warnings[0]


@pytest.mark.parametrize(
    ("top", "init", "on_gpu"),
    [
        ("", "self.mask = torch.ones(300, 1000).tril().cuda()", True),
        ("", "self.masks = [torch.ones(300, 1000, device='cuda').tril()[None]]", True),
        ("MASK = torch.ones(300, 1000).to('cuda') * 2", "", True),
        ("torch.set_default_device('cuda')", "self.mask = torch.ones(300, 1000)", True),
        ("", "with torch.device('cuda'): self.mask = torch.ones(300, 1000)", True),
        ("", "self.register_buffer('mask', torch.ones(300, 1000).cuda())", True),
        ("ROWS = torch.ones(300, 1000)", "self.rows = torch.ones(300, 1000); self.cuda()", False),
    ],
)
def test_a_prediction_counts_what_the_file_put_on_the_gpu_once(write, top, init, on_gpu):
    named, plain = (floor_bytes(run(write(*source), predict=True).trace) for source in [(top, init), ()])
    assert named - plain == (300 * 1000 * 4 if on_gpu else 0)


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_constructor_can_script_attention(write):
    init = "self.attention = torch.jit.script(nn.MultiheadAttention(40, 2).cuda())"
    assert output_of(write("", init, "y = self.layer(x); return self.attention(y, y, y)[0]")).shape == (7, 40)
