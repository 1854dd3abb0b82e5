"""`max_split_size_mb`, `empty_cache` and expandable segments."""

from dashlab.features.diagnosis.charts.outcomes import outcome_bars
from dashlab.features.diagnosis.records.advice import Compare, Comparison
from dashlab.features.lessons.charts import with_names_above
from dashlab.features.lessons.content.common import RECORDED, transformer_in
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.features.lessons.content.topics.rising_lengths import ORDERS
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import Order
from dashlab.records.sizes import format_size as size

DEFAULT = "default settings"
CHOICES = {
    DEFAULT: AllocatorChoice(),
    **{conf: AllocatorChoice(alloc_conf=conf) for conf in (f"max_split_size_mb:{mb}" for mb in (21, 32, 128))},
    "empty_cache()": AllocatorChoice(empty_cache_every=1),
    "expandable_segments:True": AllocatorChoice(alloc_conf="expandable_segments:True"),
}
_CODE = """\
# In the shell, before Python starts, one of:
#   export PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128
#   export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
for tokens in batches:
    model(tokens)
    # or here: torch.cuda.empty_cache()"""


def _as_markdown(name: str) -> str:
    if name == DEFAULT:
        return "The default"
    if name.endswith("()"):
        return f"`{name}` after each step"
    return f"`{name}`"


def jobs(order: Order) -> list[Compare]:
    return [Compare(transformer_in(order), list(CHOICES.values()), find_capacity=False)]


def conclude(results: list[Comparison], order: Order) -> Conclusion:
    comparison = results[0]
    outcomes = dict(zip(CHOICES, comparison.outcomes, strict=True))
    peaks = {name: outcome.peak_reserved_bytes for name, outcome in outcomes.items()}
    cases = [
        Evidence(
            f"{_as_markdown(name)} reserves {size(peaks[name])} in {outcome.driver_allocations:,} driver calls.",
            peaks[name] < 0.95 * peaks[DEFAULT] if name.startswith("max_split") else None,
        )
        for name, outcome in outcomes.items()
    ]
    best = min(peaks, key=peaks.__getitem__)
    sentence = f"By default, PyTorch reserves {size(peaks[DEFAULT])} for {size(comparison.floor_bytes)} of tensors."
    if best == DEFAULT:
        sentence += " Nothing here does better."
    else:
        sentence += f" {_as_markdown(best)} does best, with {size(peaks[best])}."
    bars = outcome_bars(list(outcomes.items()), comparison.floor_bytes)
    return Conclusion(
        sentence=sentence,
        cases=cases,
        charts={"Peak reserved memory under each": with_names_above(bars, row_height=40)},
        provenance=RECORDED,
        code=_CODE,
        link=PageLink("pages/what_if.py", "Try any setting on this run", transformer_in(order)),
    )


LESSON = Lesson(
    slug="settings",
    title="Three remedies",
    claim="When changing shapes make PyTorch reserve too much, `max_split_size_mb` reduces it.",
    setup=(
        "A small transformer runs on 30 lengths, with no limit on memory. Three values of that setting are tried, "
        "beside two other remedies."
    ),
    why=(
        "`max_split_size_mb` stops small tensors from splitting large free blocks. It does nothing about free blocks "
        "that are too small for the next input. `empty_cache()` gives those back to the GPU. PyTorch must then ask "
        "the GPU's driver for memory again, which is slow. An expandable segment grows in place, so its free blocks "
        "can merge."
    ),
    conclude=conclude,
    controls=[Control("order", "Order of the lengths", ORDERS)],
    jobs=jobs,
)
