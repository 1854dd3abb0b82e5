"""A real Dask scheduler and two workers, all on loopback. One of them declares a GPU, which it need not have."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec

import psutil
import pytest

from benchmarks.visitor import Visitor, websocket
from dashlab.features.convolutions.records import Grid, TimeConvolutions
from dashlab.features.sizing.records import InferShapes
from dashlab.jobs.cluster import host
from dashlab.jobs.cluster.connection import Connection
from dashlab.jobs.cluster.host import Cluster, needs_gpu
from dashlab.jobs.cluster.needed_files import needed_files
from dashlab.jobs.runner import Runner
from dashlab.jobs.sandbox import sandbox_works
from dashlab.records.errors import CancelledError, InputError, WorkerError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Describe, Open, Record, Replay, RunScript
from tests.support.harness import DASHLAB, serving
from tests.support.loops import awaited
from tests.support.places import DATA, ROOT, need
from tests.support.workers import WHEN_REAL, is_gone, until

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def need_dask():
    need(find_spec("distributed"), "needs Dask: pip install 'dashlab[cluster]'")


@contextmanager
def dask(folder, name, *arguments):
    environment = os.environ | {
        "DASHLAB_CACHE_DIR": str(folder / name),
        "DASHLAB_MAX_JOB_OUTPUT": "1MiB",
        "DASK_TEMPORARY_DIRECTORY": str(folder),
        "PYTHONPATH": str(ROOT),
        "TMPDIR": str(folder),
        "WORKER_NAME": name,
    }
    with (folder / f"{name}.log").open("w") as log:
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        process = subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def dask_cluster(folder):
    """The scheduler's address, and the processes by name."""
    with ExitStack() as stack:
        file = folder / "scheduler.json"
        arguments = ("scheduler", "--port", "0", "--scheduler-file", str(file))
        processes = {"scheduler": stack.enter_context(dask(folder, "scheduler", *arguments))}
        address = json.loads(until(lambda: file.exists() and file.read_text().endswith("}") and file.read_text()))
        for name, extra in (("plain", []), ("gpu", ["--resources", "GPU=1"])):
            arguments = ("worker", address["address"], "--no-nanny", "--nthreads", "1", *extra)
            processes[name] = stack.enter_context(dask(folder, name, *arguments))
        yield address["address"], processes


@pytest.fixture(scope="module")
def _clusters(tmp_path_factory):
    need_dask()

    @cache
    def start():
        folder = tmp_path_factory.mktemp("cluster")
        address, processes = stack.enter_context(dask_cluster(folder))
        found = Cluster(Connection(address))
        stack.callback(found.connection.close)
        found.folder, found.processes = folder, processes
        until(lambda: len(found.connection.workers) == 2)
        return found

    with ExitStack() as stack:
        yield start


@pytest.fixture
def cluster(_clusters):
    """The same one, until a test kills part of it."""
    if any(process.poll() is not None for process in _clusters().processes.values()):
        _clusters.cache_clear()
    return _clusters()


@pytest.fixture
def remote(cluster, tmp_path, monkeypatch):
    """With a cache of its own, so that no result is one that was made here."""
    with monkeypatch.context() as patch:
        patch.setenv("DASHLAB_CACHE_DIR", str(tmp_path / "cache"))
        return Runner(cluster)


def announcing(folder, then="time.sleep(600)"):
    """A forward pass that writes its process id in a file named after its Dask worker."""
    return f"{WHEN_REAL}open({str(folder)!r} + '/' + os.environ['WORKER_NAME'], 'w').write(f'{{os.getpid()}} '); {then}"


def announced(path):
    return psutil.Process(int(until(lambda: path.exists() and path.read_text())))


def test_everything_listens_on_loopback_alone(cluster):
    for process in cluster.processes.values():
        links = psutil.Process(process.pid).net_connections()
        assert {link.laddr.ip for link in links if link.status == "LISTEN"} == {"127.0.0.1"}


def test_jobs_give_the_same_results_as_here_and_leave_nothing_there(cluster, remote, runner, model_file, tmp_path):
    (tmp_path / "scale.txt").write_text("3")
    (tmp_path / "helper.py").write_text(
        "import pathlib\nSCALE = int(pathlib.Path(__file__).with_name('scale.txt').read_text())\n"
    )
    # The worker shares this machine's disk, so the model makes sure that it is a copy.
    top = f"import helper; assert ('WORKER_NAME' in os.environ) != (helper.__file__ == {str(tmp_path / 'helper.py')!r})"
    record = Record(model_file("return self.linear(x).repeat(helper.SCALE, 1)", top), ShapeStream(seed=2))
    for spec in (record, Replay(record, AllocatorChoice("pool")), Open(str(DATA / "format-1.dashlab"), "old")):
        there, here = remote.submit(spec).result(), runner.submit(spec).result()
        assert (there.source, there.trace.stack.values) == (here.source, here.trace.stack.values)
        for column in ("size", "birth", "death"):
            assert getattr(there.trace, column).tolist() == getattr(here.trace, column).tolist()
        assert there.placement.address.tolist() == here.placement.address.tolist()
    shapes = InferShapes(record)
    assert remote.submit(shapes).result_path().read_bytes() == runner.submit(shapes).result_path().read_bytes()
    assert list(cluster.folder.glob("dashlab-scratch-*"))
    until(lambda: not list(cluster.folder.glob("dashlab-scratch-*/tmp*")))
    assert not list(cluster.folder.glob("*/results/*"))

    done = remote.submit(record)
    assert done.finished.is_set()
    (tmp_path / "scale.txt").write_text("50")
    assert done.outdated


def test_a_script_takes_its_data_there_and_its_output_comes_back(remote, tmp_path):
    (tmp_path / "rows.txt").write_text("300")
    (script := tmp_path / "train.py").write_text(
        "import os, sys, torch\n"
        f"print(os.environ['WORKER_NAME'], 'reads a copy:', sys.argv[1] != {str(tmp_path / 'rows.txt')!r})\n"
        "held = torch.empty(int(open(sys.argv[1]).read()), 2**20, dtype=torch.uint8, device='cuda')\n"
    )
    job = remote.submit(RunScript(str(script), [str(tmp_path / "rows.txt")], str(tmp_path)))
    trace = job.result().trace
    assert (trace.size.tolist(), trace.stack[0][0].file) == ([300 * 2**20], str(script))
    assert job.output == "plain reads a copy: True\n"


def test_progress_cancelling_and_the_workers_limits_hold(remote, model_file, tmp_path):
    job = remote.submit(Record(model_file(announcing(tmp_path))))
    process = announced(tmp_path / "plain")
    until(lambda: job.progress.text == "Running step 1 of 1 (rows=4)")
    remote.release(job)
    with pytest.raises(CancelledError):
        job.result()
    assert is_gone(process)
    with pytest.raises(WorkerError, match=r"printed too much.*1 MiB"):
        remote.submit(Record(model_file("while True: print('x' * 9999)"))).result()


def test_a_shared_servers_models_are_sandboxed_there(cluster, model_file):
    need(sandbox_works(), "needs bubblewrap, and permission to make namespaces")
    spec = Describe(model_file(top=f"open({str(cluster.folder / 'scheduler.json')!r})"))
    with pytest.raises(InputError, match="FileNotFoundError"):
        Runner(cluster, shared=True).submit(spec).result_path()


def test_a_cuda_job_goes_to_the_worker_that_declares_a_gpu(cluster, remote, model_file, monkeypatch):
    model = model_file()
    chosen = []
    monkeypatch.setattr(
        host, "run_on", lambda _, worker, job, result, **rest: chosen.append(worker) or result.write_text("{}")
    )
    for device in ("cuda", "cpu"):
        remote.submit(Record(model, device=device)).result_path()
    assert [cluster.connection.workers[worker] for worker in chosen] == [True, False]


def test_a_dashboard_on_a_machine_without_a_gpu_offers_the_clusters(cluster, tmp_path):
    async def choices():
        async with websocket(server.port) as socket:
            visitor = Visitor(socket, "padding")
            await visitor.open()
            return [option.content for option in visitor.find("button_group", "run_on")[0].options]

    with serving(tmp_path, [*DASHLAB, "--scheduler", cluster.connection.address]) as server:
        assert awaited(choices()) == ["cpu", "cuda", "predicted"]
        children = psutil.Process(server.process.pid).children()
        assert [child for child in children if "dashlab.jobs.janitor" not in child.cmdline()] == []
    assert "Workers now: 2, with a GPU: 1." in server.log.read_text()


def test_a_worker_with_another_dashlab_is_refused(remote, monkeypatch):
    monkeypatch.setattr("dashlab.jobs.cluster.dispatch.source_digest", lambda: "older")
    with pytest.raises(InputError, match="another version of dashlab"):
        remote.submit(Record("cnn")).result()


@pytest.mark.thorough
def test_a_killed_workers_job_is_retried_and_then_fails_clearly(cluster, remote, model_file, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "WORKER_WAIT_SECONDS", 1)
    job = remote.submit(
        Record(model_file(announcing(tmp_path, "time.sleep(600 * (os.environ['WORKER_NAME'] != 'gpu'))")))
    )
    orphan = announced(tmp_path / "plain")
    cluster.processes["plain"].kill()
    cluster.processes["plain"].wait()
    assert job.result().trace.shapes == [{"rows": 4}]
    assert is_gone(orphan)

    (tmp_path / "gpu").unlink()
    job = remote.submit(Record(model_file(announcing(tmp_path))))
    announced(tmp_path / "gpu")
    cluster.processes["gpu"].kill()
    with pytest.raises(WorkerError, match=r"lost the job's worker, tcp://127.0.0.1:\d+, and has no other"):
        job.result()
    until(lambda: not cluster.connection.workers)
    with pytest.raises(InputError, match=r"no worker that declares a GPU.*--resources GPU=1"):
        remote.submit(Record("cnn", device="cuda")).result()
    cluster.processes["scheduler"].kill()
    until(lambda: not cluster.connection.connected)
    with pytest.raises(WorkerError, match="no longer answers"):
        remote.submit(Record("cnn")).result()


def test_which_jobs_need_a_gpu():
    cuda = Record("cnn", device="cuda")
    assert all(map(needs_gpu, [cuda, InferShapes(cuda), TimeConvolutions(Grid([8], [3], device="cuda"))]))
    predicted = Record("cnn", device="cuda", predict=True)
    assert not any(map(needs_gpu, [Record("cnn"), predicted, Replay(cuda, AllocatorChoice()), Describe("cuda")]))


def test_a_model_travels_with_what_it_imports_and_names_and_nothing_else(tmp_path):
    needed = {
        "project/net/model.py": "import torch, net.parts.block\nfrom . import sizes\nopen('../../secret.txt')",
        "project/net/__init__.py": "",
        "project/net/sizes.py": "from .parts.more import X\nFILE = 'data/sizes.json'; LONG = 'x' * 9 + '\\0'",
        "project/net/data/sizes.json": "{}",
        "project/net/parts/block.py": "syntax error (",
        "project/net/parts/more.py": "",
    }
    for name, text in (needed | {"project/net/unused.py": "", "project/notes.txt": "", "secret.txt": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    sent = needed_files(Record(str(tmp_path / "project/net/model.py")), shared=False)
    assert {path.relative_to(tmp_path).as_posix() for path in sent} == set(needed)


def test_serve_says_when_there_is_no_scheduler_or_no_dask(cli, monkeypatch):
    need_dask()
    monkeypatch.setattr("dashlab.jobs.cluster.connection._CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for wrong in (address, f"nonsense://{address}", "127.0.0.1:port"):
            status, _, error = cli("serve", "--scheduler", wrong)
            assert (status, f"Cannot reach a Dask scheduler at {wrong}" in error) == (2, True)
        monkeypatch.setitem(sys.modules, "distributed", None)
        status, _, error = cli("serve", "--scheduler", address)
    assert (status, "pip install 'dashlab[cluster]'" in error) == (2, True)
