"""Why a growing KV cache reserves far more than it uses."""

from dashlab.features.generation.analysis.jobs import generating
from dashlab.features.generation.records import EXPANDABLE, GROWING, STATIC, CacheComparison, CompareCaches
from dashlab.features.lessons.charts import cache_panels
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.features.lessons.content.real_model import MODEL_TITLE, PREDICTED, VOCABULARY, predicted
from dashlab.records.shapes import ShapeStream
from dashlab.records.sizes import format_beside_card as size

PROMPT_TOKENS, NEW_TOKENS = 32, 512
SMALL_BATCH, LARGE_BATCH = 8, 256
_MOST_SPARE = 0.25  # of what is allocated
_SUBJECTS = {
    GROWING.name: "By default",
    EXPANDABLE.name: "With expandable segments",
    STATIC.name: "With a static cache and no compiling",
}


def jobs(batch: int) -> list[CompareCaches]:
    run = predicted(ShapeStream({"batch": str(batch), "seq": str(PROMPT_TOKENS), "new_tokens": str(NEW_TOKENS)}, 1))
    return [CompareCaches(generating(run, run.placed_under))]


def _how_much(ratio: float) -> str:
    return f"{ratio:.1f} times what" if ratio >= 2 else f"{ratio - 1:.0%} more than"


def conclude(results: list[CacheComparison], batch: int) -> Conclusion:
    caches = results[0].caches
    cases = [
        Evidence(
            f"{_SUBJECTS[cache.name]}, PyTorch reserves {size(cache.peak_reserved_bytes)} "
            f"for {size(cache.peak_allocated_bytes)} of tensors.",
            None
            if cache.name == STATIC.name
            else cache.peak_reserved_bytes <= (1 + _MOST_SPARE) * cache.peak_allocated_bytes,
        )
        for cache in caches
    ]
    reserved, allocated = caches[0].peak_reserved_bytes, caches[0].peak_allocated_bytes
    return Conclusion(
        sentence=(
            f"With a growing cache, PyTorch reserves {size(reserved)}. "
            f"That is {_how_much(reserved / allocated)} the tensors use."
        ),
        cases=cases,
        charts={"Allocated and reserved memory at each new token": cache_panels(results[0])},
        provenance=PREDICTED,
        code=(
            f'prompts = torch.randint({VOCABULARY}, ({batch}, {PROMPT_TOKENS}), device="cuda")\n'
            f"lengths = dict(min_new_tokens={NEW_TOKENS}, max_new_tokens={NEW_TOKENS})\n"
            "model.generate(prompts, **lengths)  # a growing cache\n"
            'model.generate(prompts, **lengths, cache_implementation="static", disable_compile=True)\n'
            "# For expandable segments, start Python with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
        ),
        link=PageLink("pages/plan.py", "Compare the caches for your own model", view="KV cache"),
    )


LESSON = Lesson(
    slug="kv-cache",
    title="A growing KV cache",
    claim="With a KV cache that grows token by token, PyTorch reserves about as much memory as it uses.",
    setup=(
        f"{MODEL_TITLE} answers a batch of prompts, at first {LARGE_BATCH}, with {NEW_TOKENS} tokens each. Its KV "
        "cache holds the keys and values of every token so far. Two settings of PyTorch's allocator are tried. "
        f"“About as much” means at most {_MOST_SPARE:.0%} more."
    ),
    why=(
        "For each token, every layer copies its keys and values into slightly larger tensors. PyTorch takes memory "
        "from the GPU in pieces called segments. While the copies fit into segments that earlier tensors left, little "
        "is added. After that, each copy of 10 MiB or more gets a segment that just holds it. A few tokens later that "
        "segment is too small, but PyTorch keeps it until the GPU is full. An expandable segment grows in place. A "
        "static cache is made only once."
    ),
    conclude=conclude,
    controls=[Control("batch", "Prompts in the batch", [SMALL_BATCH, LARGE_BATCH], LARGE_BATCH)],
    jobs=jobs,
)
