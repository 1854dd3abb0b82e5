"""What limits a size, and that the page and the command give one answer."""

import json
from dataclasses import replace

import pytest

from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.features.sizing import cli as sizing_cli
from dashlab.features.sizing.analysis.jobs import fit_job
from dashlab.features.sizing.analysis.sentences import fit_sentence
from dashlab.features.sizing.charts import fit_map
from dashlab.features.sizing.engine.fit import find_largest
from dashlab.features.sizing.records import Fit, FitCell
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeStream
from dashlab.records.sizes import MIB
from dashlab.records.specs import Describe, Record
from dashlab.records.tasks import no_progress
from tests.features.sizing.samples import MASKED_ENCODER
from tests.support.site import QuickJobsOnly, control, open_site, said, type_text

TEXT_MODEL = """
import torch
from torch import nn

class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.table = nn.Embedding(30000, 4), nn.Embedding(40, 4)

    def forward(self, ids):
        seq = ids.shape[1]
        {body}

def build(): return Text()
def inputs(seq=8): return torch.randint(2, 30000, (2, seq))
"""
TINY = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "vocab_size": 50}


def fit(run, vary, capacity_bytes=256 * MIB):
    return find_largest(fit_job(run, AllocatorChoice(capacity_bytes=capacity_bytes), "", vary, 1), no_progress)


def runs_for_real(run, shape):
    stepper = Stepper(open_model(run)[0], run)
    try:
        stepper.step(stepper.inputs(shape))
    except (IndexError, RuntimeError, AssertionError):
        return False
    return True


@pytest.mark.parametrize(
    "body",
    [
        "return self.table(torch.arange(seq) + 2)",
        "return self.table(torch.tensor(list(range(seq))))",
        "return self.table(torch.ones_like(ids).cumsum(1) - 1)",
        "return self.table(ids.ne(1).cumsum(1) + 1)",
        "return self.table(torch.arange(seq)[:, None] - torch.arange(seq) + 20)",
        "return self.table.weight[torch.arange(seq)]",
        "return self.tokens(ids) + self.table.weight[:seq]",
        "return torch.nn.functional.one_hot(torch.arange(seq), 40)",
        "assert seq <= 33; return self.tokens(ids)",
    ],
)
@pytest.mark.thorough
def test_the_limit_of_a_length_is_where_a_real_run_begins_to_fail(tmp_path, body):
    (path := tmp_path / "text.py").write_text(TEXT_MODEL.format(body=body))
    found = fit(run := Record(str(path)), "seq")
    assert found.limited_by == "the model"
    assert "text.py, line 12" in str(found.limit)
    assert [runs_for_real(run, {"seq": found.largest + more}) for more in (0, 1)] == [True, False]


@pytest.mark.parametrize(
    "positions", ["torch.arange(9000)", "torch.arange(50000, dtype=torch.int32) + 2", "torch.arange(50000) // 2"]
)
def test_a_long_buffer_of_positions_ends_with_the_table_that_it_indexes(tmp_path, positions):
    text = TEXT_MODEL.format(body="return self.table(self.positions[:seq])")
    built = f"model = Text(); model.register_buffer('positions', {positions}); return model"
    (path := tmp_path / "text.py").write_text(text.replace("return Text()", built))
    found = fit(run := Record(str(path)), "seq")
    assert found.limited_by == "the model"
    assert [runs_for_real(run, {"seq": found.largest + more}) for more in (0, 1)] == [True, False]


def test_a_guess_is_in_the_title_and_is_explained_once(tmp_path):
    plain = TEXT_MODEL.format(body="return self.tokens(ids) + self.table(torch.arange(seq))").partition("def build")[0]
    (path := tmp_path / "text.py").write_text(plain)
    found = fit(Record(str(path)), "seq")
    assert found.traits[-1].startswith("inputs guessed as")
    assert "".join(map(str, [found.limit, *found.warnings])).count("was guessed to be") == 1


def test_positions_that_wrap_around_set_no_limit(tmp_path):
    (path := tmp_path / "text.py").write_text(TEXT_MODEL.format(body="return self.table(torch.arange(seq) % 40)"))
    found = fit(Record(str(path)), "seq", 32 * MIB)
    assert (found.limited_by, found.limit, found.largest > 100_000) == ("memory", None, True)


def test_a_fit_names_the_line_that_branches_on_a_made_up_value(tmp_path):
    body = "x = self.tokens(ids); return x if (x > 5).all() else -x"
    (path := tmp_path / "text.py").write_text(TEXT_MODEL.format(body=body))
    assert any(str(warning).startswith("text.py:12: ") for warning in fit(Record(str(path)), "seq").warnings)


@pytest.mark.parametrize("start", ["8", "1000"])
def test_an_encoder_ends_with_its_positions_from_any_start(tmp_path, start):
    (path := tmp_path / "encoder.py").write_text(MASKED_ENCODER)
    found = fit(Record(str(path), ShapeStream({"seq": start})), "seq")
    assert (found.largest, found.limited_by) == (48, "the model")
    assert "an embedding of 48 rows" in str(found.limit)


def test_a_config_ends_learned_positions_and_is_quoted_for_rotary_ones(tmp_path):
    found = {}
    for kind in ("bert", "llama"):
        (path := tmp_path / f"{kind}.json").write_text(
            json.dumps(TINY | {"model_type": kind, "max_position_embeddings": 200})
        )
        found[kind] = fit(Record(str(path)), "seq", 32 * MIB)
    assert (found["bert"].largest, found["bert"].limited_by, found["llama"].limited_by) == (200, "the model", "memory")
    assert ["past the 200 positions" in fit_sentence(each) for each in found.values()] == [False, True]


def test_the_number_of_steps_at_one_shape_does_not_hide_the_optimizers_state(model_file):
    wide = "def __init__(self): super().__init__(); self.linear = torch.nn.Linear(8, 2**19)"
    run = Record(model_file(f"return self.linear(x)\n    {wide}"), train=True)
    found = [fit(replace(run, stream=ShapeStream(steps=steps)), "rows") for steps in (None, 1, 50)]
    assert {(each.largest, each.steps) for each in found} == {(found[0].largest, 2)}
    assert 0 < found[0].largest < fit(replace(run, optimizer="none"), "rows").largest


def test_every_step_counts_for_a_model_that_keeps_more_in_each(model_file):
    body = "self.kept = [*getattr(self, 'kept', []), x.repeat(1, 2**14)][-5:]; return x"
    short, long = (fit(Record(model_file(body), ShapeStream(steps=steps)), "rows") for steps in (2, 5))
    assert (long.steps, long.largest < short.largest) == (5, True)


def test_a_memory_fraction_is_named_and_acts_as_a_smaller_card(model_file):
    run, half = Record(model_file()), AllocatorChoice(capacity_bytes=128 * MIB, memory_fraction=0.5)
    found = find_largest(fit_job(run, half, "", "rows", 1), no_progress)
    assert found.largest == fit(run, "rows", 64 * MIB).largest
    assert "fits in the 64 MiB allowed of 128 MiB" in fit_sentence(found)


def test_the_map_puts_each_cell_at_its_own_sizes_and_the_line_only_at_the_cards_limit():
    needs = {(1, 10): MIB, (1, 20): None, (2, 10): 3 * MIB, (2, 20): None}
    cells = [FitCell({"batch": batch, "seq": seq}, size, size) for (batch, seq), size in needs.items()]
    _, labels, line = fit_map(cells, {"seq": [10, 20], "batch": [1, 2]}, 2 * MIB).data
    placed = dict(zip(zip(labels.x, labels.y, strict=True), labels.text, strict=True))
    assert placed == {(0, 0): "1 MiB", (1, 0): "3 MiB", (0, 1): "fails", (1, 1): "fails"}
    assert (list(line.x), list(line.y)) == ([0.5, 0.5, None], [-0.5, 0.5, None])


def test_the_page_and_the_command_make_the_same_job(cli, runner, monkeypatch, tmp_path):
    (path := tmp_path / "encoder.py").write_text(MASKED_ENCODER)
    monkeypatch.setenv("DASHLAB_OPEN", str(path))
    jobs, commanded = QuickJobsOnly(runner, Describe), []
    site = open_site(jobs, monkeypatch, tmp_path, {"view": "Will it fit?"}, "plan")

    def note(job, use_cache):
        commanded.append(job)
        raise InputError("Not run.")

    def agrees(*flags):
        cli("fit", path, "--train", "--shape", "batch=2", "--shape", "seq=8", "--vary", "batch", *flags)
        return [job for job in jobs.asked if isinstance(job, Fit)][-1] == commanded.pop()

    def show(label, value):
        site.session_state.view = "Will it fit?"
        type_text(site, control(site, label), value)

    monkeypatch.setattr(sizing_cli, "finish", note)
    show("Mode", True)
    assert agrees("--target", "t4")
    show("Capacity", "v100-32gb")
    assert agrees("--target", "v100-32gb")
    assert agrees("--capacity", "v100-32gb")
    show("Run on", "predicted")
    show("Card", "h100")
    assert agrees("--target", "h100", "--capacity", "v100-32gb")
    show("Card or capacity", "a100-80gb")
    assert agrees("--target", "a100-80gb")
    show("Card or capacity", "24GiB")
    assert agrees("--target", "h100", "--capacity", "24GiB")
    show("Card or capacity", "none")
    assert "Say what it must fit in" in said(site)
