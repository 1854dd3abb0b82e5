"""The part that runs in a Dask worker. It receives a job's files, and leaves the rest to this machine's own runner."""

import asyncio
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

from dashlab.jobs.cache import source_digest
from dashlab.jobs.cluster.messages import CHUNK_BYTES, EARLIER_RESULT, Answer, Order
from dashlab.jobs.folder import JobError, JobFolder, decode_spec
from dashlab.jobs.job import Job
from dashlab.jobs.launch import fastest_launcher
from dashlab.jobs.machine import Machine
from dashlab.records.errors import DashlabError, InputError, WorkerError

_LEASE_SECONDS = 60  # a job that its dashboard has not asked about for this long is cancelled


class _RemoteJob:
    """One job's stay here. Nothing of it is kept afterwards: the cache is the dashboard's."""

    def __init__(self) -> None:
        self._received, self._folder = JobFolder.new().path, JobFolder.new()
        self._root, self._earlier = self._received / "files", self._received / "earlier"
        self._paths: dict[str, str] = {}
        self._job: Job[Any] | None = None
        self.heard_at = time.monotonic()

    def put(self, path: str, chunk: bytes) -> Answer:
        """Files lie as they do on the dashboard's machine, but under a folder of their own."""
        here = self._earlier if path == EARLIER_RESULT else self._root / os.path.normpath(f"/{path}").lstrip("/")
        here.parent.mkdir(parents=True, exist_ok=True)
        with here.open("ab") as file:
            file.write(chunk)
        if path != EARLIER_RESULT:
            self._paths[path] = str(here)
        return Answer()

    def start(self, encoded: bytes) -> Answer:
        order = msgspec.msgpack.decode(encoded, type=Order)
        job = self._job = Job(decode_spec(self._moved(order.spec)))
        job.visitors = frozenset(order.visitors)
        threading.Thread(target=self._work, args=(job, order.shared), daemon=True).start()
        return self.status()

    def status(self) -> Answer:
        assert self._job
        if not self._job.finished.is_set():
            return Answer(self._job.progress, output=self._output())
        if error := self._job.error:
            return Answer(refusal=JobError.of(error, without=str(self._root)), output=self._output())
        return Answer(disturbed=self._job.disturbed, output=self._output())

    def _output(self) -> str:
        assert self._job
        return self._job.output.replace(str(self._root), "")

    def fetch(self, offset: int) -> Answer:
        with self._folder.result.open("rb") as file:
            file.seek(offset)
            return Answer(data=file.read(CHUNK_BYTES))

    def close(self) -> Answer:
        if self._job:
            self._job.cancelled.set()
            self._job.finished.wait()
        for folder in (self._received, self._folder.path):
            shutil.rmtree(folder, ignore_errors=True)
        return Answer()

    def _work(self, job: Job[Any], shared: bool) -> None:
        job.error = WorkerError("The job failed unexpectedly. Its error is in the Dask worker's log.")
        try:
            _machine().run(job, self._folder, self._earlier, shared, moved_under=self._root)
            job.error = None
        except DashlabError as error:
            job.error = error
        except OSError as error:
            job.error = WorkerError(f"The job could not be run: {error}.")
        finally:
            job.finished.set()

    def _moved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._moved, value))
        return self._paths.get(value, value) if isinstance(value, str) else value


_remote_jobs: dict[str, _RemoteJob] = {}
_lock = threading.Lock()


async def answer(call: str, token: str, *arguments: Any) -> bytes:
    """What the dashboard calls. Dask runs it on the worker's event loop, which must not be held up."""
    try:
        reply = await asyncio.to_thread(_dispatch, call, token, *arguments)
    except DashlabError as error:
        reply = Answer(refusal=JobError.of(error))
    except OSError as error:
        reply = Answer(refusal=JobError.of(WorkerError(str(error))))
    return msgspec.msgpack.encode(reply)


def _dispatch(call: str, token: str, *arguments: Any) -> Answer:
    if call == "open":
        if arguments != (source_digest(),):
            raise InputError(
                "A cluster's worker has another version of dashlab. Install the same one on every machine."
            )
        _machine()
        _remote_jobs[token] = _RemoteJob()
        return Answer()
    remote_job = _remote_jobs.pop(token, None) if call == "close" else _remote_jobs.get(token)
    if remote_job is None:
        raise WorkerError(f"The cluster's worker gave the job up, after {_LEASE_SECONDS} s without a word from here.")
    remote_job.heard_at = time.monotonic()
    method: Callable[..., Answer] = getattr(remote_job, call)
    return method(*arguments)


def _machine() -> Machine:
    with _lock:
        return _start_machine()


@cache
def _start_machine() -> Machine:
    # Dask would log every question about a job's progress.
    logging.getLogger("distributed.worker").addFilter(lambda record: record.args != (answer.__name__,))
    threading.Thread(target=_close_forgotten, daemon=True).start()
    return Machine(fastest_launcher())


def _close_forgotten() -> None:
    while True:
        time.sleep(1)
        for token, remote_job in _remote_jobs.copy().items():
            if time.monotonic() - remote_job.heard_at > _LEASE_SECONDS:
                _remote_jobs.pop(token, None)
                remote_job.close()
