"""Steps find themselves, in the same way in a real run and on the virtual GPU."""

import numpy as np
import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import headline, when
from dashlab.analysis.holders import main_holders
from dashlab.engine.scripts.steps import StepLog
from dashlab.engine.scripts.watcher import MOST_CALLS_WITHOUT_UPDATE
from dashlab.records.trace import Category
from tests.support.scripts import OPENING, WITH_OPTIMIZER, rows_of, run_script, write_script

DECODER = """
class Decoder(nn.Embedding):
    def forward(self, ids, cache=None): return super().forward(ids)
decoder = Decoder(8, 8).to(device).eval()
def tokens(*shape): return torch.ones(shape, dtype=torch.long).to(device)
"""
# Each is run with at most three steps. It comes with the rows of each step's input, and whether it is stopped.
LOOPS = {
    "accumulation": (
        WITH_OPTIMIZER,
        """
        for i in range(1, 99):
            nn.MSELoss()(model(batch(i)), batch(i)).backward()
            if i % 4 == 0:
                optimizer.step()
        """,
        [4, 8, 12],
        True,
    ),
    "ends at the limit": (WITH_OPTIMIZER, "for rows in (5, 6, 7): train(rows)\n", [5, 6, 7], False),
    "two optimizers": (
        WITH_OPTIMIZER,
        """
        critic = nn.Linear(8, 1).to(device)
        second = torch.optim.SGD(critic.parameters(), 0.1)
        for i in range(1, 99):
            critic(batch(i)).sum().backward()
            second.step()
            critic(model(batch(50))).sum().backward()
            optimizer.step()
        """,
        [1, 2, 3],
        True,
    ),
    "an optimizer in another": (
        """
        class Wrapper(torch.optim.Optimizer):
            def __init__(self, parameters):
                super().__init__(parameters, {})
                self.inner = torch.optim.SGD(self.param_groups[0]["params"], 0.1)
            def step(self):
                self.inner.step()
                self.inner.step()
        """,
        """
        optimizer = Wrapper(model.parameters())
        for i in range(1, 99):
            model(batch(i)).sum().backward()
            optimizer.step()
        """,
        [1, 2, 3],
        True,
    ),
    "evaluation before there is an optimizer": (
        "with torch.no_grad(): [model(batch(100)) for _ in range(20)]\n" + WITH_OPTIMIZER,
        "for i in range(1, 99): train(i)\n",
        [1, 2, 3],
        True,
    ),
    "evaluation before a function that trains": (
        """
        def improve():
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for i in range(1, 99):
                model(batch(i)).sum().backward()
                optimizer.step()
        """,
        """
        with torch.no_grad():
            for _ in range(20):
                model(batch(100))
        improve()
        """,
        [1, 2, 3],
        True,
    ),
    "inference beside a branch that trains": (
        "",
        """
        if len(sys.argv) == 1:
            for i in range(1, 99):
                model(batch(i))
        else:
            model(batch(1)).sum().backward()
        """,
        [1, 2, 3],
        True,
    ),
    "updates by hand": (
        "",
        """
        for i in range(1, 99):
            (model(batch(i)) - model(batch(1))).sum().backward()
            with torch.no_grad():
                for weight in model.parameters():
                    weight -= weight.grad
        """,
        [1, 2, 3],
        True,
    ),
    "inference with a transform, a second model and a metric": (
        """
        class Metric(nn.L1Loss):
            __hash__ = nn.Module.__hash__
            def __eq__(self, other): sys.exit("compared")
        head, metric = nn.Linear(8, 8).to(device), Metric()
        """,
        "for i in range(1, 99): metric(head(model(nn.Flatten()(batch(i).view(i, 2, 4)))), batch(i))\n",
        [1, 2, 3],
        True,
    ),
    "a new model for each step": ("", "for i in range(1, 99): nn.Linear(8, 8).to(device)(batch(i))\n", [1, 2, 3], True),
    "generate and forward": (
        """
        class Writer(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = model
                self.body(batch(77))
            def forward(self, x):
                return self.body(self.body(x))
            def generate(self, x):
                for _ in range(5):
                    x = self(x)[-1:]
        """,
        """
        writer = Writer()
        writer.generate(batch(4)); writer.generate(batch(5))
        writer.forward(batch(6))
        """,
        [4, 5, 6],
        False,
    ),
    "decoding loops": (
        DECODER,
        """
        decoder(tokens(4, 9))
        for _ in range(5): decoder(tokens(4, 1))
        for length in range(3, 9): decoder(tokens(5, length))
        for rows in (6, 6, 5, 2): decoder(tokens(rows, 1), cache=[])
        """,
        [4, 5, 6],
        False,
    ),
    "decoding that never ends": (DECODER, "while True: decoder(tokens(2, 1), cache=[])\n", [2, 2, 2], True),
    "single tokens with no prompt": (
        DECODER,
        "for rows in range(9, 0, -1): decoder(tokens(rows, 1))\n",
        [9, 8, 7],
        True,
    ),
}
MODES = [pytest.param(False, id="record"), pytest.param(True, id="predict")]


@pytest.mark.parametrize("predict", MODES)
@pytest.mark.parametrize("name", LOOPS)
def test_steps_are_found(runner, tmp_path, name, predict):
    *parts, rows, stopped = LOOPS[name]
    run = run_script(runner, write_script(tmp_path, OPENING, *parts), predict, steps=3)
    assert (rows_of(run), run.source.stopped, run.source.error) == (rows, stopped, "")
    assert any("was stopped after 3 steps" in sentence for sentence in run.assumptions) == stopped


def test_a_script_that_never_reaches_its_training_gets_no_verdict(runner, tmp_path):
    loop = """
    x, layer = batch(1), model[0]
    while True:
        layer(x)
    """
    run = run_script(runner, write_script(tmp_path, OPENING, WITH_OPTIMIZER, loop), predict=True, steps=3)
    assert len(run.trace.shapes) == MOST_CALLS_WITHOUT_UPDATE
    assert headline(AnalysedRun(run)).startswith("Cannot tell whether it fits")


def test_a_step_that_the_scaler_skips_counts_and_is_named(runner, tmp_path):
    loop = """
    scaler = torch.amp.GradScaler("cpu")
    for i in range(1, 99):
        scaler.scale(model(batch(i)).sum() * float("inf")).backward()
        scaler.step(optimizer)
        scaler.update()
    """
    run = run_script(runner, write_script(tmp_path, OPENING, WITH_OPTIMIZER, loop), steps=2)
    assert rows_of(run) == [1, 2]
    assert any("skipped every update" in sentence for sentence in run.assumptions)


@pytest.mark.parametrize("predict", MODES)
def test_an_evaluation_is_seen_and_named_but_is_no_step(runner, tmp_path, predict):
    loop = """
    average = copy.deepcopy(model)
    for i in range(1, 99):
        train(i)
        if i == 1:
            with torch.no_grad():
                for _ in range(9):
                    model(batch(4096))
    """
    analysed = AnalysedRun(run_script(runner, write_script(tmp_path, OPENING, WITH_OPTIMIZER, loop), predict, steps=3))
    assert rows_of(analysed.run) == [1, 2, 3]
    assert [peak.phase == "evaluation" for peak in analysed.summary.step_peaks] == [False, True, False]
    assert when(analysed.trace, analysed.peak_moment) == "in an evaluation, which is counted with step 2"
    held = {holder.name: holder.bytes for holder in main_holders(analysed).categories}
    weights = 4 * (8 * 64 + 64 + 64 * 8 + 8)
    # Watching keeps no earlier batch alive, and a copy that is never called is weights too.
    assert (held["inputs"], held["activations"], held["weights"]) == (4096 * 8 * 4, 2 * 4096 * 64 * 4, 2 * weights)


@pytest.mark.parametrize("predict", MODES)
def test_a_step_holds_its_own_input_and_a_cache_is_named(runner, tmp_path, predict):
    loop = """
    class Decoder(nn.Linear):
        def forward(self, x, past_key_values):
            return torch.cat([past_key_values, super().forward(x)])
    decoder, past = Decoder(8, 8).to(device), batch(1)
    with torch.no_grad():
        for rows in (1000, 2000, 3000):
            past = decoder(batch(rows), past)
    """
    trace = run_script(runner, write_script(tmp_path, OPENING, loop), predict).trace
    inputs = trace.category == Category.INPUTS
    assert (trace.size[inputs].tolist(), trace.step[inputs].tolist()) == ([32000, 64000, 96000], [0, 1, 2])
    assert trace.size[trace.category == Category.KV_CACHE].tolist() == [32, 32 * 1001, 32 * 3001]


def test_a_pile_made_between_steps_is_not_taken_for_inputs(runner, tmp_path):
    loop = """
    kept = []
    for _ in range(12):
        train(4)
        kept.append(torch.ones(2**20))
    """
    run = run_script(runner, write_script(tmp_path, OPENING, WITH_OPTIMIZER, loop))
    assert set(run.trace.category[run.trace.size == 2**22]) == {Category.UNKNOWN}
    assert "pile up by 4 MiB a step" in headline(AnalysedRun(run))


@pytest.mark.parametrize(
    ("calls", "steps"),
    [("ABABAB", "AB AB AB"), ("AAABBB", "A A A B B B"), ("TUUUV", "T U U UV"), ("EDDEDD", "E D D E D D")],
)
def test_models_that_take_turns_make_one_step(calls, steps):
    log = StepLog()
    for key in calls:
        log.add_call(key, {}, with_grad=False, in_training_mode=False)
    of_call = np.array(log.layout(30, failed=False).step_of_chunk[1:])
    assert ["".join(np.array(list(calls))[of_call == step]) for step in range(log.steps)] == steps.split()


@pytest.mark.parametrize("predict", MODES)
def test_loaded_state_is_named_though_its_optimizer_dies(runner, tmp_path, predict):
    resume = """
    train(1)
    saved = copy.deepcopy(optimizer.state_dict())
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.load_state_dict(saved)
    train(1000)
    del optimizer, saved
    import gc; gc.collect()
    """
    run = run_script(runner, write_script(tmp_path, OPENING, WITH_OPTIMIZER, resume), predict)
    held = {holder.name: holder.bytes for holder in main_holders(AnalysedRun(run)).categories}
    assert held["optimizer state"] >= 2 * held["weights"]
