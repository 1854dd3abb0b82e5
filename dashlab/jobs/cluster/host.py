"""The dashboard's side: queues jobs, and gives each to the least busy worker, or to another if that one dies."""

import threading
import time
from collections import Counter
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from dashlab.jobs.cluster.connection import Connection, WorkerLostError
from dashlab.jobs.cluster.dispatch import check, run_on
from dashlab.jobs.cluster.messages import EARLIER_RESULT
from dashlab.jobs.cluster.needed_files import needed_files
from dashlab.jobs.folder import JobFolder, stamp
from dashlab.jobs.job import Job
from dashlab.jobs.queue import Queue, Stop
from dashlab.jobs.validation import own_model_of, writes_real_files
from dashlab.records import limits
from dashlab.records.errors import InputError, WorkerError
from dashlab.records.models.info import ModelInfo
from dashlab.records.specs import Describe, FollowUp, Record, RunScript
from dashlab.records.tasks import Progress, Task

SCHEDULER_VARIABLE = "DASHLAB_SCHEDULER"  # how `dashlab serve --scheduler` names it
WORKER_WAIT_SECONDS = 15.0  # for one to join, or to come back
_ATTEMPTS = 2  # a job may itself be what kills its workers
_POLL_SECONDS = 0.1


@cache
def cluster_at(address: str) -> "Cluster":
    return Cluster(Connection(address))


def needs_gpu(spec: object) -> bool:
    """Whether any part of a spec says `device="cuda"`. A prediction or a replay needs none."""
    if not is_dataclass(spec) or isinstance(spec, FollowUp):
        return False
    if isinstance(spec, Record | RunScript) and spec.predict:
        return False
    return getattr(spec, "device", "") == "cuda" or any(needs_gpu(getattr(spec, part.name)) for part in fields(spec))


class Cluster:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._queues = {gpu: Queue(partial(self._places, gpu)) for gpu in (False, True)}
        self._load: Counter[str] = Counter()
        self._lock = threading.Lock()

    def check(self, spec: Task[Any], shared: bool) -> None:
        """Nothing is refused yet, since the cache may have it, and only a worker knows whether it has a sandbox."""

    def variant(self, spec: Task[Any], shared: bool) -> str:
        if isinstance(spec, Describe):
            return f"cuda: {self._offers_cuda(spec, shared)}"
        gpu = needs_gpu(spec.of if isinstance(spec, FollowUp) else spec)
        return self.connection.address if gpu else ""

    def run(self, job: Job[Any], folder: JobFolder, earlier_result: Path | None, shared: bool) -> None:
        files = {str(path): path for path in needed_files(job.spec, shared)}
        job.sources = {path: stamp(path) for path in files} | job.sources
        files |= {EARLIER_RESULT: earlier_result} if earlier_result else {}
        gpu = needs_gpu(job.spec)
        weight = 4 if job.spec.timed else 1  # so that others keep away from a timing

        def work(stop: Stop) -> None:
            lost: list[str] = []
            while len(lost) < _ATTEMPTS:
                worker = self._choose(job, gpu, weight, stop, lost)
                try:
                    return run_on(
                        self.connection, worker, job, files=files, shared=shared, result=folder.result, stop=stop
                    )
                except WorkerLostError as error:
                    if writes_real_files(job.spec):
                        raise WorkerError(f"The cluster lost the script's worker, {worker}.") from error
                    lost.append(worker)
                finally:
                    with self._lock:
                        self._load -= Counter({worker: weight})
            raise WorkerError(
                f"The job was tried twice, and the cluster lost its worker both times: {', '.join(lost)}."
            )

        self._await_worker(job, gpu, job.cancelled.is_set, [])
        self._queues[gpu].run(job, work)
        if isinstance(job.spec, Describe) and (info := _model_info(folder)):
            offered = replace(info, cuda_available=self._offers_cuda(job.spec, shared))
            folder.result.write_bytes(msgspec.json.encode(offered))

    def _suitable(self, gpu: bool) -> list[str]:
        return [worker for worker, has_gpu in self.connection.workers.items() if has_gpu or not gpu]

    def _places(self, gpu: bool) -> int:
        return max(1, limits.WORKERS.value * len(self._suitable(gpu)))

    def _offers_cuda(self, spec: Task[Any], shared: bool) -> bool:
        return bool(self._suitable(gpu=True)) and not (shared and own_model_of(spec))  # a sandbox has no GPU

    def _await_worker(self, job: Job[Any], gpu: bool, stop: Stop, lost: list[str]) -> list[str]:
        deadline = time.monotonic() + WORKER_WAIT_SECONDS
        wanted = "a worker with a GPU" if gpu else "a worker"
        while not (found := [worker for worker in self._suitable(gpu) if worker not in lost]):
            job.progress = Progress(0, f"Waiting for {wanted} to join the cluster")
            check(stop)
            if time.monotonic() > deadline:
                raise self._no_worker(gpu, lost)
            time.sleep(_POLL_SECONDS)
        return found

    def _no_worker(self, gpu: bool, lost: list[str]) -> Exception:
        address = self.connection.address
        if not self.connection.connected:
            return WorkerError(f"The Dask scheduler at {address} no longer answers.")
        if lost:
            return WorkerError(f"The cluster lost the job's worker, {lost[0]}, and has no other that can take it.")
        if gpu:
            how = f"`dask worker {address} --resources GPU=1`"
            return InputError(f"The cluster has no worker that declares a GPU. Start one with {how}.")
        return InputError(f"The cluster has no worker. Start one with `dask worker {address}`.")

    def _choose(self, job: Job[Any], gpu: bool, weight: int, stop: Stop, lost: list[str]) -> str:
        found = self._await_worker(job, gpu, stop, lost)
        with self._lock:  # of equally busy workers, one without a GPU, to keep the others free
            worker = min(found, key=lambda worker: (self._load[worker], self.connection.workers.get(worker, False)))
            self._load[worker] += weight
        job.progress = Progress(0, "Its worker was lost. Starting again on another" if lost else "Sending the job")
        return worker


def _model_info(folder: JobFolder) -> ModelInfo | None:
    try:
        return msgspec.json.decode(folder.result.read_bytes(), type=ModelInfo)
    except msgspec.DecodeError:
        return None  # whoever reads it will say that it is damaged
