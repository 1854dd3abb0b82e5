"""Why rising lengths grow the cache."""

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import headline
from dashlab.analysis.series import overview
from dashlab.charts.timeline import stacked_memory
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
            f"The same lengths reserve {size(rising.peak_reserved_bytes)} rising and "
            f"{size(falling.peak_reserved_bytes)} falling.",
            about_equal(rising.peak_reserved_bytes, falling.peak_reserved_bytes),
        ),
        Evidence(
            f"Tensors need {size(rising.peak_requested_bytes)} rising, {size(falling.peak_requested_bytes)} falling."
        ),
        Evidence(f"The driver is called {rising.driver_allocations} and {falling.driver_allocations} times."),
    ]
    shown, top = runs[order], max(rising.peak_reserved_bytes, falling.peak_reserved_bytes)
    return Conclusion(
        sentence=headline(shown),
        cases=cases,
        charts={"Memory at each step's peak": stacked_memory(shown, overview(shown), 310, top)},
        provenance=RECORDED,
        code=(
            f"for seq in sorted(lengths, reverse={order == 'falling'}):\n"
            "    model(torch.randint(1000, (4, seq)))\n"
            "print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())"
        ),
        link=PageLink(
            "pages/fragmentation.py", "See why each driver call happened", transformer_in(order), view="Driver calls"
        ),
    )


LESSON = Lesson(
    slug="rising-lengths",
    title="Rising lengths",
    claim="The longest input decides how much memory is reserved. The order of the inputs does not matter.",
    setup=(
        "The built-in transformer runs the same 30 lengths, between 32 and 640, shortest first and then longest first."
    ),
    why=(
        "A large request gets a segment of its own size. When it is freed the segment stays in the cache, and it "
        "cannot join another, so a request that is a little longer needs a new one. A shorter request can split what a "
        "longer one left. To use that, warm up with the largest shape."
    ),
    conclude=conclude,
    controls=[Control("order", "Order", ORDERS)],
    jobs=jobs,
)
