"""Copies that operators make without saying so."""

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
    return Evidence(f"At {words.name_shape(survey)}, attention's matrix products copy {amount}.", not copied)


def conclude(results: list[CopyReport], batch: int, seq: int) -> Conclusion:
    report = results[0]
    assert report.against
    copies = report.at.copies
    others = [
        Evidence(f"`{words.operator_name(copy)}` copies {format_size(copy.bytes)}. {copy.reason}")
        for copy in copies
        if words.operator_name(copy) != "matmul"
    ]
    names = [words.name_shape(report.at), words.difference(report)]
    lines = {place.line: place.code for copy in copies for place in (copy, copy.made_by) if place}
    return Conclusion(
        sentence=words.copies_sentence(report),
        cases=[_case(report.at), _case(report.against), *others],
        charts={"Copies, the largest first": findings_chart(words.pair_up(copies, report.against.copies), names)},
        provenance=[f"Copies {report.provenance}"],
        code="\n".join(f"# transformer.py:{line}\n{code}" for line, code in sorted(lines.items())),
        link=PageLink("pages/strides.py", "See every copy and its cause", _run(batch, seq), view="Copies in the model"),
    )


LESSON = Lesson(
    slug="hidden-copies",
    title="Hidden copies",
    claim="Permuted `q`, `k` and `v` go straight into `@`, and nothing is copied.",
    setup=(
        "One step of the built-in transformer, which never calls `contiguous()`, is watched for copies at two batch "
        "sizes."
    ),
    why=(
        "A matrix product can read a transposed matrix where it lies, but it takes one batch dimension. `@` makes that "
        "by merging batch and heads with `reshape`, which is `view` where the strides allow it and a silent copy where "
        "they do not."
    ),
    conclude=conclude,
    controls=[Control("batch", "Batch", [2, 8, 32], 8), Control("seq", "Length", [64, 256])],
    jobs=jobs,
)
