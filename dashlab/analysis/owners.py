"""Who holds the memory at a moment: by category, module or source line, and which blocks pin segments."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import Literal, get_args

import numpy as np

from dashlab.analysis.state import State
from dashlab.records.run import Run
from dashlab.records.trace import Category, Frame, Ints, Stack, Trace

Grouping = Literal["category", "module", "source line", "library line", "operator"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
_LIBRARY_MARKS = ("site-packages/", "dist-packages/", "/lib/python", "<frozen", "<string>", "<eval_with_key>")
_LAYER_NUMBER = re.compile(r"\.\d+(?=\.)|(?:(?<=layers)|(?<=blocks))\.\d+")
# A build from source, or a copy on PYTHONPATH, lies outside site-packages. It is known by its own modules.
_TORCH_FILE = re.compile(
    r"^/torch/|-packages/torch/"
    r"|/torch/(?:(?:nn|optim|autograd|amp|cuda|distributed|fx|_[a-z]\w*)/|utils/(?:_|checkpoint\.py|data/)"
    r"|(?:_tensor|_ops|_utils|_compile|functional|serialization|storage)\.py)"
)


@lru_cache(4096)
def _is_torch_file(file: str) -> bool:
    return bool(_TORCH_FILE.search("/" + file.replace("\\", "/")))


@lru_cache(4096)
def is_library_file(file: str) -> bool:
    return _is_torch_file(file) or any(mark in file.replace("\\", "/") for mark in _LIBRARY_MARKS)


def users_first(stack: Stack) -> Stack:
    """The user's own frames, then other libraries', then torch's; each from the innermost out."""
    return tuple(sorted(stack, key=lambda frame: (is_library_file(frame.file), _is_torch_file(frame.file))))


def format_frame(frame: Frame) -> str:
    file = PureWindowsPath(frame.file)  # which splits on either kind of slash
    package = f"{file.parent.name}/" if file.name == "__init__.py" and file.parent.name else ""
    return f"{package}{file.name}:{frame.line}"


def place_of(frame: Frame) -> str:
    """As `format_frame`, but with a library's folders, since every library has a `utils.py` or two."""
    _, installed, path = frame.file.replace("\\", "/").rpartition("-packages/")
    is_library = installed and is_library_file(frame.file) and not _is_torch_file(frame.file)
    return f"{path}:{frame.line}" if is_library else format_frame(frame)


def source_line(stack: Stack) -> str:
    return with_code(users_first(stack)[0], format_frame) if stack else ""


def library_line(stack: Stack) -> str:
    """The innermost line of a library other than torch. Empty if the user's own code runs further in."""
    return with_code(frame, place_of) if (frame := library_frame(stack)) else ""


def library_frame(stack: Stack) -> Frame | None:
    frame = next((frame for frame in stack if not _is_torch_file(frame.file) and frame.file[:1] != "<"), None)
    return frame if frame and is_library_file(frame.file) else None


def with_code(frame: Frame, place: Callable[[Frame], str]) -> str:
    return f"{place(frame)}  {frame.code or f'in {frame.function}'}"


@dataclass(frozen=True)
class Share:
    name: str
    blocks: int
    bytes_by_category: dict[Category, int]

    @property
    def bytes(self) -> int:
        return sum(self.bytes_by_category.values())


def folded_names(modules: list[str]) -> dict[str, str]:
    """One name for all the repeats of a layer, as in `Model.layers.*.mlp`. A bare `Sequential`'s parts keep theirs."""
    names = {module: _LAYER_NUMBER.sub(".*", module) for module in modules}
    lists = {name[: star.start()] for name in names.values() for star in re.finditer(r"\.\*", name)}
    for module, name in names.items():
        parent, _, last = name.rpartition(".")
        if last.isdecimal() and parent in lists:
            names[module] = f"{parent}.*"
    return names


def shares(trace: Trace, rows: Ints, by: Grouping, fold_layers: bool = False) -> list[Share]:
    """The requested bytes of some allocations in groups, the largest first."""
    columns = {"module": trace.module.codes, "operator": trace.operator.codes}
    columns |= dict.fromkeys(("source line", "library line"), trace.stack.codes)
    codes = columns.get(by, trace.category)[rows]
    pairs, first, inverse = np.unique(
        codes * len(Category) + trace.category[rows], return_index=True, return_inverse=True
    )
    sizes, counts = np.bincount(inverse, trace.size[rows]), np.bincount(inverse)
    folded = folded_names(trace.module.values) if fold_layers and by == "module" else {}
    groups: dict[str, Counter[Category]] = {}
    blocks: Counter[str] = Counter()
    for i, row in enumerate(rows[first].tolist()):
        name = _name(trace, row, by) or unnamed(by)
        name = folded.get(name, name)
        groups.setdefault(name, Counter())[Category(pairs[i] % len(Category))] += int(sizes[i])
        blocks[name] += int(counts[i])
    return sorted((Share(name, blocks[name], dict(group)) for name, group in groups.items()), key=lambda s: -s.bytes)


def unnamed(by: Grouping) -> str:
    """The name of the share that has none."""
    return f"no {by} recorded"


def _name(trace: Trace, row: int, by: Grouping) -> str:
    if by == "category":
        return Category(trace.category[row]).label
    if by == "source line":
        return source_line(trace.stack[row])
    if by == "library line":
        return library_line(trace.stack[row])
    return (trace.module if by == "module" else trace.operator)[row]


def holding(trace: Trace, state: State) -> Ints:
    """The live allocations that count as requested: all but those that only await another stream."""
    return state.rows[trace.release[state.rows] > state.moment]


@dataclass(frozen=True)
class Pin:
    """A segment with stranded bytes, and the live ones that keep it reserved."""

    segment: int
    segment_bytes: int
    stranded_bytes: int
    live_bytes: int
    blocks: int
    row: int  # of its blocks, the one that lives longest


def find_pins(run: Run, state: State, limit: int = 50) -> list[Pin]:
    """Those that strand the most come first."""
    count = len(state.segments.size)
    stranded = np.bincount(state.holes.segment, state.holes.stranded, count).astype(np.int64)
    live = np.bincount(state.row_segment, state.block_size, count).astype(np.int64)
    candidates = np.flatnonzero((live > 0) & (stranded > 0))
    pins = []
    for segment in candidates[np.argsort(-stranded[candidates], kind="stable")][:limit].tolist():
        rows = state.rows[state.row_segment == segment]
        longest = int(rows[run.trace.death[rows].argmax()])
        pin = Pin(
            segment=segment,
            segment_bytes=int(state.segments.size[segment]),
            stranded_bytes=int(stranded[segment]),
            live_bytes=int(live[segment]),
            blocks=len(rows),
            row=longest,
        )
        pins.append(pin)
    return pins
