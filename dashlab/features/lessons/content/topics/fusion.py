"""What dynamic shapes do to fusion."""

from dataclasses import replace

from dashlab.features.fusion.analysis.difference import plans_of
from dashlab.features.fusion.analysis.folding import fold
from dashlab.features.fusion.analysis.sentences import kernel_counts, plan_sentence
from dashlab.features.fusion.charts.kernels import kernel_graph
from dashlab.features.fusion.records.graphs import CaptureFusion, FusionReport, Mode
from dashlab.features.fusion.records.plans import Plan
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record

WIDTHS = [4, 64]
MODES: list[Mode] = ["static", "dynamic"]


def _run(reduce: str, *widths: int) -> Record:
    stream = ShapeStream({"batch": "1024", "width": ",".join(map(str, widths))})
    return Record("reductions", stream, {"reduce": reduce})


def jobs(reduce: str, width: int) -> list[CaptureFusion]:
    return [CaptureFusion(_run(reduce, *WIDTHS), mode) for mode in MODES]


def _serving(report: FusionReport, width: int) -> FusionReport:
    """With only the graphs that ran at that width."""
    return replace(report, graphs=[report.graphs[graph] for graph in report.steps[WIDTHS.index(width)].graphs])


def _case(width: int, static: list[Plan], dynamic: list[Plan]) -> Evidence:
    return Evidence(
        f"Rows of {width}: {kernel_counts(static)} when static, and {kernel_counts(dynamic)} when dynamic.",
        sum(len(plan.kernels) for plan in dynamic) > sum(len(plan.kernels) for plan in static),
    )


def conclude(reports: list[FusionReport], reduce: str, width: int) -> Conclusion:
    plans = {each: [plans_of(_serving(report, each)) for report in reports] for each in WIDTHS}
    static, dynamic = plans[width]
    charts = {
        f"The {mode} plan": kernel_graph(own, fold(own, set()), [mode.capitalize()] * len(own), with_modules=False)
        for mode, own in zip(MODES, plans[width], strict=True)
    }
    lines = {operator.line: operator.code for plan in static for operator in plan.operators if operator.code}
    forward = "".join(f"\n    {code}" for _, code in sorted(lines.items()))
    absorbed = ", ".join(dict.fromkeys(f"`{operator.name}`" for plan in static for operator in plan.absorbed))
    cases = [_case(each, *plans[each]) for each in WIDTHS]
    if absorbed:
        cases.append(Evidence(f"The compiler rewrote {absorbed} away before fusing."))
    return Conclusion(
        sentence=f"Static, {plan_sentence(_serving(reports[0], width))} Dynamic, it is {kernel_counts(dynamic)}.",
        cases=cases,
        charts=charts,
        provenance=[f"Previewed for {reports[0].device}: no kernel was built"],
        code=(
            f"def forward(self, x):{forward}\n\nx = torch.randn(1024, {width})\n"
            "torch.compile(model, dynamic=False)(x)\ntorch.compile(model, dynamic=True)(x)"
        ),
        link=PageLink("pages/fusion.py", "Compare the two plans", _run(reduce, width), view="Compare"),
    )


LESSON = Lesson(
    slug="fusion",
    title="Fusion",
    claim="Dynamic shapes break fusion: the same model needs more kernels.",
    setup=(
        "`torch.compile` plans a small model for its exact sizes, and with its sizes as symbols. Each box is a kernel."
    ),
    why=(
        "Inductor fuses operators whose loops run over the same range, and it can tell that two symbols are equal "
        "without knowing their value. What a symbol hides is that a size is small. Only a short reduction of known "
        "length is unrolled, and that changes which loops match, for better or worse. The count of kernels is not "
        "their speed."
    ),
    conclude=conclude,
    controls=[Control("reduce", "The reduction", ["mean", "softmax"]), Control("width", "Width of a row", WIDTHS, 64)],
    jobs=jobs,
)
