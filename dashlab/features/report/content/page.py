"""The report of a run."""

from importlib.metadata import version

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.caveats.assumptions import grouped_assumptions
from dashlab.analysis.findings import headline, kept_sentence, provenance_line
from dashlab.documents.page import render_page
from dashlab.features.diagnosis.analysis.comparing import fresh_start_sentence
from dashlab.features.diagnosis.analysis.remedies import FIT_PURPOSE
from dashlab.features.diagnosis.analysis.verdict import gain, price
from dashlab.features.report.content.replays import Replays
from dashlab.features.report.content.sections import failed_request, sections
from dashlab.records.shapes import varying_dimensions
from dashlab.tables.figures import headline_figures, match_text, source_caveats
from dashlab.tables.terms import TERMS


def report_html(analysed: AnalysedRun, replays: Replays) -> bytes:
    advice = replays.advice
    return render_page(
        "report.html",
        "dashlab.features.report.content",
        title=analysed.run.source.name,
        run=analysed.run,
        headline=headline(analysed),
        figures=headline_figures(analysed),
        warnings=list(filter(None, [*analysed.summary.warnings, *replays.warnings, kept_sentence(analysed.run)])),
        assumptions=grouped_assumptions(analysed.run.assumptions),
        failed=failed_request(analysed),
        report=advice,
        fresh_start=advice and fresh_start_sentence(advice.baseline, advice.fresh_start),
        fit_purpose=FIT_PURPOSE,
        sections=sections(analysed, replays),
        facts=_facts(analysed),
        caveats=source_caveats(analysed.run.source),
        terms={term: meaning.replace("`", "") for term, meaning in TERMS.items()},
        gain=gain,
        price=price,
    )


def _facts(analysed: AnalysedRun) -> dict[str, str]:
    """What a maintainer would ask for next."""
    run, source, shapes = analysed.run, analysed.run.source, analysed.trace.shapes
    if run.whole:
        shapes = list(map(run.whole.shapes.shape, range(len(run.whole.shapes))))
    others = ", ".join(f"cuda:{device}" for device in source.devices if device != source.device_index)
    varying = {name: [shape[name] for shape in shapes if name in shape] for name in varying_dimensions(shapes)}
    dimensions = dict(*shapes[:1]) | {name: f"{min(sizes)}..{max(sizes)}" for name, sizes in varying.items()}
    facts = {"Source": source.title, "Device": source.device, "Figures": provenance_line(run)}
    if others:
        facts["Device"] += f". The snapshot also has {others}, which this report leaves out."
    if run.placement_match is not None:
        facts["Figures"] += (
            f" Under the recorded settings, replay puts {match_text(run.placement_match)} of allocations at their"
            " recorded address."
        )
    if shapes:
        facts["Steps"] = f"{analysed.summary.steps:,}"
    facts["Shapes"] = ", ".join(f"{name}={size}" for name, size in dimensions.items())
    if analysed.has_history:
        facts["Events"] = f"{analysed.trace.event_number(analysed.trace.events):,}"
        facts["Failed requests"] = f"{analysed.summary.ooms:,}"
    if source.torch_version:
        facts["Recorded with"] = f"torch {source.torch_version}"
    facts["Report written by"] = f"dashlab {version('dashlab')}"
    return {label: text for label, text in facts.items() if text}
