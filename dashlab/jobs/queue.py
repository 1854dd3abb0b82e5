"""Decides which job runs next, so that no visitor's work holds up the others'.

Visitors take turns for the regular places. Nobody knows beforehand which jobs are light, so there is also one spare
place, for a visitor with nothing running: a job that proves heavy there gives way, and waits for a regular place.
A timing has the machine to itself, unless that would keep a visitor waiting for long. A job that nobody waits for
comes last in the line, and gives up its place to any other.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dashlab.jobs.job import Job
from dashlab.jobs.validation import writes_real_files
from dashlab.records.errors import CancelledError
from dashlab.records.tasks import Progress

PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.05
_REPLACING_SECONDS = 0.25  # a job is asked for just before the one that it replaces is cancelled
_VISITORS_REMEMBERED = 1000

Stop = Callable[[], bool]


@dataclass(eq=False)
class _Ticket:
    job: Job[Any]
    alone: bool  # whether it wants the machine to itself
    heavy: bool = False  # it may not take the spare place: it has had to give that up, or cannot be started twice
    wait_expired: bool = False  # it has been waited for in vain, and is not waited for again
    blocked_at: float | None = None
    queued_at: float = 0.0
    started_at: float = 0.0
    admitted: threading.Event = field(default_factory=threading.Event)
    evicted: bool = False

    def should_stop(self) -> bool:
        return self.evicted or self.job.cancelled.is_set()


class Queue:
    def __init__(self, places: Callable[[], int], clock: Callable[[], float] = time.monotonic) -> None:
        self._places, self._clock = places, clock
        self._lock = threading.Lock()
        self._waiting: list[_Ticket] = []
        self._running: list[_Ticket] = []  # oldest first, so one beyond the regular places is in the spare one
        self._served_at: dict[str, float] = {}

    def run(self, job: Job[Any], work: Callable[[Stop], None], alone: bool = False) -> None:
        """Calls `work` in the job's turn. It must raise `CancelledError` soon after its argument returns true."""
        ticket = _Ticket(job, alone, heavy=writes_real_files(job.spec))
        while True:
            try:
                self._wait(ticket)
                return work(ticket.should_stop)
            except CancelledError:
                job.stop_if_cancelled()
                if not ticket.evicted:
                    raise
            finally:
                self._leave(ticket)
            ticket = _Ticket(job, alone, heavy=True)

    def _wait(self, ticket: _Ticket) -> None:
        ticket.job.stop_if_cancelled()
        with self._lock:
            ticket.queued_at = self._clock()
            self._waiting.append(ticket)
            self._advance()
        while not ticket.admitted.wait(_POLL_SECONDS):
            ticket.job.stop_if_cancelled()
            with self._lock:
                if self._waiting[:1] == [ticket]:  # one thread is enough to notice that time has passed
                    self._advance()

    def _leave(self, ticket: _Ticket) -> None:
        with self._lock:
            (self._running if ticket.admitted.is_set() else self._waiting).remove(ticket)
            self._advance()

    def _advance(self) -> None:
        while ticket := self._next(line := self._line()):
            self._admit(ticket)
        if line and not line[0].job.gives_way and self._clock() - line[0].queued_at > _REPLACING_SECONDS:
            self._make_way()
        for place, ticket in enumerate(line, 1):
            ticket.job.progress = Progress(0, self._why_waiting(ticket, place, len(line)))

    def _make_way(self) -> None:
        unwanted = [ticket for ticket in self._running if ticket.job.gives_way]
        if unwanted and not any(ticket.should_stop() for ticket in self._running):
            unwanted[-1].evicted = True

    def _line(self) -> list[_Ticket]:
        """Everyone's first job comes before anyone's second, and among those, whoever was served longest ago."""
        counts = Counter(visitor for ticket in self._running for visitor in ticket.job.visitors)
        turns = {}
        for ticket in self._waiting:
            visitors = ticket.job.visitors
            turns[ticket] = min((counts[visitor], self._served_at.get(visitor, -1.0)) for visitor in visitors)
            counts.update(() if ticket.job.gives_way else visitors)
        return sorted(self._waiting, key=lambda ticket: (ticket.job.gives_way, turns[ticket]))

    def _next(self, line: list[_Ticket]) -> _Ticket | None:
        places = self._places()
        if len(self._running) >= places:
            busy = {visitor for ticket in self._running[:places] for visitor in ticket.job.visitors}
            light = [ticket for ticket in line if not (ticket.heavy or ticket.job.gives_way)]
            line = [ticket for ticket in light if ticket.job.visitors - busy]
        if not line:
            return None
        if len(self._running) > places:
            spare = self._running[-1]
            wanted = any(ticket.job.visitors - spare.job.visitors for ticket in line)
            spare.evicted |= wanted and self._clock() - spare.started_at > PATIENCE_SECONDS
            return None
        return None if self._waits_for_quiet(line[0]) else line[0]

    def _blocking_tickets(self, ticket: _Ticket) -> list[_Ticket]:
        return [other for other in self._running if (ticket.alone or other.alone) and not other.wait_expired]

    def _waits_for_quiet(self, ticket: _Ticket) -> bool:
        if not (others := self._blocking_tickets(ticket)):
            return False
        if ticket.blocked_at is None or ticket.blocked_at < others[-1].started_at:
            ticket.blocked_at = self._clock()
        watched = any(any(waiting.job.visitors) for waiting in self._waiting)
        if not watched or self._clock() - ticket.blocked_at <= PATIENCE_SECONDS:
            return True
        for other in others:
            other.wait_expired = True
        return False

    def _admit(self, ticket: _Ticket) -> None:
        self._waiting.remove(ticket)
        self._running.append(ticket)
        ticket.started_at = self._clock()
        ticket.job.progress, ticket.job.disturbed = Progress(0, "Starting a worker"), False
        for other in self._running:
            other.job.disturbed |= other.alone and len(self._running) > 1
        for visitor in ticket.job.visitors:
            self._served_at.pop(visitor, None)
            self._served_at[visitor] = ticket.started_at
        while len(self._served_at) > _VISITORS_REMEMBERED:
            del self._served_at[next(iter(self._served_at))]
        ticket.admitted.set()

    def _why_waiting(self, ticket: _Ticket, place: int, length: int) -> str:
        text = f"Number {place} of {length} in the queue"
        if ticket.heavy and not writes_real_files(ticket.job.spec):
            return f"{text}. It made way for quicker jobs, and will start again"
        if self._blocking_tickets(ticket):
            return f"{text}. " + ("A timing waits for other jobs to end" if ticket.alone else "A timing is under way")
        return text
