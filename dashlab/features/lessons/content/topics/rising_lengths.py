"""Why rising lengths grow the cache."""

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.features.lessons.charts import memory_by_step
from dashlab.features.lessons.content.common import RECORDED, about_equal, transformer_in
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.records.run import Run
from dashlab.records.shapes import Order
from dashlab.records.sizes import format_size as size
from dashlab.records.specs import Record

ORDERS: list[Order] = ["rising", "falling"]


def jobs(order: Order) -> list[Record]:
    return [transformer_in(each) for each in ORDERS]


def conclude(results: list[Run], order: Order) -> Conclusion:
    runs = {each: AnalysedRun(run) for each, run in zip(ORDERS, results, strict=True)}
    rising, falling = (runs[each].summary for each in ORDERS)
    cases = [
        Evidence(
            f"Rising lengths reserve {size(rising.peak_reserved_bytes)}. "
            f"Falling lengths reserve {size(falling.peak_reserved_bytes)}.",
            about_equal(rising.peak_reserved_bytes, falling.peak_reserved_bytes),
        ),
        Evidence(
            f"Tensors need {size(rising.peak_requested_bytes)} when lengths rise, "
            f"and {size(falling.peak_requested_bytes)} when they fall."
        ),
        Evidence(
            f"PyTorch takes {rising.driver_allocations} segments when lengths rise, "
            f"and {falling.driver_allocations} when they fall."
        ),
    ]
    shown, top = runs[order], max(rising.peak_reserved_bytes, falling.peak_reserved_bytes)
    return Conclusion(
        sentence=(
            f"With {order} lengths, PyTorch reserves {size(shown.summary.peak_reserved_bytes)} "
            f"for {size(shown.summary.peak_requested_bytes)} of tensors."
        ),
        cases=cases,
        charts={"Memory at each step's peak": memory_by_step(shown, top)},
        provenance=RECORDED,
        code=(
            f"for seq in sorted(lengths, reverse={order == 'falling'}):\n"
            "    model(torch.randint(1000, (4, seq)))\n"
            "print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())"
        ),
        link=PageLink(
            "pages/fragmentation.py", "See why each new segment was needed", transformer_in(order), view="Driver calls"
        ),
    )


LESSON = Lesson(
    slug="rising-lengths",
    title="Rising lengths",
    claim="The order of the inputs does not change how much memory PyTorch reserves.",
    setup=(
        "A small transformer runs on the same 30 lengths twice: shortest first, and longest first. Reserved memory is "
        "all that PyTorch has taken from the GPU, whether tensors use it or not."
    ),
    why=(
        "PyTorch takes GPU memory in pieces called segments. A large tensor gets a segment that just holds it. "
        "PyTorch keeps that segment when the tensor is freed. Segments cannot merge, so a slightly longer input needs "
        "a new one. A shorter input can reuse an old one. To benefit from that, run the largest shape first."
    ),
    conclude=conclude,
    controls=[Control("order", "Order", ORDERS)],
    jobs=jobs,
)
