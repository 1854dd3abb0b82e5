"""How a small block strands a big one."""

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.features.lessons.analysis.script import Script
from dashlab.features.lessons.charts import named_blocks
from dashlab.features.lessons.content.common import SCRIPTED, TRANSFORMER
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import KIB, MIB
from dashlab.records.sizes import format_size as size
from dashlab.records.specs import Replay

BIG = 256 * MIB
SMALL = [512 * KIB, 2 * MIB, 16 * MIB]
SEGMENTS = {"ordinary": "", "expandable": "expandable_segments:True"}


def _script(small: int) -> Script:
    script = Script()
    script.allocate("big", BIG)
    script.free("big")
    script.allocate("small", small)
    script.empty_cache()
    return script


def _case(analysed: AnalysedRun, small: int) -> Evidence:
    reserved = int(analysed.usage.reserved[-1])
    return Evidence(f"With a small tensor of {size(small)}, {size(reserved)} stays reserved.", reserved < BIG)


def conclude(results: list[object], small: int, segments: str) -> Conclusion:
    choice = AllocatorChoice(alloc_conf=SEGMENTS[segments])
    runs = {each: AnalysedRun(_script(each).run(choice)) for each in SMALL}
    real = Replay(TRANSFORMER, choice)
    shown = runs[small]
    code = _script(small).code
    if SEGMENTS[segments]:
        code = f"# PYTORCH_CUDA_ALLOC_CONF={SEGMENTS[segments]}\n{code}"
    return Conclusion(
        sentence=(
            f"After `empty_cache()`, a tensor of {size(small)} keeps {size(shown.usage.stranded[-1])} "
            "of free memory reserved."
        ),
        cases=[_case(runs[each], each) for each in SMALL],
        charts={"What is reserved after the cache is emptied": named_blocks(shown)},
        provenance=SCRIPTED,
        code=code,
        link=PageLink("pages/blocks.py", "Find stranded segments in a real model", real, view="Stranded segments"),
        run=shown.run,
    )


LESSON = Lesson(
    slug="stranding",
    title="Emptying the cache",
    claim="Once a big tensor is deleted, `empty_cache()` gives its memory back to the GPU.",
    setup=(
        f"A tensor of {size(BIG)} is made and deleted. A small one is made and kept. Then PyTorch's cache is emptied. "
        "Three sizes of small tensor are tried."
    ),
    why=(
        "PyTorch takes GPU memory in pieces called segments. It can give back only a segment that is wholly free. A "
        "small tensor may land in the segment that a big one left. dashlab calls the free rest of that segment "
        "*stranded*. Tensors of up to 1 MiB have segments of their own. An expandable segment can be given back a "
        "page at a time."
    ),
    conclude=conclude,
    controls=[
        Control("small", "The small tensor", SMALL, 2 * MIB, size),
        Control("segments", "Segments", list(SEGMENTS)),
    ],
)
