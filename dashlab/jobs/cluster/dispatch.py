"""One job on one worker, from the dashboard's side: send its files, follow it, and fetch its result as bytes."""

import time
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from dashlab.jobs.cache import source_digest
from dashlab.jobs.cluster import remote
from dashlab.jobs.cluster.connection import Connection
from dashlab.jobs.cluster.messages import CHUNK_BYTES, Answer, Order
from dashlab.jobs.folder import encode_spec
from dashlab.jobs.job import Job
from dashlab.jobs.queue import Stop
from dashlab.records.errors import CancelledError, WorkerError

_POLL_SECONDS = 0.1


def check(stop: Stop) -> None:
    if stop():
        raise CancelledError("The job was cancelled.")


def run_on(
    connection: Connection, worker: str, job: Job[Any], files: dict[str, Path], shared: bool, result: Path, stop: Stop
) -> None:
    token = uuid.uuid4().hex

    def ask(call: str, *arguments: object) -> Answer:
        check(stop)
        encoded = connection.call(worker, remote.answer, call, token, *arguments, meanwhile=partial(check, stop))
        answer = msgspec.msgpack.decode(encoded, type=Answer)
        job.output = answer.output or job.output
        if answer.refusal:
            raise answer.refusal.as_error(otherwise=WorkerError)
        return answer

    try:
        ask("open", source_digest())
        for name, path in files.items():
            with path.open("rb") as file:
                ask("put", name, file.read(CHUNK_BYTES))  # even an empty file must exist there
                while chunk := file.read(CHUNK_BYTES):
                    ask("put", name, chunk)
        answer = ask("start", msgspec.msgpack.encode(Order(encode_spec(job.spec), sorted(job.visitors), shared)))
        while answer.progress:
            job.progress = answer.progress
            time.sleep(_POLL_SECONDS)
            answer = ask("status")
        job.disturbed = answer.disturbed
        with result.open("wb") as received:
            while chunk := ask("fetch", received.tell()).data:
                received.write(chunk)
    finally:
        if worker in connection.workers:
            connection.start_call(worker, remote.answer, "close", token)
