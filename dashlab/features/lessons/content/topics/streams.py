"""Why more streams mean less reuse."""

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.features.lessons.analysis.script import Script
from dashlab.features.lessons.charts import memory_by_step
from dashlab.features.lessons.content.common import SCRIPTED, TRANSFORMER
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.records.sizes import MIB
from dashlab.records.sizes import format_size as size

COUNTS = [1, 2, 4, 8]
STEPS, TENSOR_BYTES = 8, 64 * MIB


def _script(streams: int) -> Script:
    script = Script()
    for step in range(STEPS):
        script.step(stream=step % streams)
        script.allocate("x", TENSOR_BYTES, step % streams)
        script.free("x")
    return script


def conclude(results: list[object], streams: int) -> Conclusion:
    runs = {count: AnalysedRun(_script(count).run()) for count in COUNTS}
    reserved = {count: run.summary.peak_reserved_bytes for count, run in runs.items()}
    shown = runs[streams]
    cases = [
        Evidence(f"{count} streams reserve {size(reserved[count])}.", reserved[count] > reserved[1]) for count in COUNTS
    ]
    return Conclusion(
        sentence=(
            f"PyTorch reserves {size(reserved[streams])} for {size(shown.summary.peak_requested_bytes)} of tensors. "
            f"{STEPS - shown.summary.driver_allocations} of the {STEPS} requests reuse freed memory."
        ),
        cases=[Evidence(f"One stream reserves {size(reserved[1])}."), *cases[1:]],
        charts={"Memory at each step's peak": memory_by_step(shown, max(reserved.values()))},
        provenance=SCRIPTED,
        code=_script(streams).code,
        link=PageLink(
            "pages/fragmentation.py", "See why a real model needs new segments", TRANSFORMER, view="Driver calls"
        ),
        run=shown.run,
    )


LESSON = Lesson(
    slug="streams",
    title="More streams",
    claim="More CUDA streams reserve more memory, even if each tensor is freed before the next is made.",
    setup=(
        f"A stream is a queue of work for the GPU. Each of {STEPS} steps makes a tensor of {size(TENSOR_BYTES)} and "
        "deletes it. The streams take turns."
    ),
    why=(
        "Python frees a tensor long before the GPU has finished with it. Later work on the same stream waits its "
        "turn, so it can safely reuse that memory. Work on another stream might start too early. PyTorch therefore "
        "keeps a separate cache for each stream."
    ),
    conclude=conclude,
    controls=[Control("streams", "Streams", COUNTS, 4)],
)
