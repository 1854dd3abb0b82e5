"""The caching allocator, one request at a time."""

from string import ascii_lowercase
from typing import Literal, NamedTuple

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.misses import Reason
from dashlab.features.lessons.analysis.script import Script
from dashlab.features.lessons.charts import named_blocks
from dashlab.features.lessons.content.common import SCRIPTED, TRANSFORMER
from dashlab.features.lessons.content.lesson import Conclusion, Evidence, Lesson, PageLink
from dashlab.records.errors import InputError
from dashlab.records.sizes import KIB, MIB
from dashlab.records.sizes import format_size as size


class Move(NamedTuple):
    kind: Literal["allocate", "free", "empty_cache"]
    name: str = ""
    size: int = 0

    def __str__(self) -> str:
        """As it stands in a link."""
        if self.kind == "allocate":
            return self.name + size(self.size).replace(" ", "")
        return f"-{self.name}" if self.kind == "free" else self.kind


Moves = tuple[Move, ...]
SIZES = [256 * KIB, MIB, 2 * MIB, 6 * MIB, 12 * MIB, 30 * MIB]
MOST_MOVES = 60
NAMES = ascii_lowercase[:12]  # one for each tensor that can be live
OPENING: Moves = (
    *(Move("allocate", name, 6 * MIB) for name in "abc"),
    Move("free", "a"),
    Move("free", "c"),
    Move("allocate", "d", 12 * MIB),
)
_REASONS = {
    Reason.ANOTHER_POOL: "small and large requests never share a segment",
    Reason.PARTLY_ELSEWHERE: "small and large requests never share a segment",
}


def format_moves(moves: Moves) -> str:
    return ".".join(map(str, moves)) or "none"


def parse_moves(text: str) -> Moves:
    """Raises InputError unless the page's buttons could have made them."""
    moves: list[Move] = []
    live: set[str] = set()
    for word in [] if text == format_moves(()) else text.split("."):
        possible = [Move("allocate", name, each) for name in set(NAMES) - live for each in SIZES]
        possible += [Move("empty_cache"), *(Move("free", name) for name in live)]
        if len(moves) == MOST_MOVES or not (move := {str(each): each for each in possible}.get(word)):
            raise InputError(f"Move {len(moves) + 1} cannot be made.")
        moves.append(move)
        live ^= {move.name} - {""}
    return tuple(moves)


def play(moves: Moves) -> Script:
    script = Script()
    for move in moves:
        if move.kind == "allocate":
            script.allocate(move.name, move.size)
        elif move.kind == "free":
            script.free(move.name)
        else:
            script.empty_cache()
    return script


def _hole_at(analysed: AnalysedRun, moment: int, address: int) -> int:
    holes = analysed.state(moment).holes
    return int(holes.size[(holes.address <= address) & (address < holes.address + holes.size)].sum())


def _allocation(analysed: AnalysedRun, moment: int, move: Move) -> Evidence:
    row, usage = int(analysed.trace.birth.searchsorted(moment)), analysed.usage
    address, block = int(analysed.placement.address[row]), int(analysed.placement.block_size[row])
    free = int(usage.stranded[moment - 1] + usage.releasable[moment - 1])
    miss = next((miss for miss in analysed.misses if miss.moment == moment), None)
    if miss:
        reason = _REASONS.get(miss.reason, miss.reason.value)
        how = f"It took a new segment of {size(miss.taken_bytes)}, because {reason}."
    else:
        how = f"It took a free block of {size(_hole_at(analysed, moment - 1, address))}."
    ends_segment = address + block in analysed.state(moment).segments.address
    if rest := 0 if ends_segment else _hole_at(analysed, moment, address + block):
        how += f" {size(rest)} of that stays free."
    elif block > move.size:
        how += f" The spare {size(block - move.size)} is too little to split off."
    text = f"`{move.name}` asked for {size(move.size)} with {size(free) if free else 'nothing'} free. {how}"
    return Evidence(text, not miss if free >= move.size else None)


def _describe_move(analysed: AnalysedRun, moment: int, move: Move) -> Evidence:
    if move.kind == "allocate":
        return _allocation(analysed, moment, move)
    usage = analysed.usage
    if move.kind == "empty_cache":
        released = usage.reserved[moment - 1] - usage.reserved[moment]
        text = f"`empty_cache()` gave back {size(released) if released else 'nothing'}."
        if stranded := usage.stranded[moment]:
            text += f" It kept {size(stranded)} of free blocks, which share a segment with a tensor."
        return Evidence(text)
    row = int((analysed.trace.death == moment).argmax())
    block = int(analysed.placement.block_size[row])
    hole = _hole_at(analysed, moment, int(analysed.placement.address[row]))
    merged = f"merged into a free block of {size(hole)}" if hole > block else "had no free neighbour to merge with"
    return Evidence(f"`{move.name}` was freed. Its {size(block)} {merged}.")


def conclude(results: list[object], moves: Moves = OPENING) -> Conclusion:
    script = play(moves)
    analysed = AnalysedRun(script.run())
    cases = [_describe_move(analysed, moment, move) for moment, move in enumerate(moves, 1)]
    return Conclusion(
        sentence=cases[-1].text if cases else "Nothing is reserved yet. Allocate something.",
        cases=cases,
        charts={"Segments and their blocks": named_blocks(analysed)},
        provenance=SCRIPTED,
        code=script.code,
        link=PageLink("pages/blocks.py", "Step through a real model's blocks", TRANSFORMER),
        run=analysed.run,
    )


LESSON = Lesson(
    slug="by-hand",
    title="The allocator, by hand",
    claim="If PyTorch's cache holds enough free bytes, it serves a request without asking the GPU for more.",
    setup=(
        "PyTorch takes GPU memory in pieces called segments. It cuts them into blocks for tensors, and keeps freed "
        "blocks as a cache. A few tensors are allocated and freed."
    ),
    why=(
        "A request takes the smallest free block that holds it. The rest of that block stays free. Free neighbours "
        "merge, but only within one segment. A block in use never moves. Requests of up to 1 MiB share segments of 2 "
        "MiB. Others under 10 MiB share segments of 20 MiB."
    ),
    conclude=conclude,
    by_hand=True,
)
