"""A pool against direct allocation, on the CPU and on a GPU."""

from itertools import cycle

from dashlab.features.lessons.charts import timing_bars
from dashlab.features.lessons.content.common import TRANSFORMER
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.features.lessons.records import TimeSnippets, Timings
from dashlab.records.sizes import KIB, MIB, format_size

SIZES = [4 * KIB, 16 * MIB, 64 * MIB]
LARGE = 10 * MIB
_NO_GPU = (
    "There is no CUDA device here, so this cannot measure `cudaMalloc`, the caching allocator's speed, or a GPU "
    "against the CPU. The verdict is for the CPU alone."
)


def _snippets(size: int, use: str, gpu: bool) -> TimeSnippets:
    name, device = ("GPU", "cuda") if gpu else ("CPU", "cpu")
    touch = "x.fill_(1)\n" if use == "filled" else ""
    direct = f"x = new()\n{touch}del x"
    if gpu:  # there, torch.empty is itself served by a pool unless that is emptied
        direct += "\ntorch.cuda.empty_cache()"
    variants = {f"{name}, direct": direct, f"{name}, pool": f"x = pool.pop()\n{touch}pool.append(x)"}
    setup = f'new = lambda: torch.empty({size}, dtype=torch.uint8, device="{device}")\n'
    if gpu:
        setup += "with torch.cuda.stream(torch.cuda.Stream()):  # in a segment of its own\n    "
    setup += "pool = [new()]"
    return TimeSnippets(setup, variants, "cuda" if gpu else "cpu")


def jobs(size: int, use: str, cuda: bool = False) -> list[TimeSnippets]:
    snippets = [_snippets(each, use, gpu=False) for each in SIZES]
    if cuda:
        snippets += [_snippets(each, use, gpu=True) for each in SIZES]
    return snippets


def _case(size: int, times: Timings) -> Evidence:
    (name, direct), (_, pool) = times.items()
    text = f"{format_size(size)} on the {name.partition(',')[0]}: direct {direct}, pool {pool}."
    return Evidence(text, direct.clearly_below(pool) if size > LARGE else None)


def conclude(results: list[Timings], size: int, use: str, cuda: bool = False) -> Conclusion:
    times = list(zip(cycle(SIZES), results))
    shown = {name: time for each, pair in times if each == size for name, time in pair.items()}
    seconds = {name: time.median_s for name, time in shown.items()}
    sentence = f"At {format_size(size)}, direct allocation takes {seconds['CPU, direct'] / seconds['CPU, pool']:,.1f} "
    sentence += "times as long as the pool on the CPU."
    if cuda:
        sentence += f" On the GPU it takes {seconds['GPU, direct'] / seconds['CPU, direct']:,.1f} times the CPU's time."
    return Conclusion(
        sentence=sentence,
        cases=[_case(each, pair) for each, pair in times],
        charts={"The time to get a block and give it back": timing_bars(shown, "time for one block")},
        provenance=[f"Measured on {device}" for device in dict.fromkeys(time.device for time in shown.values())],
        code="\n\n".join(_snippets(size, use, on_gpu).code for on_gpu in (False, True)),
        link=PageLink("pages/what_if.py", "See what pools cost in memory, and save in driver calls", TRANSFORMER),
        unmeasured="" if cuda else _NO_GPU,
    )


LESSON = Lesson(
    slug="pools",
    title="Pools, on the CPU and the GPU",
    claim="A pool pays only for small blocks. Above 10 MiB, allocating directly is faster.",
    setup=(
        "A block is taken and given back, from the system or from a pool of one. Times are medians, with their "
        "quartiles."
    ),
    why=(
        "On the CPU, `malloc` is already a pool for small blocks. It maps the largest afresh, and each of their pages "
        "then costs a fault when it is first written. On a GPU, direct means `cudaMalloc` and `cudaFree`, which can "
        "wait for the device: that is why PyTorch keeps a cache there, and none on the CPU."
    ),
    conclude=conclude,
    controls=[
        Control("size", "Block", SIZES, 64 * MIB, format_size),
        Control("use", "The block is", ["filled", "left untouched"]),
    ],
    jobs=jobs,
    uses_gpu=True,
)
