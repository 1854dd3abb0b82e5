import sys
import time

import psutil
import pytest

from dashlab.jobs.launch import FreshLauncher
from dashlab.jobs.runner import Runner
from dashlab.records.errors import CancelledError, InputError, WorkerError
from dashlab.records.models.info import ModelOption
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Describe, Record, Replay
from tests.support.workers import ANNOUNCE_AND_HANG, WHEN_REAL, is_gone, until, worker_of


def from_cache(runner, spec):
    job = runner.submit(spec)
    cached = job.finished.is_set()
    job.result_path()
    return cached


def test_a_model_files_controls_come_from_its_signatures(runner):
    info = runner.submit(Describe("transformer")).result()
    assert info.options[:2] == [ModelOption("attention", "unfused", ["unfused", "fused"]), ModelOption("width", 64)]
    assert info.dimensions == {"batch": 4, "seq": 128}


def test_the_cache_is_keyed_by_everything_that_decides_the_result(runner, model_file, tmp_path, monkeypatch):
    (tmp_path / "helper.py").write_text("SCALE = 1\n")
    (tmp_path / "config.txt").write_text("1")
    model = model_file(top=f"import helper; open({str(tmp_path / 'config.txt')!r}).read()")
    spec = Record(model)
    replay = Replay(spec, AllocatorChoice("direct"))
    assert [from_cache(runner, job) for job in (spec, spec, replay, replay)] == [False, True, False, True]
    assert not from_cache(runner, Record(model, ShapeStream(seed=1)))
    for changed in ("helper.py", "config.txt", "model.py"):
        with (tmp_path / changed).open("a") as file:
            file.write("\n")
        assert [from_cache(runner, job) for job in (replay, spec)] == [False, True], changed
    monkeypatch.setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")
    assert not from_cache(runner, spec)


def test_the_cache_is_bounded_and_drops_the_least_recently_used(launcher, model_file, tmp_path, monkeypatch):
    monkeypatch.setenv("DASHLAB_CACHE_DIR", str(tmp_path / "cache"))
    runner, model = Runner(launcher), model_file()
    first, second, third = (Record(model, ShapeStream(seed=seed)) for seed in (1, 2, 3))
    entry_bytes = sum(file.stat().st_size for file in runner.submit(first).result_path().parent.iterdir())
    monkeypatch.setenv("DASHLAB_MAX_CACHE_SIZE", str(int(2.5 * entry_bytes)))
    assert [from_cache(runner, spec) for spec in (second, first, third, first, second)] == [
        False,
        True,
        False,
        True,
        False,
    ]
    assert len(list((tmp_path / "cache" / "results").iterdir())) == 2


def test_a_job_is_shared_reports_progress_and_ends_when_nobody_wants_it(runner, model_file):
    model = model_file(ANNOUNCE_AND_HANG)
    job = runner.submit(Record(model))
    assert runner.submit(Record(model)) is job
    worker = worker_of(model)
    runner.release(job)
    assert not job.finished.wait(0.3)
    until(lambda: job.progress.text == "Running step 1 of 1 (rows=4)")
    runner.release(job)
    with pytest.raises(CancelledError):
        job.result()
    assert is_gone(worker)


def test_editing_a_model_outdates_its_running_job(runner, model_file):
    hanging = runner.submit(Record(model_file(ANNOUNCE_AND_HANG)))
    worker_of(hanging.spec.model)
    assert not hanging.outdated
    edited = runner.submit(Record(model_file()))
    assert hanging.outdated
    assert edited.result().trace.events
    runner.release(hanging)


def test_changing_the_allocator_keeps_the_recording_that_is_under_way(runner, model_file):
    model = model_file(ANNOUNCE_AND_HANG)
    first = runner.submit(Replay(Record(model), AllocatorChoice("pool")))
    worker = worker_of(model)
    second = runner.submit(Replay(Record(model), AllocatorChoice("arena")))
    runner.release(first)
    first.finished.wait()
    assert worker.is_running()
    runner.release(second)
    assert is_gone(worker)


@pytest.mark.parametrize(
    ("body", "limit", "kind", "message"),
    [
        ("os.abort()", {}, WorkerError, r"crashed \(Abort.*while running step 1 of 1 \(rows=4\)"),
        ("print('bye', flush=True); os._exit(0)", {}, WorkerError, "exited with status 0.*last output: bye"),
        ("os.kill(os.getpid(), 9)", {}, WorkerError, "was killed"),
        ("sys.exit(3)", {}, InputError, r"line 8 .* called exit\(3\)"),
        ("while True: pass", {"DASHLAB_MAX_JOB_SECONDS": "2"}, WorkerError, "took too long.*DASHLAB_MAX_JOB_SECONDS"),
        (
            WHEN_REAL + "[torch.ones(2**22) for _ in range(400)]; time.sleep(60)",
            {"DASHLAB_MAX_JOB_MEMORY": "1500MiB"},
            WorkerError,
            "ran out of memory.*1,500 MiB.*DASHLAB_MAX_JOB_MEMORY",
        ),
        ("while True: print('x' * 9999)", {"DASHLAB_MAX_JOB_OUTPUT": "1MiB"}, WorkerError, "printed too much"),
        ("return x @ x", {}, InputError, r"model.py, line 8 \(return x @ x\), failed at step 1 of 1 \(rows=4\)\. Runt"),
        ("import no_such_package", {}, InputError, "imports no_such_package, which is not installed"),
        ("return (", {}, InputError, "model.py, line 8.* SyntaxError"),
    ],
)
def test_a_failure_gives_a_clear_message_and_the_next_job_works(
    runner, model_file, monkeypatch, body, limit, kind, message
):
    with monkeypatch.context() as patch:
        for variable, value in limit.items():
            patch.setenv(variable, value)
        with pytest.raises(kind, match=message):
            runner.submit(Record(model_file(body))).result()
    assert runner.submit(Record(model_file())).result().trace.shapes == [{"rows": 4}]


def test_a_fresh_worker_gives_the_same_trace_as_a_forked_one(runner, model_file):
    spec = Record(model_file())
    forked = runner.submit(spec).result().trace
    fresh = Runner(FreshLauncher()).submit(spec, use_cache=False).result().trace
    assert (fresh.size.tolist(), fresh.death.tolist()) == (forked.size.tolist(), forked.death.tolist())


@pytest.mark.skipif(sys.platform != "linux", reason="the fork server is for Linux")
def test_a_worker_forked_ahead_takes_the_next_job_and_a_dead_server_is_replaced(runner, launcher, model_file):
    def waiting_pair():
        runner.submit(Record(model_file()), use_cache=False).result()
        server, deadline = psutil.Process(launcher._server.pid), time.monotonic() + 30
        time.sleep(0.2)  # for the last job's pair to go
        while len(pair := server.children(recursive=True)) != 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        return pair

    _, worker = waiting_pair()
    says_pid = model_file("raise ValueError(f'pid {os.getpid()}!')", name="pid.py")
    with pytest.raises(InputError, match=f"pid {worker.pid}!"):
        runner.submit(Record(says_pid)).result()

    pair = waiting_pair()
    launcher.close()
    assert [process for process in psutil.wait_procs(pair, 5)[1] if process.status() != psutil.STATUS_ZOMBIE] == []
    assert runner.submit(Record(model_file()), use_cache=False).result().trace.events
