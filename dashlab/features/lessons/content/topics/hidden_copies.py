"""Copies that operators make without saying so."""

from dashlab.features.lessons.charts import with_names_above
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.features.strides.analysis import copy_sentences as words
from dashlab.features.strides.charts.layout_costs import findings_chart
from dashlab.features.strides.records.copies import CopyReport, FindCopies, Survey
from dashlab.records.shapes import ShapeStream
from dashlab.records.sizes import format_size
from dashlab.records.specs import Record


def _run(batch: int, seq: int) -> Record:
    return Record("transformer", ShapeStream({"batch": str(batch), "seq": str(seq)}, 1, "rising"))


def jobs(batch: int, seq: int) -> list[FindCopies]:
    return [FindCopies(_run(batch, seq), against={})]


def _case(survey: Survey) -> Evidence:
    copied = sum(copy.bytes for copy in survey.copies if words.operator_name(copy) == "matmul")
    amount = format_size(copied) if copied else "nothing"
    return Evidence(f"At batch {survey.shape['batch']}, attention's matrix products copy {amount}.", not copied)


def _total(survey: Survey) -> str:
    amount = format_size(survey.copied_bytes) if survey.copies else "nothing"
    return f"At batch {survey.shape['batch']}, a step copies {amount} just to rearrange tensors."


def conclude(results: list[CopyReport], batch: int, seq: int) -> Conclusion:
    report = results[0]
    assert report.against
    copies = report.at.copies
    others = [
        Evidence(
            f"At batch {batch}, `{words.operator_name(copy)}` on line {copy.line} copies {format_size(copy.bytes)}."
        )
        for copy in copies
        if words.operator_name(copy) != "matmul"
    ]
    names = [f"batch {survey.shape['batch']}" for survey in (report.at, report.against)]
    lines = {place.line: place.code for copy in copies for place in (copy, copy.made_by) if place}
    bars = findings_chart(words.pair_up(copies, report.against.copies), names)
    return Conclusion(
        sentence=f"{_total(report.at)} {_total(report.against)}",
        cases=[_case(report.at), _case(report.against), *others],
        charts={"Copies, the largest first": with_names_above(bars, row_height=56)},
        provenance=[f"Copies {report.provenance}"],
        code="\n".join(f"# transformer.py:{line}\n{code}" for line, code in sorted(lines.items())),
        link=PageLink("pages/strides.py", "See every copy and its cause", _run(batch, seq), view="Copies in the model"),
    )


LESSON = Lesson(
    slug="hidden-copies",
    title="Hidden copies",
    claim="In attention, permuted `q`, `k` and `v` go straight into `@`, and nothing is copied.",
    setup=(
        "A small transformer takes one step at each of two batch sizes. It never calls `contiguous()`. Every copy "
        "that it makes is counted."
    ),
    why=(
        "A matrix product can read a transposed matrix without a copy. But it takes only one batch dimension, so `@` "
        "merges the batch and the heads with `reshape`. If the strides allow that merge, `reshape` returns a view. "
        "Otherwise it copies the tensor without telling you."
    ),
    conclude=conclude,
    controls=[Control("batch", "Batch", [2, 8, 32], 8), Control("seq", "Length", [64, 256])],
    jobs=jobs,
)
