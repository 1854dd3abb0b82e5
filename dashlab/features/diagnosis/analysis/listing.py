"""Advice as lines of plain text."""

from dashlab.analysis.answers.listing import holder_lines
from dashlab.analysis.holders import NEED_TITLE
from dashlab.features.diagnosis.analysis.comparing import fresh_start_sentence
from dashlab.features.diagnosis.analysis.remedies import FIT_PURPOSE, PLAN_PURPOSE
from dashlab.features.diagnosis.analysis.verdict import gain, price
from dashlab.features.diagnosis.records.advice import Report
from dashlab.records.sizes import format_size


def report_lines(report: Report, has_history: bool) -> list[str]:
    lines = list(filter(None, [report.verdict, report.failure_text]))
    for rank, advice in enumerate(report.advice, 1):
        result = f"{format_size(advice.peak_reserved_bytes)} reserved, {gain(advice)}, {price(advice)}"
        lines += ["", f"{rank}. {advice.change}: {result}"]
        lines += [f"   {text}" for text in (advice.paste, advice.caveat) if text]
    if report.advice and (note := fresh_start_sentence(report.baseline, report.fresh_start)):
        lines += ["", note]
    if report.failure:
        lines += holder_lines(NEED_TITLE if report.need else "Held at the failure", report.need or report.holders)
        lines += ["", "To ask for less (not tested by replay):", *(f"- {remedy}" for remedy in report.remedies)]
        if report.plan_command:
            lines.append(f"- {PLAN_PURPOSE}: {report.plan_command}")
        if report.fit_command:
            lines.append(f"- {FIT_PURPOSE}: {report.fit_command}")
    if has_history:
        lines += ["", report.growth.text]
    lines += [f"  {format_size(line.bytes_per_step):>10} a step  {line.line}" for line in report.growth.lines]
    return lines
