"""`dashlab.record` never ends the job, and keeps what it can however the job ends."""

import _thread
import errno
import gc
import json
import signal
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn

import dashlab
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.growth import find_growth
from dashlab.analysis.opening.files import open_file
from dashlab.engine.recording import call_sites, destination, ledger, profiler, recorder
from dashlab.engine.recording.destination import Rank, path_of_rank

# How each job would end with no recording, and how many of its eight steps it gets through.
JOBS = {
    "terminated": (-signal.SIGTERM, 5),
    "hung_up": (-signal.SIGHUP, 5),
    "given_notice": (-signal.SIGUSR1, 5),
    "under_nohup": (0, 8),
    "with_faulthandler": (0, 8),
    "faulthandler_is_registered_in_the_block": (0, 8),
    "handler_exits_at_once": (7, 5),
    "handler_is_installed_in_the_block": (7, 5),
    "handler_calls_the_one_before": (0, 8),
    "terminated_in_backward": (-signal.SIGTERM, 5),
    "stuck_in_native_code": (-signal.SIGTERM, 5),
    "group_with_workers_is_terminated": (-signal.SIGTERM, 5),
    "child_is_terminated": (0, 8),
}


@pytest.fixture
def path(tmp_path):
    """Also checks that the recording leaves the interpreter as it found it."""

    def state():
        handlers = [id(signal.getsignal(number)) for number in signal.valid_signals()]
        return sys.gettrace(), gc.isenabled(), list(gc.callbacks), torch.autograd._profiler_enabled(), handlers

    gc.freeze()  # the recorder then searches only the test's own objects
    before = state()
    yield tmp_path / "run.dashlab"
    gc.unfreeze()
    assert state() == before


def load(path):
    return open_file(path, path.name)


def steps_in(path):
    """Step `k` of these loops makes 1000 + `k` floats."""
    trace = load(path).trace
    return [size // 4 - 1000 for size in trace.size[trace.birth > 0].tolist() if 4000 <= size < 4400]


def loop(path, midway=lambda: None, **options):
    with dashlab.record(path, **options) as run:
        for step in range(8):
            if step == 5:
                midway()
            torch.ones(1000 + step)
            run.step()
    assert step == 7


@pytest.fixture(scope="module")
def ended(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    command = [sys.executable, Path(__file__).with_name("recorded_jobs.py"), folder, *JOBS, "spawned"]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return folder, json.loads(result.stdout.splitlines()[-1])


@pytest.mark.parametrize("job", JOBS)
def test_a_signal_does_what_it_would_have_done_and_the_recording_is_saved(ended, job):
    (folder, statuses), (status, steps) = ended, JOBS[job]
    path = folder / f"{job}.dashlab"
    assert (statuses[job], steps_in(path)) == (status, list(range(steps)))
    assert any("received SIG" in warning for warning in load(path).warnings) == (steps < 8)


def test_the_recording_goes_on_after_a_handler_that_returns(path):
    saved_then = []

    def handler(*_):
        saved_then.append(steps_in(path))

    before = signal.signal(signal.SIGTERM, handler)
    loop(path, lambda: signal.raise_signal(signal.SIGTERM))
    assert signal.signal(signal.SIGTERM, before) is handler
    assert (saved_then, steps_in(path)) == ([list(range(5))], list(range(8)))


@pytest.mark.parametrize(
    ("owner", "name"), [(call_sites, "frame_at"), (ledger.Ledger, "read")], ids=["in the tracer", "in a restart"]
)
def test_what_a_handler_raises_inside_the_recorder_reaches_the_job(path, monkeypatch, owner, name):
    def time_out(*_):
        raise TimeoutError

    def signal_once(*arguments):
        monkeypatch.setattr(owner, name, original)
        signal.raise_signal(signal.SIGUSR2)
        return original(*arguments)

    original, before = getattr(owner, name), signal.signal(signal.SIGUSR2, time_out)
    monkeypatch.setattr(recorder, "SHORTEST_WINDOW_S", 0)
    with pytest.raises(TimeoutError):
        loop(path, lambda: (monkeypatch.setattr(owner, name, signal_once), nn.ReLU()(torch.ones(1))))
    signal.signal(signal.SIGUSR2, before)
    assert steps_in(path)[:5] == list(range(5))


def test_ctrl_c_during_a_garbage_collection_ends_the_job(path):
    class Interrupting:
        __del__ = staticmethod(_thread.interrupt_main)  # no Python code, so the signal waits for the collection's end

    def collect():
        garbage = Interrupting()
        garbage.itself = garbage
        del garbage
        gc.collect(0)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    others = gc.callbacks[:]  # such as hypothesis's, which would swallow the interrupt with or without a recording
    gc.callbacks.clear()
    try:
        with pytest.raises(KeyboardInterrupt):
            loop(path, collect)
    finally:
        gc.callbacks[:0] = others
        signal.signal(signal.SIGINT, before)
    assert steps_in(path) == list(range(5))


def test_a_library_that_looks_for_a_handler_finds_none(path):
    with dashlab.record(path):
        assert signal.getsignal(signal.SIGUSR1) in (None, signal.SIG_DFL)


def test_recording_in_another_thread(path):
    thread = threading.Thread(target=loop, args=[path])
    thread.start()
    thread.join()
    assert steps_in(path) == list(range(8))


@pytest.mark.parametrize("value", ["lots", "1e6", "-1"])
@pytest.mark.parametrize("variable", ["DASHLAB_MAX_EVENTS", "DASHLAB_MAX_STEPS", "DASHLAB_MAX_CUDA_HISTORY"])
def test_a_bad_limit_is_named_and_ignored(path, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.warns(UserWarning, match=f"{variable} is '{value}'"):
        loop(path)
    monkeypatch.delenv(variable)
    assert steps_in(path) == list(range(8))


@pytest.mark.parametrize("device", ["mps", "gpu0"])
def test_a_device_that_cannot_be_recorded_leaves_the_host(path, device):
    with pytest.warns(UserWarning, match="Only the host's memory"):
        loop(path, device=device)
    assert (steps_in(path), load(path).source.traits[-1]) == (list(range(8)), "host memory only")


@pytest.mark.parametrize(
    ("backend", "variables", "cause"),
    [
        ("cudaMallocAsync", {}, "no memory history under the allocator backend cudaMallocAsync"),
        ("native", {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}, "caching allocator is off"),
        ("native", {"DASHLAB_MAX_CUDA_HISTORY": "0"}, "holds no allocation"),
    ],
)
def test_an_allocator_with_no_history_leaves_the_host_and_no_verdict(path, monkeypatch, backend, variables, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: backend)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.warns(UserWarning, match=cause):
        loop(path)
    assert "host memory only" in load(path).source.traits
    assert find_growth(AnalysedRun(load(path))).text.startswith("Cannot tell")


def test_a_warning_is_shown_and_is_no_error_whatever_the_filters(path):
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("error")
        with dashlab.record(path) as run:
            run.step(split="train", seq=3)
    assert [str(warning.message) for warning in shown] == ["step() left out split, which is not a whole number."]
    assert load(path).trace.shapes[0] == {"seq": 3}


def test_a_missing_folder_is_reported_at_once_and_the_run_is_saved_elsewhere(path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(path.parent))
    with pytest.warns(UserWarning, match="there is no folder") as shown:
        loop(path.parent / "missing" / path.name, midway=lambda: shown[0])
    [spare] = path.parent.iterdir()
    assert (str(spare) in str(shown[1].message), steps_in(spare)) == (True, list(range(8)))


def test_a_full_disk_keeps_the_earlier_file(path, monkeypatch):
    def fill(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_text("earlier")
    monkeypatch.setattr("numpy.save", fill)
    with pytest.warns(UserWarning, match="was not saved.*No space left"):
        loop(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (call_sites, "frame_at"),
        (call_sites, "is_model_code"),
        (recorder, "weights_of"),
        (recorder.Recorder, "_on_model_return"),
        (ledger.Ledger, "_on_allocation"),
        (profiler.ProfilerWindow, "_walk"),
        (profiler, "new_profile"),
    ],
)
def test_a_fault_in_the_recorder_keeps_the_steps_before_it(path, monkeypatch, owner, name):
    def fail_once_armed(*arguments, **options):
        return 1 / 0 if armed else original(*arguments, **options)

    original, armed = getattr(owner, name), []
    monkeypatch.setattr(owner, name, fail_once_armed)
    monkeypatch.setattr(recorder, "SHORTEST_WINDOW_S", 0)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        loop(path, lambda: (armed.append(True), nn.ReLU()(torch.ones(1))))
    assert steps_in(path)[:5] == list(range(5))


def test_a_profiler_that_is_running_keeps_working(path):
    with torch.profiler.profile() as own, pytest.warns(UserWarning, match="Nothing is recorded"):
        loop(path)
    assert [event.name for event in own.events()].count("aten::ones") == 8


def test_a_profiler_that_starts_in_the_block_works_and_ends_the_recording(path):
    def profile():
        with torch.profiler.profile() as own:
            torch.zeros(3)
        assert "aten::zeros" in [event.name for event in own.events()]

    with pytest.warns(UserWarning, match="another profiler started"):
        loop(path, profile)
    assert steps_in(path) == list(range(5))


def test_an_inner_recording_leaves_the_outer_one_whole(path):
    with pytest.warns(UserWarning, match="another recording is running"):
        loop(path, lambda: loop(path.with_name("inner.dashlab")))
    assert (steps_in(path), list(path.parent.iterdir())) == ([0, 1, 2, 3, 4, *range(8), 5, 6, 7], [path])


WITHOUT_UNIX = """
import os, signal, sys, torch, psutil
for name in "fork register_at_fork pread pwrite O_NOFOLLOW killpg setsid chown fchmod getuid mkfifo".split():
    delattr(os, name)
for name in "SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGXCPU SIGCHLD SIGALRM SIGKILL pthread_sigmask setitimer".split():
    delattr(signal, name)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
sys.modules["platform"].libc_ver = lambda: ("", "")
import dashlab
with dashlab.record(sys.argv[1], device="cpu") as run:
    for step in range(8):
        torch.ones(1000 + step)
        run.step()
"""


def test_it_needs_nothing_that_windows_lacks(path):
    path.write_text("an earlier file, whose mode is kept")
    result = subprocess.run([sys.executable, "-c", WITHOUT_UNIX, path], capture_output=True, text=True)
    assert (result.returncode, result.stderr, steps_in(path)) == (0, "", list(range(8)))


def plain(model):
    for _ in range(300):
        model(torch.ones(1000))


def annotated(model):
    with torch.profiler.record_function("epoch"):
        plain(model)


@torch.no_grad()
def with_no_module(model):
    for _ in range(300):
        torch.ones(1000).relu()


@pytest.mark.parametrize("job", [plain, annotated, with_no_module])
def test_with_no_step_the_profiler_holds_a_small_part_of_the_run_at_a_time(path, monkeypatch, job):
    def read(self, events, notes):
        held.append(len(events))
        original(self, events, notes)

    held, original = [], ledger.Ledger.read
    monkeypatch.setattr(ledger.Ledger, "read", read)
    monkeypatch.setattr(call_sites, "_LINES_IN_WINDOW", 100)
    with dashlab.record(path, device="cpu"):
        job(nn.ReLU())
    assert max(held) < sum(held) / 4
    trace = load(path).trace
    assert (len(steps_in(path)), trace.events) == (600, 1200)


def test_the_profiler_is_not_restarted_under_an_operator(path, monkeypatch):
    class Repeat(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            plain(nn.ReLU())
            return x

    monkeypatch.setattr(call_sites, "_LINES_IN_WINDOW", 10)
    with dashlab.record(path, device="cpu"):
        Repeat.apply(torch.ones(1))
        torch.ones(1001)
    assert (steps_in(path), load(path).warnings) == ([0] * 600 + [1], [])

    monkeypatch.setattr(call_sites, "may_be_under_operator", lambda *_: False)
    with pytest.warns(UserWarning, match="inside an operator"), dashlab.record(path, device="cpu"):
        Repeat.apply(torch.ones(1))


def test_with_no_step_the_file_keeps_within_the_limit_on_events(path, monkeypatch):
    monkeypatch.setenv("DASHLAB_MAX_EVENTS", "101")
    with pytest.warns(UserWarning, match="DASHLAB_MAX_EVENTS"), dashlab.record(path, device="cpu"):
        plain(nn.ReLU())
    assert load(path).trace.events == 101


@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": "2", "LOCAL_RANK": "0", "WORLD_SIZE": "4", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"},
        {"SLURM_PROCID": "2", "SLURM_STEP_NUM_TASKS": "4"},
        {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4"},
    ],
    ids=["torchrun under srun", "srun", "mpirun"],
)
def test_each_rank_has_its_own_file(path, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    loop(path)
    [saved] = path.parent.iterdir()
    assert (saved.name, load(saved).source.traits[-1]) == ("run.rank2.dashlab", "rank 2")


def test_spawned_processes_have_their_own_files(ended):
    names = ["spawned.dashlab", "spawned.rank1.dashlab", "spawned.rank2.dashlab"]
    assert [len(steps_in(ended[0] / name)) for name in names] == [3, 4, 5]


def test_a_script_that_sbatch_runs_once_has_no_rank(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setenv("SLURM_NTASKS", "8")
    assert destination.find_rank() is None


@pytest.mark.parametrize("name", ["run", "run-2024", "exp2", "lora-rank8", "rank3/run"])
def test_one_rank_keeps_a_shared_path_and_none_collide(name):
    path = Path(f"{name}.dashlab")
    paths = {path_of_rank(path, Rank(number, 16)) for number in range(16)}
    assert (len(paths), path in paths) == (16, True)


@pytest.mark.parametrize("name", ["run{}.dashlab", "rank_{}/run.dashlab", "rank{}-v2.dashlab"])
def test_a_path_that_holds_the_rank_is_kept(name):
    assert all(path_of_rank(path := Path(name.format(number)), Rank(number, 4)) == path for number in range(4))
