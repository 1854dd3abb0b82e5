"""What dynamic shapes do to fusion."""

from dashlab.analysis.fusion import examples
from dashlab.analysis.fusion.difference import plans_of
from dashlab.analysis.fusion.folding import fold
from dashlab.analysis.fusion.sentences import kernel_counts, plan_sentence
from dashlab.charts.kernels import kernel_graph
from dashlab.jobs.runner import Job
from dashlab.lessons.common import forward_code
from dashlab.lessons.lesson import Case, Control, Lesson, Link, Result
from dashlab.records.fusion import CaptureFusion, FusionReport, Mode

MODELS = {
    "matmul + bias + relu": examples.PLANS["matmul + bias + relu"],
    "a mean over narrow rows": examples.COMPARISONS["a mean over narrow rows"],
}
MODES: list[Mode] = ["static", "dynamic"]


def jobs(model: str) -> list[CaptureFusion]:
    return [spec.in_mode(mode) for spec in MODELS.values() for mode in MODES]


def _case(model: str, static: FusionReport, dynamic: FusionReport) -> Case:
    fixed, free = plans_of(static), plans_of(dynamic)
    return Case(
        f"{model.capitalize()}: {kernel_counts(fixed)} when static, and {kernel_counts(free)} when dynamic.",
        sum(len(plan.kernels) for plan in free) > sum(len(plan.kernels) for plan in fixed),
    )


def conclude(done: list[Job], model: str) -> Result:
    reports = {name: [job.read(FusionReport) for job in done[2 * i : 2 * i + 2]] for i, name in enumerate(MODELS)}
    static, dynamic = reports[model]
    charts = {
        f"The {report.mode} plan": kernel_graph(
            plans_of(report), fold(plans_of(report), set()), [report.mode.capitalize()], with_modules=False
        )
        for report in reports[model]
    }
    return Result(
        f"Static: {plan_sentence(static)} Dynamic: {plan_sentence(dynamic)}",
        [_case(name, *pair) for name, pair in reports.items()],
        charts,
        [f"Previewed for {static.device}: no kernel was built"],
        forward_code(static) + "\n\ntorch.compile(model, dynamic=False)\ntorch.compile(model, dynamic=True)",
        Link("pages/fusion.py", "Compare the two plans and their code", MODELS[model].run, view="Compare"),
    )


LESSON = Lesson(
    "fusion",
    "Fusion",
    "Dynamic shapes break fusion: the same model needs more kernels.",
    "`torch.compile` plans each model twice: for its exact sizes, and with its sizes as symbols. Each box is a kernel.",
    "Inductor fuses operators whose loops run over the same range, and it can tell that two symbols are equal without "
    "knowing their value. What a symbol hides is that a size is small: a short reduction can be unrolled into its "
    "neighbours only when its length is known.",
    conclude,
    [Control("model", "Model", list(MODELS))],
    jobs,
)
