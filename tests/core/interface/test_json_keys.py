"""Every key that a command has printed under --json. The inputs are chosen to fill each list and optional part."""

import json
from dataclasses import replace

import pytest

from dashlab.features.lessons.content import warming
from dashlab.features.lessons.content.topics import LESSONS
from dashlab.formats.run_writer import save_run
from dashlab.records.sizes import MIB
from dashlab.records.trace import Frame, Interned
from tests.core.interface.conftest import PINNED
from tests.core.interface.test_names import commands
from tests.support.builders import one_a_step, run_of
from tests.support.compiling import as_in_a_worker  # noqa: F401
from tests.support.samples import FRAGMENTED, backend
from tests.support.scripts import OPENING

# The keys under these are the user's own names: of dimensions, functions and so on.
KEYED_BY_DATA = {
    "shape",
    "held_at",
    "traced_at",
    "ranges",
    "symbols",
    "kernel_code",
    "timed_shapes",
    "powers",
    "categories",
}

COPYING = """import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.kept = torch.nn.Conv2d(3, 4, 1), []
    def forward(self, x):
        y = self.conv(x).contiguous()
        self.kept.append((y + 1)[:, :1, :1])
        return y.transpose(0, 1).view(-1) if len(x) == 2 else y.transpose(1, 2).reshape(-1)
def build(): return Model()
def inputs(batch=4): return torch.ones(batch, 3, 256, 256)
"""
BREAKING = "y = self.linear(x).t().contiguous().softmax(0).sum(1) * 1; torch._dynamo.graph_break(); return y.sin()"

SCRIPT = f"""{OPENING}sys.path.append(__file__.removesuffix("script.py") + "site-packages")
import library
library.keep(model(batch(4)))
"""

CALLS = {
    "predict": ["{script}", "--capacity 1KiB {script}"],
    "record": ["{script}"],
    "run": ["{model} --shape rows=4,9 --show-step 2", "{model} --capacity 1MiB"],
    "inspect": ["{failed} --search model --by line"],
    "diff": ["{failed} {leaking}"],
    "ranks": ["{folder}"],
    "replay": ["{failed} --capacity 50MiB"],
    "export": ["{failed} -o {folder}/out.pickle"],
    "report": ["{failed} -o {folder}/out.html"],
    "compare": ["{failed} --capacity 50MiB", "{snapshot} --quick"],
    "advise": ["{failed} --capacity 50MiB", "{leaking}", "{snapshot}"],
    "oom": ["{error}"],
    "shapes": ["{model}"],
    "fit": ["{model} --vary rows --capacity 64MiB"],
    "plan": ["{model} --shape rows=40000 --capacity 10MiB"],
    "caches": ["{generating} --shape seq=8 --shape new_tokens=3 --capacity 1GiB"],
    "law": ["{model} --train --target t4 --shape rows=64"],
    "strides": ["x.t().reshape(-1) --time"],
    "copies": [
        "{copying} --channels-last --operators --against batch=2",
        "{copying} --channels-last --against batch=3",
    ],
    "fusion": [
        "{breaking} --preview --mode static --recompile-limit 2 --shape rows=4,5,6",
        "transformer --preview --option layers=1 --against static",
    ],
    "strategies": ["{compiled} --shape rows=4,5 --strategy jit", "{model} --shape rows=4,5 --preview"],
    "convolutions": ["--sizes 8 --filters 3"],
    "buckets": ["{lengths} --model {model}", "{images} --column width --column height"],
    "padding": ["{lengths} --model {model} --memory --time --steps 2"],
    "alignment": ["--size k=8 --size n=8 --model {model} --shape rows=7"],
    "warm": [""],
}
MARKS = dict.fromkeys(["fusion", "strategies"], pytest.mark.compiler)


def key_paths(value, prefix=""):
    """Such as `advice[].change`."""
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{prefix}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (path := f"{prefix}.{key}".lstrip("."))
            if not (key in KEYED_BY_DATA and isinstance(item, dict)):
                yield from key_paths(item, path)


def saved(run, path):
    stack = (Frame("model.py", 1, "forward", "y = f(x)"),)
    save_run(replace(run, trace=replace(run.trace, stack=Interned.of([stack] * len(run.trace)))), path)
    return path


@pytest.fixture
def files(tmp_path, model_file):
    texts = {
        "error.log": f"{FRAGMENTED} Process 7 has 1.00 GiB memory in use.\nCUDA out of memory.",
        "lengths.csv": "tokens\n4\n9\nlost\n17\n",
        "images.csv": "width,height\n640,480\n300,500\n",
        "copying.py": COPYING,
        "generating.json": json.dumps({"model_type": "gpt2", "n_layer": 1, "n_embd": 24}),
        "script.py": SCRIPT,
        "site-packages/library.py": "import torch\ndef keep(x): return x.repeat(999, 1)",
    }
    (tmp_path / "site-packages").mkdir()
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    failing = [("alloc", "kept", 4 * MIB), *one_a_step([20, 30, 100])]
    leaking = [event for step in range(12) for event in (("step", {"size": 1}), ("alloc", step, 4 * MIB))]
    return {name.partition(".")[0]: tmp_path / name for name in texts} | {
        "folder": tmp_path,
        "model": model_file(),
        "breaking": model_file(BREAKING, name="breaking.py"),
        "compiled": model_file(top=backend(), name="compiled.py"),
        "failed": saved(run_of(failing, capacity_bytes=50 * MIB), tmp_path / "failed.dashlab"),
        "leaking": saved(run_of([*one_a_step([20, 40, 60]), *leaking]), tmp_path / "leaking.dashlab"),
    }


def test_every_pinned_command_is_tried(request):
    assert {f"json-{command}.txt" for command in CALLS} >= {path.name for path in PINNED.glob("json-*")}
    if request.config.getoption("--pin"):
        assert set(CALLS) == {name for name, parser in commands().items() if "--json" in parser._option_string_actions}


@pytest.mark.parametrize("command", [pytest.param(name, marks=MARKS.get(name, ())) for name in CALLS])
def test_a_command_keeps_its_json_keys(assert_keeps, cli, files, launcher, monkeypatch, request, command):
    if command == "warm":  # one lesson is enough
        monkeypatch.setattr("dashlab.features.lessons.cli.fastest_launcher", lambda: launcher)
        monkeypatch.setattr(
            "dashlab.features.lessons.content.topics.LESSONS", [lesson for lesson in LESSONS if lesson.by_hand]
        )
        monkeypatch.setattr(warming, "page_jobs", list)
    if any("{snapshot}" in call for call in CALLS[command]):
        files["snapshot"] = request.getfixturevalue("shared") / "snapshots" / "llama8b-fsdp-oom.pickle"
    offered = set()
    for call in CALLS[command]:
        status, output, errors = cli(command, "--json", *(word.format(**files) for word in call.split()))
        assert status == 0, errors
        offered.update(key_paths(json.loads(output)))
    assert_keeps(f"json-{command}", offered)
