"""A run made from requests that are written down one by one, and the PyTorch program that would make them."""

import numpy as np

from dashlab.allocators.replay import replay
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run, Source
from dashlab.records.sizes import KIB, MIB
from dashlab.records.trace import Category, Interned, Shape, Trace, ints

_PREAMBLE = ["KiB, MiB = 2**10, 2**20", 'empty = lambda size: torch.empty(size, dtype=torch.uint8, device="cuda")']


class Script:
    def __init__(self) -> None:
        self.live: dict[str, int] = {}  # the row of each name that is in use
        self._names: list[str] = []
        self._rows: list[tuple[int, int, int, int]] = []  # size, birth, stream and step
        self._deaths: dict[int, int] = {}
        self._flushes: list[int] = []
        self._shapes: list[Shape] = []
        self._lines: list[str] = []  # one for each event

    def step(self, **shape: int) -> None:
        self._shapes.append(shape)

    def allocate(self, name: str, size: int, stream: int = 0) -> None:
        amount = next((f"{size // n} * {unit}" for unit, n in (("MiB", MIB), ("KiB", KIB)) if not size % n), size)
        line = f"{name} = empty({amount})"
        if stream:
            line = f"with torch.cuda.stream(streams[{stream}]): {line}"
        self._lines.append(line)
        self.live[name] = len(self._rows)
        self._names.append(name)
        self._rows.append((size, len(self._lines), stream, len(self._shapes) - 1))

    def free(self, name: str) -> None:
        self._lines.append(f"del {name}")
        self._deaths[self.live.pop(name)] = len(self._lines)

    def empty_cache(self) -> None:
        self._lines.append("torch.cuda.empty_cache()")
        self._flushes.append(len(self._lines))

    @property
    def code(self) -> str:
        setup = list(_PREAMBLE)
        if more := max((stream for _, _, stream, _ in self._rows), default=0):
            setup.append(f"streams = [torch.cuda.current_stream(), *(torch.cuda.Stream() for _ in range({more}))]")
        return "\n".join([*setup, "", *self._lines])

    def run(self, choice: AllocatorChoice | None = None) -> Run:
        count, events = len(self._rows), len(self._lines)
        size, birth, stream, step = np.array(self._rows, dtype=np.int64).reshape(-1, 4).T
        death = ints(self._deaths.get(row, events + 1) for row in range(count))
        blank = Interned.of([""] * count)
        trace = Trace(
            events,
            size,
            birth,
            release=death,
            death=death,
            stream=stream,
            pool=np.zeros_like(size),
            step=step,
            category=np.full_like(size, Category.ACTIVATIONS),
            phase=blank,
            operator=blank,
            module=Interned.of(self._names),
            stack=Interned.of([()] * count),
            tensor=Interned.of([None] * count),
            shapes=list(self._shapes),
            empty_cache=ints(self._flushes),
        )
        return Run(
            Source("script", "predicted", ["written by hand"]), trace, replay(trace, choice or AllocatorChoice())
        )
