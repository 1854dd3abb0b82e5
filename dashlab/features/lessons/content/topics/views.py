"""Views, strides, and why `view` fails."""

from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.features.strides.analysis.sentences import format_sizes, format_tuple, merge_reasons
from dashlab.features.strides.charts.storage_map import stride_map
from dashlab.features.strides.records.chains import Chain, ChainReport, Layout, RunChain

CHAINS = {
    "flatten": Chain("x.t().view(-1)", (4, 6)),
    "split rows": Chain("x.t().view(2, 3, 4)", (4, 6)),
    "merge heads": Chain("x.transpose(1, 2).view(4, 3, 4)", (2, 3, 2, 4)),
    "merge heads at batch 1": Chain("x.transpose(1, 2).view(2, 3, 4)", (1, 3, 2, 4)),
}
STAGES = ["x", "transposed", "viewed"]


def jobs(name: str, stage: str) -> list[RunChain]:
    return [RunChain(chain, (0,)) for chain in CHAINS.values()]


def _case(chain: Chain, report: ChainReport) -> Evidence:
    start = f"`{chain.expression}` of a {format_sizes(chain.size)} tensor"
    if report.failure:
        return Evidence(f"{start} raises an error.", True)
    return Evidence(f"{start} works.", False)


def _describe(stage: str, layout: Layout) -> str:
    subject = {"x": "The tensor", "transposed": "The transposed tensor", "viewed": "The view"}[stage]
    return f"{subject} has the shape {format_tuple(layout.shape)} and the strides {format_tuple(layout.stride)}."


def conclude(results: list[ChainReport], name: str, stage: str) -> Conclusion:
    reports = dict(zip(CHAINS, results, strict=True))
    chain, report = CHAINS[name], reports[name]
    number = min(STAGES.index(stage), len(report.links) - 1)
    link = report.links[number]
    sentence = _describe(STAGES[number], link.layout)
    if report.failure and number < STAGES.index(stage):
        sentence = " ".join(["The view fails.", *merge_reasons(link.layout, report.failure.unmergeable)])
    state = {"chain": chain.expression, "chain_size": ", ".join(map(str, chain.size))}
    return Conclusion(
        sentence=sentence,
        cases=[_case(CHAINS[each], reports[each]) for each in CHAINS],
        charts={"The tensor's grid above its storage": stride_map(link, report.links[0].layout.elements)},
        provenance=[f"Strides {report.provenance}"],
        code=f"x = torch.arange({report.links[0].layout.elements}.0).view{chain.size}\ny = {chain.expression}",
        link=PageLink("pages/strides.py", "Try your own views and transposes", state=state),
    )


LESSON = Lesson(
    slug="views",
    title="Views and strides",
    claim="After a transpose, `view` fails until you call `contiguous()`.",
    setup=(
        "A small tensor is transposed and then viewed, in four ways. A stride is the distance in memory between "
        "neighbours along one dimension."
    ),
    why=(
        "A transpose swaps two strides and moves no data. `view` moves no data either, so it must find strides for "
        "the new shape. That is always possible when it splits a dimension. To merge two, the outer stride must equal "
        "the inner stride × the inner size. A dimension of size 1 is exempt, so a test at batch 1 can hide a failure."
    ),
    conclude=conclude,
    controls=[Control("name", "View", list(CHAINS)), Control("stage", "Show", STAGES, "transposed")],
    jobs=jobs,
)
