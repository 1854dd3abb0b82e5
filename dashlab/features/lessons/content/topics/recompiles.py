"""Branches and recompiles."""

from dashlab.features.fusion.analysis.sentences import serves
from dashlab.features.fusion.charts.graphs import served_steps
from dashlab.features.fusion.records.graphs import CaptureFusion, FusionReport, Graph, Mode
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.records.plurals import count_of
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record

BRANCHES = {"batch": "len(x) > 32", "data": "x.sum() > 0"}
DYNAMIC = {"auto": None, "static": False, "dynamic": True}
BATCHES = [8, 16, 24, 48, 64, 16]


def jobs(branch: str, mode: Mode) -> list[CaptureFusion]:
    options = {} if branch == "batch" else {"branch_on": branch}
    run = Record("branching", ShapeStream({"batch": ",".join(map(str, BATCHES))}), options)
    return [CaptureFusion(run, mode)]


def _case(batch: int, compiled: list[Graph]) -> Evidence:
    if any(graph.failed_guards for graph in compiled):
        return Evidence(f"At the new batch size {batch}, torch compiles again.", True)
    if compiled:
        return Evidence(f"At batch size {batch}, torch compiles because the data takes a new side of the branch.")
    return Evidence(f"At the new batch size {batch}, torch reuses a graph.", False)


def _sentence(report: FusionReport) -> str:
    text = f"torch compiles {count_of(len(report.graphs), 'graph')} for {count_of(len(report.steps), 'step')}."
    if again := sum(bool(graph.failed_guards) for graph in report.graphs):
        return f"{text} A new shape is the cause of {again} of them."
    return f"{text} A new shape never makes it compile again."


def conclude(results: list[FusionReport], branch: str, mode: Mode) -> Conclusion:
    report = results[0]
    new = [step for step, batch in enumerate(BATCHES) if step and batch not in BATCHES[:step]]
    cases = [_case(BATCHES[step], [graph for graph in report.graphs if graph.step == step]) for step in new]
    if not report.graph_breaks:  # or there would be several for each step
        cases += [Evidence(f"Graph {number} serves {serves(graph)}.") for number, graph in enumerate(report.graphs, 1)]
    cases += [Evidence(f"`{found.code}` cuts the graph in two.") for found in report.graph_breaks]
    return Conclusion(
        sentence=_sentence(report),
        cases=cases,
        charts={"The graph that served each step": served_steps(report)},
        provenance=[f"Predicted for the {report.device} from the compiler's own plan"],
        code=(
            f"def forward(self, x):\n    scores = self.linear(x).tanh()\n    if {BRANCHES[branch]}:\n"
            "        return normalise(scores)\n    return rectify(scores)\n\n"
            f"compiled = torch.compile(model, dynamic={DYNAMIC[mode]})\n"
            f"for batch in {BATCHES}:\n    compiled(torch.randn(batch, 250))"
        ),
        link=PageLink(
            "pages/fusion.py",
            "See each guard that failed",
            jobs(branch, mode)[0].run,
            {"stream:The sidebar's model:Compiler mode": mode},
            "Over the stream",
        ),
    )


LESSON = Lesson(
    slug="recompiles",
    title="Branches and recompiles",
    claim="`torch.compile` compiles again for every new shape.",
    setup=(
        "A layer with an `if` after it runs six times, at five batch sizes. Each compilation gives a graph, which is "
        "the compiled form of the code."
    ),
    why=(
        "Each graph comes with conditions on its inputs, called guards. torch compiles again when no graph's guards "
        "hold. In *static* mode, the guards name exact sizes. In *auto* mode, which is the default, a size becomes "
        "variable once it changes. A branch on a size only adds a guard. A branch on data cuts the graph in two."
    ),
    conclude=conclude,
    controls=[
        Control("branch", "The branch", list(BRANCHES), show=BRANCHES.__getitem__),
        Control("mode", "Mode", list(DYNAMIC)),
    ],
    jobs=jobs,
)
