"""Turns the profiler's events into allocations, each with its step, phase, category, operator, site and tensor."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dashlab.engine.recording.call_sites import Site
from dashlab.engine.recording.profiler import Event, Mark, Memory, Scope, Sequence, Use
from dashlab.engine.recording.unseen_frees import overwritten
from dashlab.records.trace import Category, Interned, Ints, Stack, T, TensorInfo, Trace, ints

PHASES = ["setup", "inputs", "forward", "backward", "optimizer", "other", "after the last step"]
SETUP, INPUTS, FORWARD, BACKWARD, OPTIMIZER, OTHER, AFTER_STEPS = range(len(PHASES))
_NEVER = 2**62
_LARGEST_SCALAR_BYTES = 16
_NOTABLE_BYTES = 2**18
_SEQUENCES_KEPT = 200_000


class Known(NamedTuple):
    """What Python knows about a storage, and the profiler does not."""

    address: int
    size: int
    device: str
    tensor: TensorInfo | None
    category: Category | None = None
    module: str = ""
    adopt: bool = False  # list it even if its allocation was not seen


class _Numbering(Generic[T]):
    def __init__(self, first: T) -> None:
        self.numbers = {first: 0}

    def __call__(self, value: T) -> int:
        return self.numbers.setdefault(value, len(self.numbers))


class Ledger:
    """Rows are arrays of numbers, so that a long recording adds little to the resident memory that it measures."""

    def __init__(self, sites: list[Site]) -> None:
        self._columns = [array("q") for _ in range(14)]
        self.address, self.size, self.device, self.birth, self.death, self.chunk, self.call, *rest = self._columns
        self.phase, self.category, self.operator, self.module, self.site, self.tensor, self.tensor_size = rest
        self._appends = [column.append for column in self._columns]
        self.events = 0
        self.current_chunk = 0  # the stretch between two step boundaries
        self.live_cpu_bytes = 0
        self.model_chunks: set[int] = set()  # those in which a module or a backward pass ran
        self.devices, self._operators, self._modules = _Numbering("cpu"), _Numbering(""), _Numbering("")
        self._tensors: _Numbering[TensorInfo | None] = _Numbering(None)
        self._sites, self._current_site = sites, sites[0]
        self._current_phase = OTHER
        self._in_closure = False
        self._live: dict[int, int] = {}
        self._adopted: set[int] = set()
        self._settled: set[int] = set()  # live rows whose tensor was seen as its user sees it
        self._unplaced: list[int] = []  # made outside any phase, since the last one
        self._made_by_optimizer: list[int] = []
        self._sequences, self._sequence_sites = array("q"), array("q")
        self.factories: dict[int, int] = {}  # row by call of torch.empty, for the latest events
        self._garbage, self._garbage_after_loop = array("q"), array("q")  # the rows that only the collector frees
        self._knows_garbage = False
        self.freed_unseen = array("q")  # the CPU's rows that another thread freed
        self._chunk_ends = array("q")  # in events

    @property
    def own_bytes(self) -> int:
        return 8 * (len(self.size) * len(self._columns) + 2 * len(self._sequences))

    def read(self, events: list[Event], notes: dict[int, Callable[[], None]]) -> None:
        """Marks below zero stand for `notes`, which are run at their place among the events."""
        self.factories = {}
        for event in events:
            # The commonest first, and not `match`, whose class patterns take several times as long.
            if type(event) is Memory:
                if event.size > 0:
                    self._on_allocation(event)
                else:
                    self._free(event.address, event.scope.call, event.scope.in_collection)
            elif type(event) is Mark:
                if event.number >= 0:
                    self._current_site = self._sites[event.number]
                elif event.number in notes:
                    notes.pop(event.number)()
            elif type(event) is Use:
                self._on_use(event)
            elif type(event) is Sequence:
                self._on_sequence(event.number)
            else:
                self._on_optimizer_done()
        del self._sequences[:-_SEQUENCES_KEPT], self._sequence_sites[:-_SEQUENCES_KEPT]

    def undescribed_factories(self) -> set[int]:
        """Looking them up means a second pass over all events, which small scratch buffers are not worth."""
        return {
            call
            for call, row in self.factories.items()
            if not self.tensor[row] and (self.category[row] != Category.SCRATCH or self.size[row] >= _NOTABLE_BYTES)
        }

    def has_undescribed_survivors(self) -> bool:
        return any(not self.tensor[row] for row in self._live.values())

    def chunks_with_survivors(self) -> int:
        return len({self.chunk[row] for row in self._live.values() if self.birth[row]})

    def survivors(self) -> tuple[Ints, Ints]:
        """The addresses and rows of what is live."""
        return ints(self._live), ints(self._live.values())

    def stack_of(self, row: int) -> Stack:
        return self._sites[self.site[row]].stack

    def doubtful_survivors(self) -> set[int]:
        """The addresses of what seems live, but comes from a line whose tensors another thread is known to free."""
        own = np.asarray(self.device) == 0
        own[[self._live[address] for address in self._adopted]] = False
        own &= np.asarray(self.birth) > 0
        rows = np.flatnonzero(own)
        address, size, death, site = (np.asarray(one)[rows] for one in (self.address, self.size, self.death, self.site))
        live = np.flatnonzero(death == _NEVER)
        sites = [*site[overwritten(live, address, size)], *(self.site[row] for row in self.freed_unseen)]
        return set(address[live[np.isin(site[live], sites)]].tolist())

    def add_unseen_frees(self, addresses: Iterable[int]) -> None:
        for address in addresses:
            self._free_unseen(address)

    def add_final_garbage(self, addresses: list[int], after_loop: bool) -> None:
        """Of what outlived the recording, a collection then freed these."""
        rows = self._garbage_after_loop if after_loop else self._garbage
        rows.extend(self._live[address] for address in addresses if address in self._live)
        self._knows_garbage = True

    # Notes

    def end_chunk(self) -> None:
        self.current_chunk += 1
        self._chunk_ends.append(self.events)
        self._current_phase = OTHER

    def begin_forward(self, arguments: list[Known]) -> None:
        """Inputs are what the model is passed, and whatever else was made for this step before it ran.

        What the step before made after its own work, and kept, is not: that is how a leak looks.
        """
        self.learn(arguments)
        passed = {self._live.get(known.address) for known in arguments}
        for row in self._unplaced:
            if not self.model_chunks and any(f.function == "__init__" for f in self._sites[self.site[row]].stack):
                self.phase[row] = SETUP
            if self.category[row] == Category.UNKNOWN:
                if self.death[row] != _NEVER:
                    self.category[row] = Category.SCRATCH
                elif row in passed or self.chunk[row] not in self.model_chunks:
                    self.category[row] = Category.INPUTS
            if self.category[row] == Category.INPUTS and self.phase[row] != SETUP:
                self.phase[row] = INPUTS
        self._unplaced.clear()
        self._current_phase = FORWARD
        self.model_chunks.add(self.current_chunk)

    def learn(self, storages: list[Known], initial: bool = False) -> None:
        for known in storages:
            row = self._live.get(known.address)
            if row is None and known.adopt:
                row = self._add(
                    known.address,
                    known.size,
                    device=known.device,
                    phase=OTHER,
                    site=self._current_site,
                    initial=initial,
                )
                self._adopted.add(known.address)
            if row is None:
                continue
            if known.tensor:
                self.describe(row, known.size, known.tensor)
                self._settled.add(row)
            if known.category is not None:
                self.category[row] = known.category
            if known.module:
                self.module[row] = self._modules(known.module)
            if known.category == Category.WEIGHTS and self.phase[row] == OTHER:
                self.phase[row] = SETUP

    def forget(self, address: int) -> None:
        if address in self._adopted:
            self._free(address, call=0)

    def describe(self, row: int, size: int, tensor: TensorInfo) -> None:
        self.tensor[row], self.tensor_size[row] = self._tensors(tensor), size

    # Events

    def _add(self, address: int, size: int, device: str, phase: int, site: Site, initial: bool = False) -> int:
        if address in self._live:  # it is handed out again, so it was freed
            self._free_unseen(address)
        self.events += not initial
        row = self._live[address] = len(self.size)
        values = (address, size, self.devices(device), self.events, _NEVER, self.current_chunk, 0)
        labels = (phase, Category.UNKNOWN, 0, self._modules(site.module), site.number, 0, 0)
        for append, value in zip(self._appends, values + labels, strict=True):
            append(value)
        if device == "cpu":
            self.live_cpu_bytes += size
        if phase == OTHER and not initial:
            self._unplaced.append(row)
        return row

    def _on_allocation(self, event: Memory) -> None:
        scope, site = event.scope, self._current_site
        phase = self._phase_in(scope)
        operator = scope.operator
        if scope.backward_node:
            operator = f"{operator} in {scope.backward_node}" if operator else scope.backward_node
            # Backward has no lines of its own, so it is charged to the line that it differentiates.
            if not site.module and (position := bisect_right(self._sequences, scope.forward_sequence)):
                site = self._sites[self._sequence_sites[position - 1]]
        row = self._add(event.address, event.size, event.device, phase, site)
        self.call[row] = scope.call
        if not operator and event.size <= _LARGEST_SCALAR_BYTES:
            operator, self.category[row] = "a Python number, as a tensor", Category.SCRATCH
        elif scope.in_data_loader:
            self.phase[row], self.category[row] = INPUTS, Category.INPUTS
        elif scope.accumulates_gradient:
            self.category[row] = Category.GRADIENTS
        elif phase == OPTIMIZER:
            self.category[row] = Category.SCRATCH
            self._made_by_optimizer.append(row)
        elif phase != OTHER:
            self.category[row] = Category.ACTIVATIONS
        self.operator[row] = self._operators(operator)
        if event.factory:
            self.factories[event.factory] = row

    def _phase_in(self, scope: Scope) -> int:
        if scope.backward_node:
            self._current_phase, self._in_closure = OTHER, False
            self.model_chunks.add(self.current_chunk)
            return BACKWARD
        # An optimizer with a closure calls the model from inside its step, and the loss is computed there too.
        self._in_closure = scope.in_optimizer and (self._in_closure or bool(self._current_site.module))
        return OPTIMIZER if scope.in_optimizer and not self._in_closure else self._current_phase

    def _on_optimizer_done(self) -> None:
        for row in self._made_by_optimizer:
            if self.death[row] == _NEVER:
                self.category[row] = Category.OPTIMIZER_STATE
        self._made_by_optimizer.clear()
        self._current_phase = OTHER

    def _free(self, address: int, call: int, collected: bool = False) -> None:
        if (row := self._live.pop(address, None)) is None:
            return
        self.events += 1
        self.death[row] = self.events
        if collected:
            self._garbage.append(row)
        self._adopted.discard(address)
        self._settled.discard(row)
        if self.device[row] == 0:
            self.live_cpu_bytes -= self.size[row]
        if call and call == self.call[row]:  # it never left the operator that made it
            self.category[row] = Category.SCRATCH

    def _free_unseen(self, address: int) -> None:
        row = self._live[address]
        if self.device[row] == 0 and address not in self._adopted:
            self.freed_unseen.append(row)
        self._free(address, call=0)

    def _on_use(self, use: Use) -> None:
        if (row := self._live.get(use.address)) is None:
            return
        if use.scope.accumulates_gradient and self.phase[row] == BACKWARD:
            self.category[row] = Category.GRADIENTS
        # The best description covers the most of the storage, and is the first seen outside the operator that made it.
        outside = use.scope.call != self.call[row] or not use.scope.call
        best = self.tensor_size[row]
        if best < use.size <= self.size[row] or (use.size == best and outside and row not in self._settled):
            self.describe(row, use.size, use.tensor)
            if outside:
                self._settled.add(row)

    def _on_sequence(self, number: int) -> None:
        if self._sequences and number <= self._sequences[-1]:
            self._sequence_sites[-1] = self._current_site.number
        else:
            self._sequences.append(number)
            self._sequence_sites.append(self._current_site.number)

    # The result

    def trace(self, device: str, step_of_chunk: Ints, last_event: int = _NEVER) -> tuple[Trace, Ints, Ints]:
        """One device's allocations, with their addresses and the bytes that each one's tensor covers."""
        rows = np.flatnonzero(
            (np.asarray(self.device) == self.devices(device)) & (np.asarray(self.birth) <= last_event)
        )

        def column(values: "array[int]") -> Ints:
            return np.asarray(values, dtype=np.int64)[rows]

        birth, freed_at = column(self.birth), self._assumed_deaths()[rows]
        freed_at[freed_at > last_event] = _NEVER
        moments = np.unique(np.concatenate([[0], birth, freed_at, [_NEVER]]))
        death = np.searchsorted(moments, freed_at)
        birth = np.searchsorted(moments, birth)

        def births_of(chosen: "array[int]") -> Ints:
            return birth[np.isin(rows, chosen) & (birth > 0)]

        step, phase = step_of_chunk[column(self.chunk)], column(self.phase)
        step[birth == 0] = -1
        if len(step_of_chunk) > 1 and step_of_chunk[-1] == step_of_chunk[-2]:  # the last chunk is no step of its own
            phase[column(self.chunk) == len(step_of_chunk) - 1] = AFTER_STEPS
        used_sites, site_codes = np.unique(column(self.site), return_inverse=True)
        trace = Trace(
            events=len(moments) - 2,
            size=column(self.size),
            birth=birth,
            release=death,
            death=death,
            stream=ints([0] * len(rows)),
            pool=ints([0] * len(rows)),
            step=step,
            category=column(self.category),
            phase=Interned(np.where((step < 0) & (phase == OTHER), SETUP, phase), PHASES),
            operator=Interned(column(self.operator), list(self._operators.numbers)),
            module=Interned(column(self.module), list(self._modules.numbers)),
            stack=Interned.of(self._sites[site].stack for site in used_sites.tolist()).take(site_codes),
            tensor=Interned(column(self.tensor), list(self._tensors.numbers)),
            garbage=births_of(self._garbage) if self._knows_garbage else None,
            garbage_after_loop=births_of(self._garbage_after_loop),
        )
        return trace, column(self.address), column(self.tensor_size)

    def _assumed_deaths(self) -> NDArray[np.float64]:
        """An unseen free is moved back to the end of the row's chunk. Fractions give each a moment of its own."""
        death, rows = np.array(self.death, dtype=np.float64), np.asarray(self.freed_unseen)
        chunk_end = np.append(self._chunk_ends, _NEVER)[np.asarray(self.chunk)[rows]]
        death[rows] = np.minimum(death[rows], chunk_end + np.arange(1, len(rows) + 1) / (len(rows) + 1))
        return death
