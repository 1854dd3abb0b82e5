"""What the dashboard and a Dask worker tell each other, as MessagePack."""

from dataclasses import dataclass
from typing import Any

from dashlab.jobs.folder import JobError
from dashlab.records.tasks import Progress

CHUNK_BYTES = 2**23  # files travel in pieces, so that neither end nor the scheduler holds a whole one
EARLIER_RESULT = ""  # stands for a path, when what is sent is the result that the job builds on


@dataclass(frozen=True)
class Order:
    spec: dict[str, Any]
    visitors: list[str]
    shared: bool


@dataclass(frozen=True)
class Answer:
    progress: Progress | None = None  # None once the job has ended
    refusal: JobError | None = None
    disturbed: bool = False
    output: str = ""
    data: bytes = b""
