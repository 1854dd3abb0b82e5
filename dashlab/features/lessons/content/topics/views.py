"""Views, strides, and why `view` fails."""

from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.features.strides.analysis.sentences import describe_layout, format_sizes, link_sentence, merge_reasons
from dashlab.features.strides.charts.storage_map import stride_map
from dashlab.features.strides.records.chains import Chain, ChainReport, RunChain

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
        reasons = merge_reasons(report.links[-1].layout, report.failure.unmergeable)
        return Evidence(" ".join([f"{start} raises an error.", *reasons]), True)
    return Evidence(f"{start} works, and gives {describe_layout(report.links[-1].layout)}.", False)


def conclude(results: list[ChainReport], name: str, stage: str) -> Conclusion:
    reports = dict(zip(CHAINS, results, strict=True))
    chain, report = CHAINS[name], reports[name]
    number = min(STAGES.index(stage), len(report.links) - 1)
    link = report.links[number]
    sentence = link_sentence(report, number)
    if number < STAGES.index(stage):
        sentence = f"The view fails, so this is its input. {sentence}"
    state = {"chain": chain.expression, "chain_size": ", ".join(map(str, chain.size))}
    return Conclusion(
        sentence=sentence,
        cases=[_case(CHAINS[each], reports[each]) for each in CHAINS],
        charts={"The tensor's grid above its storage": stride_map(link, report.links[0].layout.elements)},
        provenance=[f"Strides {report.provenance}"],
        code=f"x = torch.arange({report.links[0].layout.elements}.0).view{chain.size}\ny = {chain.expression}",
        link=PageLink("pages/strides.py", "Open this chain in the playground", state=state),
    )


LESSON = Lesson(
    slug="views",
    title="Views and strides",
    claim="After a transpose, `view` fails until you call `contiguous()`.",
    setup="torch transposes a small tensor and then views it, in four ways.",
    why=(
        "An element lies at offset + Σ index × stride. A transpose swaps two strides and moves nothing. `view` may "
        "only choose new strides too: splitting a dimension always can, and merging two needs the outer stride to be "
        "the inner stride × its size. A dimension of size 1 has no say, so a test at batch 1 can hide a failure."
    ),
    conclude=conclude,
    controls=[Control("name", "View", list(CHAINS)), Control("stage", "Show", STAGES, "transposed")],
    jobs=jobs,
)
