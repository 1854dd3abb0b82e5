"""What a user reads about scripts that search for a batch, fill the card slowly, fail, or use beams."""

import re

import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.failure import failure_figures, unmet_need
from dashlab.analysis.findings import headline
from dashlab.cli.attached import hint_when_slow
from dashlab.cli.summary import print_summary
from dashlab.engine.scripts.failures import print_as_python_would
from dashlab.engine.scripts.guard import guarded
from dashlab.features.diagnosis.analysis.remedies import fit_command, remedies
from dashlab.records.cards import CARDS
from dashlab.records.errors import InputError
from dashlab.records.tasks import Progress
from tests.support.scripts import OPENING, WITH_OPTIMIZER, rows_of, run_script, write_script

DOUBLING = """
rows = 2**22
while True:
    try:
        model(torch.empty(rows, 8, device=device)).sum().backward()
        rows *= 2
    except RuntimeError as error:
        if "out of memory" in str(error):
            {}
        raise
"""


def predict(runner, folder, *parts, **options):
    return AnalysedRun(run_script(runner, write_script(folder, OPENING, *parts), predict=True, target="t4", **options))


@pytest.mark.parametrize(("handling", "is_caught"), [("break", True), ("print('Use a smaller batch')", False)])
def test_a_search_for_the_batch_ends_at_the_first_that_does_not_fit(runner, tmp_path, handling, is_caught):
    analysed = predict(runner, tmp_path, DOUBLING.format(handling), steps=6)
    needs = [peak.needs_bytes for peak in analysed.summary.step_peaks]
    assert ("would catch that error" in headline(analysed)) == is_caught
    assert (needs[-2] < CARDS["t4"].capacity_bytes < needs[-1]) == is_caught


def test_advice_for_a_script_names_a_batch_near_the_largest_and_no_command_for_models(runner, tmp_path):
    script = "model(torch.empty({}, 8, device=device)).sum().backward()"
    analysed = predict(runner, tmp_path, script.format(10**8))
    need = unmet_need(analysed)
    advice = " ".join(remedies(analysed, failure_figures(analysed), need))
    batch = int(re.search(r"Try a batch of ([\d,]+)", advice)[1].replace(",", ""))
    assert not fit_command(analysed, need)
    assert not predict(runner, tmp_path, script.format(batch)).fails
    assert predict(runner, tmp_path, script.format(batch * 112 // 100)).fails


def test_the_estimate_holds_where_bytes_times_batch_pass_64_bits(runner, tmp_path):
    analysed = predict(runner, tmp_path, "torch.nn.Linear(1, 1).cuda()(torch.empty(10**10, 1, device=device))")
    advice = " ".join(remedies(analysed, failure_figures(analysed), unmet_need(analysed)))
    batch, estimate = re.search(r"Try a batch of ([\d,]+) .* about ([\d.]+) GiB", advice).groups()
    assert float(estimate) == pytest.approx(2 * 4 * int(batch.replace(",", "")) / 2**30, rel=0.01)


def test_a_small_pile_that_will_fill_the_card_is_in_the_headline(runner, tmp_path):
    script = """
    kept, large = [], torch.empty(2**28, device=device)
    while True:
        train(4)
        kept.append(torch.empty(2**18, device=device))
    """
    sentence = headline(predict(runner, tmp_path, WITH_OPTIMIZER, script, steps=12))
    step = re.search(r"keeping 1 MiB a step, as at train.py:14, the card is full by about step ([\d,]+)", sentence)[1]
    assert int(step.replace(",", "")) == pytest.approx(CARDS["t4"].capacity_bytes / 2**20 - 1024, rel=0.05)


def test_equal_steps_share_a_line(runner, tmp_path, capsys):
    analysed = predict(runner, tmp_path, WITH_OPTIMIZER, "while True: train(4)", steps=12)
    print_summary(analysed.run, as_json=False)
    text = capsys.readouterr().out
    assert re.search(r"^  [12]-12 ", text, re.MULTILINE)
    assert "is full" not in text


@pytest.mark.parametrize(("seconds", "hints"), [(0, 1), (10**6, 0)])
def test_a_slow_run_says_once_how_to_shorten_it(capsys, seconds, hints):
    report = hint_when_slow(seconds)
    for text in ("Starting", "Running step 2 of at most 30", "Running step 3 of at most 30"):
        report(Progress(0, text))
    assert capsys.readouterr().err.count("Ctrl-C") == hints


def test_a_traceback_leaves_out_the_guard(tmp_path, capsys):
    with guarded(), pytest.raises(FileNotFoundError) as raised:
        open(tmp_path / "missing.csv").close()  # noqa: PTH123
    print_as_python_would(raised.value)
    assert re.findall(r'File "(.*?)"', capsys.readouterr().err) == [__file__]


def test_beams_do_not_multiply_the_input(runner, tmp_path):
    script = """
    from transformers import GPT2Config, GPT2LMHeadModel
    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=99)).to(device)
    prompts = torch.ones(2, 5, dtype=torch.long, device=device)
    model.generate(prompts, num_beams=3, max_new_tokens=2)
    model(prompts.repeat(3, 1))
    """
    assert rows_of(predict(runner, tmp_path, script).run) == [2, 6]


def test_a_file_with_relative_imports_runs_in_its_package(runner, tmp_path):
    (inner := tmp_path / "project" / "jobs").mkdir(parents=True)
    for file in (inner / "__init__.py", inner.parent / "__init__.py"):
        file.write_text("ROWS = 7")
    main = 'if __name__ == "__main__": model(batch(ROWS + int(sys.argv[1])))'
    path = write_script(inner, "from .. import ROWS\n", OPENING, main)
    assert rows_of(run_script(runner, path, predict=True, arguments=["2"])) == [9]


@pytest.mark.parametrize("is_alone", [True, False])
def test_an_upload_that_lacks_its_project_is_told_of_zips(runner, tmp_path, is_alone):
    with pytest.raises(InputError, match="No module named") as raised:
        run_script(runner, write_script(tmp_path, "import my_layers"), folder="" if is_alone else str(tmp_path))
    assert ("a zip of the project" in str(raised.value)) == is_alone
