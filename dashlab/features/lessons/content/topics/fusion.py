"""What dynamic shapes do to fusion."""

from dataclasses import replace

from dashlab.features.fusion.analysis.difference import plans_of
from dashlab.features.fusion.analysis.folding import fold
from dashlab.features.fusion.charts.kernels import kernel_graph
from dashlab.features.fusion.records.graphs import CaptureFusion, FusionReport, Mode
from dashlab.features.fusion.records.plans import Plan
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.records.plurals import count_of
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


def _kernels(plans: list[Plan]) -> int:
    return sum(len(plan.kernels) for plan in plans)


def _counts(static: list[Plan], dynamic: list[Plan]) -> str:
    return f"{count_of(_kernels(static), 'kernel')} with static shapes and {_kernels(dynamic)} with dynamic shapes"


def _case(width: int, static: list[Plan], dynamic: list[Plan]) -> Evidence:
    return Evidence(f"Rows of {width} need {_counts(static, dynamic)}.", _kernels(dynamic) > _kernels(static))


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
        cases.append(Evidence(f"The compiler removed {absorbed} before it fused the rest."))
    return Conclusion(
        sentence=f"The model needs {_counts(static, dynamic)}. Each frame is one kernel.",
        cases=cases,
        charts=charts,
        provenance=[f"Predicted for the {reports[0].device} from the compiler's own plan"],
        code=(
            f"def forward(self, x):{forward}\n\nx = torch.randn(1024, {width})\n"
            "torch.compile(model, dynamic=False)(x)\ntorch.compile(model, dynamic=True)(x)"
        ),
        link=PageLink("pages/fusion.py", "Compare the kernels in detail", _run(reduce, width), view="Compare"),
    )


LESSON = Lesson(
    slug="fusion",
    title="Fusion",
    claim="Dynamic shapes break fusion, so the same model needs more kernels.",
    setup=(
        "`torch.compile` fuses several operators into one loop, called a kernel. A small model is compiled twice: for "
        "its exact sizes (static), and for any sizes (dynamic)."
    ),
    why=(
        "The compiler fuses operators whose loops run over the same range. It can tell that two sizes are equal "
        "without knowing their value. With dynamic shapes, it cannot tell that a size is small. It unrolls only a "
        "short reduction of known length. Unrolling changes which loops match, for better or worse. Fewer kernels are "
        "not always faster."
    ),
    conclude=conclude,
    controls=[Control("reduce", "The reduction", ["mean", "softmax"]), Control("width", "Width of a row", WIDTHS, 64)],
    jobs=jobs,
)
