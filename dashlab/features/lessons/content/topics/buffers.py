"""A preallocated buffer against a growing one, and `empty` against `zeros`."""

from typing import Any

from dashlab.features.lessons.charts import size_bars, timing_bars
from dashlab.features.lessons.content.common import RECORDED
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.features.lessons.records import Snippets, TimeSnippets, Timings, WeighSnippets, Weights
from dashlab.records.shapes import ShapeStream
from dashlab.records.sizes import format_size as size
from dashlab.records.specs import Record
from dashlab.workloads import SUGGESTED_SHAPES

ROOM = 32
USED = [2, 8, 32]
_FILL = "buffer = torch.{}(room, width)\nfor i in range(used):\n    buffer[i] = row[0]"
VARIANTS = {
    "cat": "buffer = torch.empty(0, width)\nfor i in range(used):\n    buffer = torch.cat([buffer, row])",
    "empty": _FILL.format("empty"),
    "zeros": _FILL.format("zeros"),
}
_DECODER = Record("decoder", ShapeStream(SUGGESTED_SHAPES["decoder"], 1, "rising"))


def _setup(used: int) -> str:
    return f"room, used, width = {ROOM}, {used}, 2**18\nrow = torch.ones(1, width)  # 1 MiB"


def jobs(used: int) -> list[Snippets[object]]:
    return [TimeSnippets(_setup(used), VARIANTS), *(WeighSnippets(_setup(each), VARIANTS) for each in USED)]


def _case(used: int, weights: Weights) -> Evidence:
    grown, once = weights["cat"], weights["empty"]
    return Evidence(
        f"With {used} of {ROOM} rows used, allocating once reserves {size(once.peak_reserved_bytes)}. "
        f"Growing reserves {size(grown.peak_reserved_bytes)}.",
        once.peak_reserved_bytes < grown.peak_reserved_bytes,
    )


def conclude(results: list[Any], used: int) -> Conclusion:
    times: Timings = results[0]
    weights: dict[int, Weights] = dict(zip(USED, results[1:], strict=True))
    reserved = {name: weight.peak_reserved_bytes for name, weight in weights[used].items()}
    quicker = "is quicker than" if times["empty"].clearly_below(times["zeros"]) else "is not clearly quicker than"
    filling = Evidence(f"With {used} rows used, `empty` {quicker} `zeros`.")
    return Conclusion(
        sentence=(
            f"Growing to {used} rows reserves {size(reserved['cat'])}. "
            f"Allocating once reserves {size(reserved['empty'])}."
        ),
        cases=[*(_case(each, weights[each]) for each in USED), filling],
        charts={
            "Peak reserved memory": size_bars(reserved, "peak reserved"),
            "The time to fill it": timing_bars(times),
        },
        provenance=[*RECORDED, f"Times measured on {times['cat'].device}"],
        code=Snippets(_setup(used), VARIANTS).code,
        link=PageLink("pages/blocks.py", "Watch a decoder's cache grow", _DECODER, view="Whole run"),
    )


LESSON = Lesson(
    slug="buffers",
    title="Preallocate, or grow?",
    claim="A buffer allocated once, at its largest size, takes less memory than one grown with `torch.cat`.",
    setup=f"Rows of 1 MiB arrive one at a time. The buffer has room for {ROOM}, but fewer may come.",
    why=(
        "Each `cat` holds the old buffer and the new one at once. The new one is larger than any that was freed, so "
        "it often needs fresh memory. A buffer that is allocated once takes its whole size, however little of it is "
        "used. `zeros` takes the same memory as `empty`, but must also write all of it."
    ),
    conclude=conclude,
    controls=[Control("used", "Rows used", USED, ROOM)],
    jobs=jobs,
)
