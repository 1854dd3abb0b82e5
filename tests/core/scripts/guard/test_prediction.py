"""`dashlab predict` on a project that holds the files of a real run."""

import json

import torch

from tests.support.folders import contents
from tests.support.scripts import OPENING, WITH_OPTIMIZER, rows_of, run_script, write_script

SAVING = """
    import atexit, glob, logging, os, shutil, subprocess
    from safetensors.torch import load_file, save_file

    logging.basicConfig(filename="train.log", level=logging.INFO, force=True)
    atexit.register(torch.save, {}, "at-exit.pt")
    assert torch.load("last.pt")["step"] == 2
    for step in range(3, 7):
        train(4)
        logging.info("step %d", step)
        torch.save({"step": step, "model": model.state_dict()}, "last.tmp")
        os.replace("last.tmp", "last.pt")
        torch.save(model.state_dict(), os.path.abspath("old/model.pt"))
        os.makedirs(f"checkpoint-{step}")
        save_file(model.state_dict(), f"checkpoint-{step}/model.safetensors")
        for stale in sorted(glob.glob("checkpoint-*"))[:-2]:
            shutil.rmtree(stale)
    model.load_state_dict(load_file("checkpoint-6/model.safetensors"))
    subprocess.run(["rm", "-r", "old"], check=True)
    assert torch.load("last.pt")["step"] == 6
    assert sorted(os.listdir()) == ["checkpoint-5", "checkpoint-6", "last.pt", "train.log", "train.py"]
    assert open("train.log").read().splitlines()[::4] == ["real line", "INFO:root:step 6"]
"""
TRAINER = """
    import os
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    def trainer(steps):
        model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=8, n_embd=16, n_layer=1, n_head=1))
        rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 64
        return Trainer(model, TrainingArguments("out", max_steps=steps, save_steps=1, save_total_limit=2), None, rows)

    trainer(3).train()
    resumed = trainer(5)
    resumed.train(resume_from_checkpoint=True)
    resumed.save_model("out")
    GPT2LMHeadModel.from_pretrained("out")
    assert [name for name in sorted(os.listdir("out")) if "check" in name] == ["checkpoint-4", "checkpoint-5"]
"""


def test_a_script_that_saves_rotates_and_logs_leaves_every_file_as_it_was(project, cli):
    torch.save({"step": 2}, "last.pt")
    for step in (1, 2):
        (project / f"checkpoint-{step}").mkdir()
        (project / f"checkpoint-{step}/model.safetensors").write_text("real weights")
    write_script(project, OPENING, WITH_OPTIMIZER, SAVING)
    before = contents(project)
    status, output, errors = cli("predict", "--target", "h100", "--json", "train.py")
    assert status == 0, errors
    summary = json.loads(output)
    assert len(summary["step_peaks"]) == 4
    assert contents(project) == before
    changed = "The script changed or removed checkpoint-1, checkpoint-2, last.pt, old and train.log."
    assert any(sentence.startswith(changed) for sentence in summary["assumptions"])


def test_trainer_rotates_and_resumes_its_own_checkpoints(project, runner):
    (project / "out/checkpoint-1").mkdir(parents=True)
    (project / "out/checkpoint-1/model.safetensors").write_text("real weights")
    script = write_script(project, TRAINER)
    before = contents(project)
    run = run_script(runner, script, predict=True, target="h100")
    assert (run.source.error, len(run.trace.shapes)) == ("", 5)
    assert contents(project) == before


def test_a_file_that_the_script_reads_and_writes_back_still_outdates_the_cached_result(project, runner):
    def predicted():
        return run_script(runner, script, predict=True, target="h100")

    body = "rows = open('rows').read(); open('rows', 'w').write(rows); train(int(rows))\n"
    script = write_script(project, OPENING, WITH_OPTIMIZER, body, "import os; open(os.urandom(8).hex(), 'w')\n")
    (project / "rows").write_text("3")
    first = predicted()
    (project.parent / "unrelated").touch()
    assert predicted().assumptions == first.assumptions  # which name the random file
    (project / "rows").write_text("50")
    assert (rows_of(first), rows_of(predicted())) == ([3], [50])
