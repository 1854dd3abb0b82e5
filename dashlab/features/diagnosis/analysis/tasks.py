"""The functions that workers call for this feature's tasks."""

from dashlab.features.diagnosis.analysis.advice import advise
from dashlab.features.diagnosis.analysis.side_by_side import compare
from dashlab.features.diagnosis.records.advice import Advise, Compare, Comparison, Report
from dashlab.records.run import Run
from dashlab.records.tasks import ReportProgress


def compare_choices(spec: Compare, run: Run, progress: ReportProgress) -> Comparison:
    return compare(run, spec.choices, spec.find_capacity, progress)


def find_advice(spec: Advise, run: Run, progress: ReportProgress) -> Report:
    return advise(run, spec.choice, progress)
