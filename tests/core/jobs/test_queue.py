"""The queue with stand-ins for workers and a clock that the test moves, and then with real timings."""

import threading

import pytest

from dashlab.features.padding.records.alignment import SweepSizes
from dashlab.jobs.job import Job
from dashlab.jobs.queue import PATIENCE_SECONDS, Queue
from dashlab.records.errors import CancelledError
from dashlab.records.specs import Record
from dashlab.records.tasks import Task
from dashlab.ui.session import loaded as loading
from tests.support.workers import ANNOUNCE_AND_HANG, until, worker_of


class Room:
    """A job is named by its visitor's letter and a number, and runs until it is ended."""

    def __init__(self, places):
        self.now, self.jobs, self.starts, self.running, self.ends = 0.0, {}, [], set(), {}
        self.queue = Queue(lambda: places, lambda: self.now)

    def ask(self, *names, alone=False, watched=True, gives_way=False):
        for name in names:
            self.now += 0.001
            job = self.jobs[name] = Job(Record("cnn"), name[0] * watched, gives_way)
            self.ends[name] = threading.Event()
            threading.Thread(target=self._see_through, args=(name, job, alone), daemon=True).start()
            until(lambda: name in self.running or "queue" in job.progress.text)  # noqa: B023

    def _see_through(self, name, job, alone):
        def work(stop):
            self.starts.append(name)
            self.running.add(name)
            try:
                while not self.ends[name].wait(0.005):
                    if stop():
                        raise CancelledError
            finally:
                self.running.remove(name)

        try:
            self.queue.run(job, work, alone)
        except CancelledError as error:
            job.error = error
        job.finished.set()

    def end(self, name):
        self.now += 0.001
        self.ends[name].set()
        self.jobs[name].finished.wait()

    def runs(self, *names):
        until(lambda: self.running == set(names))

    def says(self, name):
        return self.jobs[name].progress.text


@pytest.fixture
def room():
    rooms = []
    yield lambda places: rooms.append(Room(places)) or rooms[-1]
    for job in rooms[0].jobs.values():
        job.cancelled.set()


def test_visitors_take_turns_and_see_their_place(room):
    room = room(1)
    room.ask("a1", "a2", "a3", "b1", "b2", "c1", "d1")
    room.runs("a1", "b1")
    line = ["c1", "d1", "a2", "b2", "a3"]
    assert list(map(room.says, line)) == [f"Number {place} of 5 in the queue" for place in range(1, 6)]
    room.jobs["d1"].cancelled.set()
    room.jobs["d1"].finished.wait()
    assert room.says("a2") == "Number 2 of 4 in the queue"
    for ended, running in (("a1", ("b1", "c1")), ("b1", ("c1", "a2")), ("c1", ("a2", "b2")), ("a2", ("b2", "a3"))):
        room.end(ended)
        room.runs(*running)
    assert "d1" not in room.starts


def test_one_visitors_heavy_jobs_leave_a_place_for_everyones_light_ones(room):
    room = room(2)
    room.ask("a1", "a2", "a3", "a4")
    for light in ("b1", "c1", "b2"):
        room.runs("a1", "a2")
        room.ask(light)
        room.runs("a1", "a2", light)
        room.end(light)


def test_a_job_that_nobody_waits_for_gives_way_to_every_other(room):
    room = room(1)
    room.ask("a1", "b1", gives_way=True)
    room.runs("a1")  # the other may not take the spare place
    room.ask("a2")
    assert room.says("a2") == "Number 1 of 2 in the queue"
    room.now += 1
    room.runs("a2")
    room.end("a2")
    room.runs("b1")
    room.jobs["b1"].gives_way = False  # its visitor has begun to wait for it
    room.ask("b2")
    room.now += 1
    assert not room.jobs["b1"].finished.wait(0.2)
    assert room.starts == ["a1", "a2", "b1"]


def test_a_job_that_proves_heavy_gives_up_the_spare_place_only_when_another_wants_it(room):
    room = room(1)
    room.ask("a1", "b1")
    room.now += 5 * PATIENCE_SECONDS
    room.ask("a2", "b2")
    assert not room.jobs["b1"].finished.wait(0.2)
    assert room.starts == ["a1", "b1"]
    for name in ("a2", "b2"):
        room.jobs[name].cancelled.set()
        room.jobs[name].finished.wait()
    room.ask("c1")
    room.runs("a1", "c1")
    until(lambda: "made way for quicker jobs" in room.says("b1"))
    room.end("c1")
    room.end("a1")
    room.runs("b1")
    room.end("b1")
    assert (room.starts, room.jobs["b1"].error) == (["a1", "b1", "c1", "b1"], None)


def test_joining_a_job_brings_it_forward_to_the_joiners_turn(room):
    room = room(1)
    room.ask("a1", "a2", "a3")
    room.jobs["a3"].add_visitor("b")
    room.runs("a1", "a3")


def test_a_timing_runs_alone(room):
    room = room(2)
    room.ask("a1")
    room.ask("b1", alone=True)
    room.ask("c1")
    assert room.says("b1") == "Number 1 of 2 in the queue. A timing waits for other jobs to end"
    room.end("a1")
    room.runs("b1")
    assert room.says("c1") == "Number 1 of 1 in the queue. A timing is under way"
    room.end("b1")
    room.runs("c1")
    assert not room.jobs["b1"].disturbed


@pytest.mark.parametrize("timing", ["a1", "b1"])
def test_nobody_waits_long_for_quiet_and_the_timing_says_so(room, timing):
    room = room(2)
    for name in ("a1", "b1"):
        room.ask(name, alone=name == timing)
    room.runs("a1")
    room.now += PATIENCE_SECONDS + 1
    room.runs("a1", "b1")
    assert [name for name, job in room.jobs.items() if job.disturbed] == [timing]


def test_with_nobody_watching_a_timing_waits_however_long_it_takes(room):
    room = room(2)
    room.ask("a1", watched=False)
    room.ask("a2", alone=True, watched=False)
    room.now += 100 * PATIENCE_SECONDS
    assert not room.jobs["a2"].finished.wait(0.2)
    assert room.starts == ["a1"]


def test_a_disturbed_timing_still_says_so_when_it_comes_from_the_cache(runner, model_file, monkeypatch):
    monkeypatch.setattr("dashlab.jobs.queue.PATIENCE_SECONDS", 0)
    heavy = runner.submit(Record(model_file(ANNOUNCE_AND_HANG)), visitor="a")
    worker_of(heavy.spec.model)
    spec = SweepSizes("matmul", {"m": 8, "k": 8}, "n", [8], "float32", "cpu")
    runner.submit(spec, visitor="b").result_path()
    runner.release(heavy)
    again = runner.submit(spec)
    assert (again.finished.is_set(), again.disturbed) == (True, True)


def test_thirty_visitors_who_ask_for_the_same_run_it_once(runner, model_file, tmp_path):
    count = tmp_path / "count"
    note = (
        f"import tempfile; print(tempfile.gettempdir(), file=open({str(count)!r}, 'a'), flush=True)"  # each job's own
    )
    spec, jobs = Record(model_file(top=note)), []
    threads = [threading.Thread(target=lambda n=n: jobs.append(runner.submit(spec, visitor=str(n)))) for n in range(30)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len({job.result_path() for job in jobs}) == len(set(count.read_text().split())) == 1
    assert len(jobs) == 30
    runner.forget(tmp_path)
    assert not jobs[0].path.exists()


class Numbers(Task[list[int]]):
    pass


def test_visitors_share_a_loaded_result_which_is_unloaded_past_the_limit(tmp_path, monkeypatch):
    def finished(name):
        job = Job(Numbers())
        job.path = tmp_path / name
        job.finished.set()
        return job

    def load(name, read=Job.result):
        return loading.loaded(finished(name), read)

    for name in "ab":
        (tmp_path / name).write_text("[1, 2, 3]")
    first, second = load("a"), load("b")
    assert load("a").value() is first.value()
    assert load("a", lambda job: tuple(job.result())).value() == (1, 2, 3)
    assert second.value() is not first.value()
    monkeypatch.setattr(loading, "_IN_USE_SECONDS", -1)
    loading.unload_beyond(len("[1, 2, 3]"))
    assert (first.in_memory, second.in_memory) == (True, False)
    assert second.value() == [1, 2, 3]
    (tmp_path / "a").write_text("[4]")
    assert load("a").value() == [4]
