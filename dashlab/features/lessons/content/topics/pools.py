"""A pool against direct allocation, on the CPU and on a GPU."""

from itertools import cycle

from dashlab.features.lessons.charts import timing_bars
from dashlab.features.lessons.content.common import TRANSFORMER
from dashlab.features.lessons.content.lesson import Conclusion, Control, Evidence, Lesson, PageLink
from dashlab.features.lessons.records import TimeSnippets, Timings
from dashlab.records.sizes import KIB, MIB, format_size
from dashlab.records.timings import format_seconds

SIZES = [4 * KIB, 16 * MIB, 64 * MIB]
LARGE = 10 * MIB
_NO_GPU = "There is no GPU here to measure, so the verdict is for the CPU alone."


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
    text = (
        f"On the {name.partition(',')[0]}, {format_size(size)} takes {format_seconds(direct.median_s)} directly "
        f"and {format_seconds(pool.median_s)} from the pool."
    )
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
        charts={"The time to get a block and give it back": timing_bars(shown)},
        provenance=[f"Measured on {device}" for device in dict.fromkeys(time.device for time in shown.values())],
        code="\n\n".join(_snippets(size, use, on_gpu).code for on_gpu in (False, True)),
        link=PageLink("pages/what_if.py", "Compare allocators on a real model", TRANSFORMER),
        unmeasured="" if cuda else _NO_GPU,
    )


LESSON = Lesson(
    slug="pools",
    title="Pools, on the CPU and the GPU",
    claim="For blocks above 10 MiB, allocating directly is faster than reusing a block from a pool.",
    setup=(
        "A pool keeps freed blocks for reuse. Here a block is taken and given back many times, either from the system "
        "or from a pool."
    ),
    why=(
        "On the CPU, `malloc` already keeps a pool of small blocks. It gets the largest blocks afresh from the "
        "operating system. The first write to each of their pages is then slow. On a GPU, `cudaMalloc` and `cudaFree` "
        "can wait for the device. That is why PyTorch keeps a pool for the GPU."
    ),
    conclude=conclude,
    controls=[
        Control("size", "Block", SIZES, 64 * MIB, format_size),
        Control("use", "The block is", ["filled", "left untouched"]),
    ],
    jobs=jobs,
    uses_gpu=True,
)
