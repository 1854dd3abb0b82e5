"""What holds a leak, in programs where that is plain to read."""

import functools
import json
import queue
import weakref
from collections import deque

import pytest
import torch
from torch import nn

import dashlab


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.seen = nn.Linear(64, 64), deque()

    def forward(self, x):
        return self.linear(x).exp()


def in_a_dictionary(model, batches):
    history = {"loss": [], "output": []}
    for batch in batches:
        history["output"].append(model(batch).detach())


def in_the_model(model, batches):
    for batch in batches:
        model.seen.append(model(batch).detach())


def by_key(model, batches):
    outputs = {}
    for number, batch in enumerate(batches):
        outputs[f"step {number}"] = {"value": model(batch).detach()}


def by_extending(model, batches):
    everything = next(batches)
    for batch in batches:
        everything = torch.cat([everything, batch])


def through_a_graph(model, batches):
    total = 0
    for batch in batches:
        total = total + model(batch).sum()


def beside_the_first_few(model, batches):
    samples, state = [], {"all": []}
    for batch in batches:
        state["all"].append(output := model(batch).detach())
        if len(samples) < 3:
            samples.append(output)


def in_two_places(model, batches):
    first, second = [], queue.Queue()
    for batch in batches:
        first.append(model(batch).detach())
        second.put(first[-1])


def in_a_cache(model, batches):
    remembered = functools.lru_cache(100)(lambda number: model(batch).detach())
    for number, batch in enumerate(batches):  # noqa: B007
        remembered(number)


def by_a_hook(model, batches):
    def watch(kept):
        model.register_forward_hook(lambda *call: kept.append(call[2].detach()))

    watch([])
    for batch in batches:
        model(batch)


HELD_BY = {
    beside_the_first_few: "state['all'] in beside_the_first_few() of test_keepers.py",
    in_two_places: "first in in_two_places() of test_keepers.py, and also by second.queue in ",
    in_a_cache: "remembered in in_a_cache()",
    by_a_hook: "model._forward_hooks[",
    in_a_dictionary: "history['output'] in in_a_dictionary() of test_keepers.py",
    in_the_model: "model.seen in ",
    by_key: "outputs in by_key() of test_keepers.py",
    by_extending: "everything in by_extending() of test_keepers.py",
    through_a_graph: "the autograd graphs of total in through_a_graph() of test_keepers.py",
}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("loop", HELD_BY, ids=lambda loop: loop.__name__)
def test_a_leak_names_its_variable_though_the_loop_has_returned(loop, device, tmp_path):
    def batches():
        for _ in range(10):
            yield torch.ones(4096, 64, device=device)
            run.step(rows=4096)

    with (dashlab.record if device == "cpu" else dashlab.predict)(tmp_path / "run.dashlab") as run:
        loop(Net().to(device), batches())
    growth = dashlab.load(tmp_path / "run.dashlab").advise().growth
    assert growth.kind == "leak"
    assert growth.lines[0].held_by.startswith(HELD_BY[loop])
    assert f"They are held by {HELD_BY[loop]}" in growth.text


@pytest.mark.parametrize("start", [dashlab.record, dashlab.predict])
def test_the_search_keeps_nothing_alive_and_changes_no_variable(start):
    def loop(device):
        kept, outlived = [], []
        for number in range(9):
            passing = torch.ones(8, device=device)
            reference = weakref.ref(passing)
            kept.append(passing + number)
            run.step()
            del passing
            outlived.append(reference() is not None)
        return outlived

    with start() as run:
        outlived = loop("cpu" if start is dashlab.record else "cuda")
    assert run.result.advise().growth.lines[0].held_by.startswith("kept in ")
    assert outlived == [False] * 9


def test_a_script_and_a_model_file_name_theirs_too(cli, model_file, tmp_path):
    (script := tmp_path / "leak.py").write_text(
        "import torch\nmodel, outputs = torch.nn.Linear(8, 8).cuda(), []\n"
        "while True:\n    outputs.append(model(torch.ones(2**20, 8, device='cuda')).detach())\n"
    )
    assert "held by outputs in leak.py" in cli("predict", script)[1]
    leaking = model_file("vars(self).setdefault('kept', []).append(x.repeat(999, 1)); return x")
    cli("run", leaking, "--steps", "8", "-o", tmp_path / "run.dashlab")
    (line,) = json.loads(cli("advise", tmp_path / "run.dashlab", "--json")[1])["growth"]["lines"]
    assert line["held_by"] == "Model.kept"
