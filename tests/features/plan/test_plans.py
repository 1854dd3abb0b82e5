"""Whole plans of a small Llama, against `dashlab run`, and their lines against the libraries."""

import json
import time
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    ResNetConfig,
    ResNetForImageClassification,
    Trainer,
    TrainingArguments,
)

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.cli import flags
from dashlab.engine.recipes.blocks import blocks_in_python, repeated_blocks
from dashlab.engine.recipes.checkpointing import has_checkpointing_switch
from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.features.plan.analysis import lines
from dashlab.features.plan.analysis.edits import plan_job
from dashlab.features.plan.analysis.sentences import recommendation_sentence
from dashlab.features.plan.engine.forks import Forks
from dashlab.jobs.runner import Runner
from dashlab.main import build_parser
from dashlab.records.errors import InputError, WorkerError
from dashlab.records.sizes import MIB
from dashlab.records.tasks import no_progress
from tests.features.plan.test_search import job_of
from tests.support.site import QuickJobsOnly, control, open_site, said

LAYERS, WIDTH, INNER, VOCABULARY, BATCH, LENGTH = 2, 512, 2048, 4000, 4, 512
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": LAYERS,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_attention_heads": 8,
    "vocab_size": VOCABULARY,
}
JOB = f"--train --dtype bfloat16 --shape batch={BATCH} --shape seq={LENGTH} --capacity 104MiB".split()


def spec_of(*words):
    arguments = build_parser().parse_args(["run", *map(str, words)])
    run = flags.model_spec(arguments)
    return plan_job(run, flags.allocator_choice(arguments, run.placed_under))


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    (path := tmp_path_factory.mktemp("llama") / "config.json").write_text(json.dumps(CONFIG))
    return path


@pytest.fixture(scope="module")
def parts(launcher, config):
    """Each state of the plan that a page could have shown, and then the whole."""
    job, seen = Runner(launcher).submit(spec_of(config, *JOB, "--predict")), []
    while not job.finished.wait(0.05):
        if (part := job.result_so_far()) and part not in seen:
            seen.append(part)
    return [*seen, job.result()]


@pytest.fixture
def plan(cli, config, parts):
    status, printed, errors = cli("plan", config, *JOB, "--json")
    assert status == 0, errors
    return json.loads(printed)


def option_with(plan, *words):
    (found,) = (option for option in plan["options"] if option["flags"] == ["--predict", *words])
    return found


def test_the_verdict_comes_first_and_the_options_follow(parts):
    first, whole = parts[0], parts[-1]
    assert (first.options, first.recommended, first.cards) == ([], None, None)
    assert first.verdict == whole.verdict
    assert whole.verdict.startswith("Does not fit: it needs")
    assert 0 < len(parts[len(parts) // 3].options) < len(whole.options)


def test_every_options_flags_give_its_figures_under_run(plan, config):
    assert len(plan["options"]) >= 12
    for option in plan["options"]:
        summary = AnalysedRun(run_or_predict(spec_of(config, *JOB, *option["flags"]).run, no_progress)).summary
        found = summary.peak_reserved_bytes, summary.peak_allocated_bytes, summary.ooms == 0
        assert found == (option["peak_reserved_bytes"], option["peak_allocated_bytes"], option["fits"]), option[
            "change"
        ]


def test_the_recommendation_fits_under_the_command_and_keeps_the_effective_batch(cli, plan, config):
    recommended = plan["recommended"]
    assert recommended == plan["options"][0]
    assert "--accumulate" in recommended["flags"]
    assert recommended["effective_batch"] == plan["effective_batch"] == BATCH
    summary = json.loads(cli("run", config, *JOB, *recommended["flags"], "--json")[1])
    assert (summary["ooms"], summary["peak_reserved_bytes"]) == (0, recommended["peak_reserved_bytes"])
    assert sum(holder["bytes"] for holder in plan["categories"]) == plan["needs_bytes"] > plan["capacity_bytes"]
    assert plan["cards"][0] == "rtx-4060"
    assert "t4" not in plan["cards"]  # which has no bfloat16


def test_costs_are_those_that_the_sizes_give(plan):
    blocks, head = LAYERS * (4 * WIDTH + 3 * INNER) * WIDTH, VOCABULARY * WIDTH
    attention = LAYERS * 2 * LENGTH * WIDTH  # its backward pass costs 2.5 times this
    whole = 3 * (blocks + head) + 3.5 * attention
    # The chunks have 64 ignored tokens between them, and the head then makes four passes in place of three.
    heads_more = 4 * (1 + 64 / (BATCH * LENGTH)) - 3
    assert option_with(plan, "--chunked-loss")["extra_flops"] == pytest.approx(heads_more * head / whole, rel=0.01)
    # Recomputing a block stops before its last product, whose result no gradient needs.
    again = blocks - LAYERS * INNER * WIDTH + attention
    assert option_with(plan, "--checkpoint")["extra_flops"] == pytest.approx(again / whole, rel=0.01)
    sent = [option["communication_bytes"] for option in plan["options"] if option["effect"] == "more GPUs"]
    # With checkpointing or without, blocks are gathered twice and reduced once. The root stays gathered in between.
    assert sent == [pytest.approx(2 * (3 * blocks + 2 * 2 * head), rel=0.01)] * 2


def test_the_terminal_leads_with_the_decision(cli, config, parts):
    printed = cli("plan", config, *JOB)[1].splitlines()
    assert printed[1] == parts[-1].verdict
    assert recommendation_sentence(parts[-1]) in printed
    assert "  With a Trainer:" in printed
    assert "Say what it must fit in" in cli("plan", config)[2]


def test_a_script_is_pointed_to_predict_and_a_missing_file_is_named(cli, tmp_path):
    script = tmp_path / "train.py"
    assert f"Cannot read {script}" in cli("plan", script, "--target", "l4")[2]
    script.write_text("import torch\ntorch.ones(4).cuda()\n")
    assert "train.py looks like a script" in cli("plan", script)[2]


@pytest.mark.filterwarnings("ignore::FutureWarning")  # of the names that all of transformers 5 takes
def test_the_lines_to_paste_run(plan, config, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "")  # so that it is restored
    small = AutoConfig.from_pretrained(config, hidden_size=32, intermediate_size=32, head_dim=4, vocab_size=50)
    AutoModelForCausalLM.from_config(small).save_pretrained(tmp_path)
    tokens, checked_trainers = torch.randint(50, (8,)), 0
    for option in plan["options"]:
        if option["effect"] in ("more GPUs", "quantized weights"):  # these need a GPU
            continue
        for pasted in (option["trainer_lines"], option["loop_lines"]):
            model = AutoModelForCausalLM.from_pretrained(tmp_path)
            names = {
                "torch": torch,
                "model": model,
                "optimizer": torch.optim.SGD(model.parameters()),
                "DataLoader": DataLoader,
                "dataset": [{"input_ids": tokens, "labels": tokens}] * BATCH,
                "TrainingArguments": lambda _, **given: TrainingArguments(tmp_path, **given),
                "args": (usual := TrainingArguments(tmp_path)),
                "Trainer": lambda _, model=model, usual=usual, **given: Trainer(model, usual, **given),
            }
            exec("\n".join(pasted), names)
            assert names["model"](tokens[None], labels=tokens[None]).loss.isfinite()
            if "trainer" in names:  # whose own choice of 8-bit AdamW overrides the embeddings' bits
                optimizer = names["trainer"].create_optimizer()
                overridden = {module for module, *_ in optimizer.mng.module_weight_config_triple}  # in this process
                assert (type(optimizer), overridden & set(model.modules())) == (names["AdamW8bit"], set())
                checked_trainers += 1
    assert checked_trainers


def test_a_model_with_no_switch_for_checkpointing_gets_lines_that_wrap_its_blocks():
    model = ResNetForImageClassification(ResNetConfig(depths=[1, 1], hidden_sizes=[8, 16], embedding_size=8))
    job = replace(job_of(), has_checkpointing_switch=has_checkpointing_switch(model), blocks=blocks_in_python(model))
    pasted = lines.checkpointing(job)
    assert pasted.for_trainer() == pasted.for_loop()
    exec("\n".join(pasted.for_loop()), {"model": model})
    assert [part for part in model.modules() if "forward" in vars(part)] == list(model.resnet.encoder.stages)


@pytest.mark.parametrize(
    "model",
    [
        nn.Sequential(nn.Linear(1, 1), nn.ReLU(), nn.Linear(1, 1)),
        nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1)),
        nn.ModuleDict({"a": nn.ModuleList([nn.ModuleList([nn.Linear(1, 1)])]), "b-c": nn.ModuleList([nn.GRU(1, 1)])}),
    ],
)
def test_the_lines_name_the_blocks_that_were_predicted(model):
    assert eval(blocks_in_python(model), {"model": model}) == repeated_blocks(model)


def test_only_a_row_that_needs_less_than_the_card_has_blames_fragmentation(cli, plan, model_file):
    # cuBLAS's workspace of 8 MiB takes a segment of 20.
    rows = json.loads(cli("plan", model_file(), "--capacity", "12MiB", "--json")[1])["options"]
    assert {(row["fits"], "fragmentation" in row["costs"][-1]) for row in rows if row["needs_bytes"] > MIB} == {
        (False, True)
    }
    assert "fragmentation" not in str([option["costs"] for option in plan["options"]])


def test_a_click_on_the_page_puts_the_options_run_in_the_sidebar(runner, monkeypatch, tmp_path, config, parts):
    monkeypatch.setenv("DASHLAB_OPEN", str(config))
    whole, asked = parts[-1], []

    def give_the_plan(name, job):
        asked.append(job)
        return whole, True

    monkeypatch.setattr("dashlab.features.plan.ui.view.wait_for_part", give_the_plan)
    site = open_site(QuickJobsOnly(runner), monkeypatch, tmp_path, page="plan")
    control(site, "Task").set_value("training").run()
    site.session_state["run:dtype"] = "bfloat16"
    # AppTest cannot hold a typed choice from one run to the next.
    monkeypatch.setattr("dashlab.ui.sidebar.allocator.capacity_control", lambda *_: 104 * MIB)
    site.run()
    for slider, size in zip(site.select_slider, (BATCH, LENGTH), strict=True):
        site.select_slider(key=slider.key).set_value(size).run()
    planned = asked[-1]
    assert planned == spec_of(config, *JOB, "--predict")
    for option in [*whole.options, None]:
        site.button(key=f"plan:{option.change if option else 'Leave the job as it is'}").click().run()
        wanted = spec_of(config, *JOB, "--predict", *(option.flags if option else ()))
        assert plan_job(site.session_state.spec.of, site.session_state.spec.choice) == wanted
        assert asked[-1] == planned
        assert (f"Applied: {option.change}" if option else "Recommended: ") in said(site)


def refuse():
    raise InputError("It does not suit.")


@pytest.mark.parametrize("may_fork", [True, False])
def test_calls_side_by_side_give_their_results_or_errors_until_the_time_runs_out(may_fork):
    results = {}
    forks = Forks(results.__setitem__, time.monotonic() + 60, may_fork)
    forks.add("sum", lambda: 1 + 1)
    forks.add("refused", refuse)
    forks.finish(["sum", "refused"])
    assert (results["sum"], str(results["refused"])) == (2, "It does not suit.")
    late = Forks(results.__setitem__, time.monotonic() - 1, may_fork)
    late.add("late", refuse)
    late.finish_all()
    assert isinstance(results["late"], WorkerError)
