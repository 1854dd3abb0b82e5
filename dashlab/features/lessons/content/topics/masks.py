"""`where` against `masked_fill`."""

from dashlab.features.lessons.charts import size_bars, with_names_above
from dashlab.features.lessons.content.common import TRANSFORMER, about_equal
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.features.lessons.records import WeighSnippets, Weights
from dashlab.records.sizes import format_size as size

PLAIN, FILLED = "torch.where(mask, 0.0, a)", "a.masked_fill(mask, 0.0)"
CHOICE, COMPUTED, IN_PLACE = "torch.where(mask, a, b)", "torch.where(mask, a * 2, b + 1)", "a.masked_fill_(mask, 0.0)"
LINES = [PLAIN, CHOICE, COMPUTED, FILLED, IN_PLACE]


def jobs(side: int) -> list[WeighSnippets]:
    setup = f"a, b = torch.randn(2, {side}, {side})\nmask = a > 0"
    return [WeighSnippets(setup, {line: line for line in LINES})]


def conclude(results: list[Weights], side: int) -> Conclusion:
    peaks = {line: weight.peak_requested_bytes for line, weight in results[0].items()}
    more = {
        line: peaks[line] > peaks[FILLED] and not about_equal(peaks[line], peaks[FILLED]) for line in (PLAIN, CHOICE)
    }
    amounts = {line: size(peak) if peak else "no more memory" for line, peak in peaks.items()}
    return Conclusion(
        sentence=f"For the same result, `where` takes {size(peaks[PLAIN])} and `masked_fill` {size(peaks[FILLED])}.",
        cases=[Evidence(f"`{line}` takes {amounts[line]}.", more.get(line)) for line in LINES],
        charts={
            "The memory that each line takes": with_names_above(size_bars(peaks, "peak requested, beyond the inputs"))
        },
        provenance=["Requests measured on the CPU"],
        code="\n".join([jobs(side)[0].setup, "", *LINES]),
        link=PageLink("pages/blocks.py", "See what fills a real model's peak", TRANSFORMER, view="What fills the peak"),
    )


LESSON = Lesson(
    slug="masks",
    title="where and masked_fill",
    claim="Given the same tensors, `torch.where` takes more memory than `masked_fill`.",
    setup="Five lines of code each run once on square float32 tensors. Every allocation that they make is counted.",
    why=(
        "Both functions allocate one tensor for their result. Python computes the arguments before any call. So `a * "
        "2` and `b + 1` are whole tensors, whichever function receives them. `masked_fill_` overwrites its input, so "
        "it needs no new tensor."
    ),
    conclude=conclude,
    controls=[Control("side", "Side of the tensors", [512, 1024, 2048], 1024)],
    jobs=jobs,
)
