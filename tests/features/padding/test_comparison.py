"""The page and the commands put the same question, and the answer does not hang on a sample or a short batch."""

import json
import math

import numpy as np
import pytest

from dashlab.features.padding.analysis.buckets import parse_boundaries
from dashlab.features.padding.analysis.comparison import compare, feed_model
from dashlab.features.padding.analysis.memory_sentences import memory_sentence
from dashlab.features.padding.analysis.sentences import plan_as_python
from dashlab.features.padding.records.alignment import SweepSizes
from dashlab.features.padding.records.studies import (
    CountFlops,
    FlopCost,
    PolicyMemory,
    TimePolicies,
    Weighing,
    WeighPolicies,
)
from dashlab.formats.logs.lengths import LogFile
from dashlab.records.errors import InputError
from dashlab.records.lengths import LengthLog
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Describe, Record
from tests.support.site import QuickJobsOnly, open_site

SECONDS = [14.2, 1.35, 7.08, 2.4, 13.77, 6.5]
LONG_TAIL = [*np.random.default_rng(0).integers(5, 400, 300).tolist(), 3000]  # whose last bucket holds one request


def write_log(folder, name="log.jsonl", **columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    (folder / name).write_text("\n".join(map(json.dumps, rows)))
    return folder / name


def comparison_of(lengths, run=None, **given):
    log = LengthLog("log", ["tokens"], np.array(lengths)[:, None])
    model = feed_model(run or Record("transformer"), {"batch": 4, "seq": 128}, log)
    return compare(log, model, FlopCost(0, 1, 1), given)


@pytest.fixture
def first_job(cli, monkeypatch):
    """The first slow job that a command asks for, which is not run."""

    def first_job(*arguments):
        asked = []

        def refuse(job, use_cache):
            asked.append(job)
            raise InputError("Not run.")

        monkeypatch.setattr("dashlab.features.padding.cli.commands.finish", refuse)
        errors = cli(*arguments)[2]
        assert asked, errors
        return asked[0]

    return first_job


class Page:
    def __init__(self, runner, monkeypatch, folder):
        self.jobs = QuickJobsOnly(runner, Describe | Record | CountFlops)
        self.site = open_site(self.jobs, monkeypatch, folder, page="padding")
        self._view = "Policies"

    def show(self, view=None):
        self.site.session_state["view"] = self._view = view or self._view
        assert not self.site.run().exception
        return self

    def control(self, label):
        kinds = ("text_input", "number_input", "selectbox", "slider", "toggle")
        return next(found for kind in kinds for found in self.site.main.get(kind) if found.label == label)

    def set(self, label, value):
        self.control(label).set_value(value)
        return self.show()

    def use(self, log):
        return self.set("Or the path of a log", str(log))

    def texts(self, kind):
        return [element.value.replace("\\", "") for element in getattr(self.site.main, kind)]

    def headline(self):
        return next((text.removeprefix("#### ") for text in self.texts("markdown") if text.startswith("####")), None)

    def last(self, kind):
        return [job for job in self.jobs.asked if isinstance(job, kind)][-1]


@pytest.fixture
def page(runner, monkeypatch, tmp_path):
    return Page(runner, monkeypatch, tmp_path)


@pytest.mark.parametrize("columns", [{"tokens": LONG_TAIL, "reply": LONG_TAIL[::-1]}, {"duration": SECONDS}], ids=list)
def test_the_page_and_the_commands_agree_on_a_log(page, cli, first_job, result, tmp_path, columns):
    log = write_log(tmp_path, **columns)
    padding = ["padding", log, "--model", "transformer"]
    page.use(log)
    assert page.headline() == cli(*padding)[1].splitlines()[0]
    assert page.texts("warning") == [" ".join(result(*padding)["warnings"])]
    assert page.show("Best buckets").headline() == cli("buckets", log)[1].splitlines()[1]
    assert f"BUCKETS = {result('buckets', log)['boundaries']}" in page.site.main.code[0].value
    assert page.show("Memory and time").last(WeighPolicies) == first_job(*padding, "--memory", "--predict")


def test_the_page_and_the_commands_agree_when_settings_change(page, first_job, tmp_path):
    log = write_log(tmp_path, tokens=LONG_TAIL)
    page.show("Memory and time")
    padding = ["padding", "--model", "transformer", "--memory", "--predict"]
    assert page.last(WeighPolicies) == first_job(*padding, "--shape", "seq=32..640", "--order", "rising")
    page.site.sidebar.select_slider[0].set_value(1)
    assert page.show().use(log).last(WeighPolicies) == first_job(*padding, log, "--shape", "batch=1")
    for label, flag, value in (
        ("Your own buckets", "--boundaries", "512, 1,024, 2,048"),
        ("Multiples to compare", "--multiples", "1,2,3,4,5,6,7,8,9"),
        ("Batch size", "--batch", 3),
        ("Buckets (K)", "--count", 5),
        ("Cut requests at", "--truncate", 2000),
        ("Best buckets on multiples of", "--multiple-of", 16),
        ("Budget per batch", "--budget", 5000),
        ("Order", "--order", "falling"),
    ):
        page.control(label).set_value(value)
        padding += [flag, value]
    job = page.show().last(WeighPolicies)
    assert job == first_job(*padding, log)
    assert {shape["seq"] for shape in job.streams["Your buckets"].shapes()} == {512, 2048}


def test_the_page_asks_for_a_doubtful_column(page, cli, tmp_path):
    log = write_log(tmp_path, label=[1, 2, 1], extent=[30, 500, 70])
    page.use(log)
    assert (page.control("Column").value, page.headline()) == (None, None)
    assert page.texts("info")[-1] in cli("buckets", log)[2]
    assert "maximum wastes 60.0%" in page.set("Column", ("extent",)).headline()


def test_no_text_in_a_control_breaks_the_page(page, tmp_path):
    typos = ["", "32-640", "1e3", "0", "-5", "²", "1.5.2", ",", "[", "9" * 5000, "nan", "**a**", "1,024,2,048", "\0"]
    for log, unit in ((write_log(tmp_path, n=[5, 70]), ""), (write_log(tmp_path, "s", sec=SECONDS), ", in seconds")):
        page.use(log)
        for typo in typos:
            page.control(f"Multiples to compare{unit}").set_value(typo)
            assert page.set(f"Your own buckets{unit}", typo).headline()


def test_lists_of_sizes():
    assert parse_boundaries("512, 1,024, 2,048") == parse_boundaries("[2048 512 1024]") == (512, 1024, 2048)
    assert parse_boundaries("2.5,10,.5", of_time=True) == parse_boundaries("0.5; 2.50; 10.", True) == (0.5, 2.5, 10)
    for text, of_time in (("1.024, 2.048", False), ("0, 8", False), ("2,5; 7,5", True), ("0.0001", True)):
        with pytest.raises(InputError):
            parse_boundaries(text, of_time)


def test_durations_have_their_figures_in_seconds(result, cli, tmp_path):
    log = write_log(tmp_path, duration=SECONDS)
    found = result("buckets", log, "--count", 2)
    assert (found["boundaries"], found["unit"]) == ([7.08, 14.2], "seconds")
    assert found["padding_fraction"] == pytest.approx(1 - sum(SECONDS) / (4 * 7.08 + 2 * 14.2))
    assert result("buckets", log, "--count", 2, "--multiple-of", 0.5, "--truncate", 14)["boundaries"] == [7.5, 14]
    assert result("buckets", log, "--count", 1, "--truncate", 7.5)["boundaries"] == [7.5]
    policies = result("padding", log, "--batch", 1, "--boundaries", "2.5, 15", "--budget", 14.5)["policies"]
    padded = {policy["name"]: policy["padded_elements"] for policy in policies}
    assert padded["No padding"] == pytest.approx(sum(SECONDS))
    assert padded["Multiple of 1 second"] == sum(map(math.ceil, SECONDS))
    assert padded["8 powers of two"] == 16 + 2 + 8 + 4 + 16 + 8
    assert padded["Your buckets"] == 2 * 2.5 + 4 * 15
    assert padded["Budget of 14.5 seconds"] == pytest.approx(2 * 2.4 + 2 * 7.08 + 13.77 + 14.2)
    assert "0.5 cannot be a size" in cli("buckets", write_log(tmp_path, "n", n=[5, 70]), "--multiple-of", 0.5)[2]


def test_durations_are_frames_to_a_model(tmp_path):
    log = LogFile(write_log(tmp_path, duration=SECONDS)).read()
    model = feed_model(Record("lstm"), {"batch": 2, "frames": 200}, log)
    comparison, names = compare(log, model, FlopCost(0, 0, 1), {"count": 2}, per_second=50), {}
    maximum = next(policy for policy in comparison.policies if policy.kind == "maximum")
    assert comparison.traffic.waste(maximum).wasted_flops == round(sum(710**2 - (50 * s) ** 2 for s in SECONDS))
    (shape,) = comparison.sample_job().streams["The maximum"].shapes()
    assert (shape, shape.lengths) == ({"frames": 710, "batch": 2}, [710, 68])
    exec(plan_as_python(comparison.traffic, comparison.planned), names)
    assert names["padded_length"](6.5) == 7.08


def test_every_bucket_runs_at_a_full_batch_whatever_the_sample():
    comparison = comparison_of(LONG_TAIL, boundaries=(100, 4000))
    few, many = comparison.sample_job(3), comparison.sample_job(40)
    backwards = comparison_of(LONG_TAIL[::-1], boundaries=(100, 4000)).sample_job(3)
    for policy in comparison.policies:
        shapes = few.streams[policy.name].shapes()
        assert (policy.name in few.sampled) != policy.has_fixed_shapes
        if policy.kind != "budget":
            assert {(shape["batch"], len(getattr(shape, "lengths", [1]))) for shape in shapes} == {(policy.batch,) * 2}
        if policy.has_fixed_shapes:
            buckets = [size for (size,) in comparison.traffic.buckets(policy)]
            used = sorted({min(bucket for bucket in buckets if bucket >= length) for length in LONG_TAIL})
            assert [shape["seq"] for shape in shapes] == used
            assert few.streams[policy.name] == many.streams[policy.name]
            assert backwards.streams[policy.name].dimensions == few.streams[policy.name].dimensions


def test_in_training_the_worst_batch_runs_with_the_optimizer_state():
    job = comparison_of(LONG_TAIL[::-1], Record("transformer", train=True)).sample_job()
    assert all(max(shape["seq"] for shape in stream.shapes()[1:]) >= 3000 for stream in job.streams.values())


def test_the_memory_of_a_bucket_with_one_request_is_that_of_a_full_batch(result, wide, tmp_path):
    flags = ["--model", wide, "--memory", "--predict", "--steps", 3, "--count", 2, "--multiples", ""]
    found = result("padding", write_log(tmp_path, tokens=LONG_TAIL), *flags)
    powers, longest = (next(p for p in found["policies"] if p["kind"] == kind) for kind in ("powers", "longest"))
    alone = result("run", wide, "--predict", "--shape", "seq=2048,4096")
    assert powers["memory"]["peak_reserved_bytes"] == alone["peak_reserved_bytes"]
    assert (powers["worst_full_batch"]["rows"], powers["worst_full_batch"]["size"]) == (4, [4096])
    assert (powers["memory_is_sampled"], longest["memory_is_sampled"]) == (False, True)


@pytest.fixture
def wide(tmp_path):
    (model := tmp_path / "wide.py").write_text(
        "import torch\n"
        "class Wide(torch.nn.Linear):\n"
        "    def forward(self, x): return super().forward(x).relu()\n"
        "def build(): return Wide(512, 2048)\n"
        "def inputs(batch=4, seq=8): return torch.ones(batch, seq, 512)\n"
    )
    return model


def test_every_batch_of_every_policy_runs_in_its_real_order(result, wide, tmp_path):
    """With no --predict too, since a real run of them all would be slow."""
    lengths = LONG_TAIL[::-1][:160]
    found = result("padding", write_log(tmp_path, tokens=lengths), "--model", wide, "--memory", "--multiples", "")
    assert found["provenance"]["requests"] == "predicted"
    assert any(warning.startswith("Memory is predicted for a GPU") for warning in found["warnings"])
    assert all(p["memory"]["steps"] == p["batches"] and not p["memory_is_sampled"] for p in found["policies"])
    longest = ",".join(str(max(lengths[start : start + 4])) for start in range(0, 160, 4))
    traced = result("run", wide, "--predict", "--trace-every-step", "--shape", f"seq={longest}")
    memory = next(p["memory"] for p in found["policies"] if p["kind"] == "longest")
    assert memory == {key: traced[key] for key in memory}


def test_a_model_with_no_formulas_keeps_a_sample_and_says_so(result, wide, tmp_path):
    keeps_its_inputs = "def forward(self, x): return self.__dict__.setdefault('seen', []).append(x) or"
    wide.write_text(wide.read_text().replace("def forward(self, x): return", keeps_its_inputs))
    flags = ["--model", wide, "--memory", "--predict", "--count", 2, "--multiples", ""]
    found = result("padding", write_log(tmp_path, tokens=LONG_TAIL[:40]), *flags)
    assert [p["kind"] for p in found["policies"] if p["memory_is_sampled"]] == ["none"]
    assert any(warning.startswith("Not every batch could be run. ") for warning in found["warnings"])


def test_a_long_stream_of_batches_holds_their_true_lengths():
    comparison = comparison_of(LONG_TAIL, Record("transformer", train=True))
    job = comparison.every_batch_job()
    for policy in comparison.policies[1:]:
        batches, shapes = comparison.traffic.batches(policy).filled(), job.streams[policy.name].shapes()
        assert [shape.lengths for shape in shapes[: len(batches)]] == [
            batches.members(index)[:, 0].tolist() for index in range(len(batches))
        ]
        assert not job.run.hides_optimizer_state(shapes)


def test_the_headline_names_the_users_buckets_and_ranks_no_sample():
    def headline(picked="", fails="", **given):
        comparison = comparison_of(LONG_TAIL, **given)
        gib = {"own": 50, "best": 40, "powers": 60, "maximum": 30}
        memory = {
            p.name: PolicyMemory(1, gib.get(p.kind, 20) << 30, 0, int(p.kind == fails), 9) for p in comparison.policies
        }
        sampled = [policy.name for policy in comparison.policies if not policy.has_fixed_shapes]
        return memory_sentence(comparison, Weighing(memory, {}, "predicted", [], sampled), picked).split("“")[1:]

    own, best, least = headline(boundaries=(100, 4000))
    assert own.startswith("Your buckets” (100, 4000) reserves 50 GiB")
    assert best.startswith("Best 8 buckets” reserves 40 GiB")
    assert least == "The maximum” reserves the least, 30 GiB."
    assert [part.partition("”")[0] for part in headline(count=3)[:2]] == ["Best 3 buckets", "3 powers of two"]
    assert headline("Sorted within 256")[0].startswith("Sorted within 256” reserves 20 GiB on a sample")
    assert headline(fails="own", boundaries=(9,))[0].startswith("Your buckets” (9, 3000) runs out of memory")


def test_two_logged_dimensions_are_not_the_sides_of_an_image(result, tmp_path):
    log = write_log(tmp_path, generated_tokens=[3, 2, 4], prompt_tokens=[30, 50, 9])
    shapes = ["--shape", f"batch=@{log}:generated_tokens", "--shape", f"seq=@{log}:prompt_tokens"]
    assert result("padding", "--model", "transformer", *shapes)["columns"] == ["prompt_tokens"]


def test_a_logged_dimension_is_the_one_that_is_padded():
    stream = ShapeStream({"prompt": "8..99", "new_tokens": "@log:n"}, logged={"new_tokens": [3, 9]})
    assert feed_model(Record("decoder", stream), {"prompt": 8, "new_tokens": 8}, None).feed.lengths == ["new_tokens"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_times_are_measured_on_the_device_with_or_without_predict(first_job, tmp_path, device):
    flags = ["--predict", "--device", device]
    alone, with_model = first_job("alignment", *flags), first_job("alignment", *flags, "--model", "transformer")
    assert isinstance(alone, SweepSizes)
    assert (alone, alone.device) == (with_model, device)
    timing = first_job("padding", write_log(tmp_path, n=[5, 70]), "--model", "transformer", "--time", *flags)
    assert isinstance(timing, TimePolicies)
    assert (timing.run.device, timing.run.predict) == (device, False)


@pytest.mark.parametrize("command", ["buckets", "padding"])
@pytest.mark.parametrize(
    ("content", "flags", "doubt"),
    [
        ("doc,tokens\na,512\nb,1,024\nc,77\nd,9\n", [], "leaves out 1 row that could not be read"),
        ("tokens\n512\n512\n512\n", [], "may have been padded already"),
        ("in_tokens,out_tokens\n5,9\n70,3\n", ["--column", "1,2"], "as the sides of images"),
    ],
)
def test_what_could_change_the_answer_is_in_its_headline(cli, tmp_path, command, content, flags, doubt):
    (log := tmp_path / "log.csv").write_text(content)
    assert doubt in cli(command, str(log), *flags)[1].split("\n\n")[0]
