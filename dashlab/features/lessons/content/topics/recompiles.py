"""Branches and recompiles."""

from dashlab.features.fusion.analysis.sentences import serves, stream_sentence
from dashlab.features.fusion.charts.graphs import served_steps
from dashlab.features.fusion.records.graphs import CaptureFusion, FusionReport, Graph, Mode
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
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
        return Evidence(f"Batch {batch} is new, and compiles again.", True)
    if compiled:
        return Evidence(f"Batch {batch} compiles only because its data is the first to take this side of the branch.")
    return Evidence(f"Batch {batch} is new, and reuses a graph.", False)


def conclude(results: list[FusionReport], branch: str, mode: Mode) -> Conclusion:
    report = results[0]
    new = [step for step, batch in enumerate(BATCHES) if step and batch not in BATCHES[:step]]
    cases = [_case(BATCHES[step], [graph for graph in report.graphs if graph.step == step]) for step in new]
    if not report.graph_breaks:  # or there would be several for each step
        cases += [Evidence(f"Graph {number} serves {serves(graph)}.") for number, graph in enumerate(report.graphs, 1)]
    cases += [
        Evidence(f"`{found.code}` breaks the graph, and nothing fuses across it.") for found in report.graph_breaks
    ]
    return Conclusion(
        sentence=stream_sentence(report),
        cases=cases,
        charts={"The graph that served each step": served_steps(report)},
        provenance=[f"Previewed for {report.device}: no kernel was built"],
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
    setup="A layer with an `if` after it runs at six batch sizes. *auto* is torch's default mode.",
    why=(
        "A graph comes with guards, and is compiled again when they fail. *static* guards the exact sizes, and after "
        "eight graphs leaves new ones to run eagerly. *auto* turns a size into a symbol once it changes. A branch on a "
        "size is just one more guard, so each side is fused whole. A branch on data cannot be guarded, and cuts the "
        "graph in two. The compiler adds guards of its own where it would write other code, as it does for a long sum."
    ),
    conclude=conclude,
    controls=[
        Control("branch", "The branch", list(BRANCHES), show=BRANCHES.__getitem__),
        Control("mode", "Mode", list(DYNAMIC)),
    ],
    jobs=jobs,
)
