"""The worker process: does one job, and leaves its result or its error in the job's folder."""

import contextlib
import gc
import importlib
import os
import pkgutil
import sys
import tempfile
import traceback
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import msgspec

from dashlab.formats.kernel_cache import close_kernel_cache
from dashlab.formats.run_reader import load_run
from dashlab.formats.run_writer import save_run
from dashlab.jobs.folder import JobError, JobFolder, Request, decode_spec
from dashlab.jobs.processes import Family, adopt_orphans
from dashlab.jobs.scripts.hub_files import ask_server_for_models
from dashlab.jobs.scripts.placing import place_script
from dashlab.jobs.sources import SourceWatcher
from dashlab.jobs.validation import own_model_of, writes_real_files
from dashlab.records.errors import DashlabError
from dashlab.records.run import Run
from dashlab.records.specs import FollowUp, RunScript
from dashlab.records.tasks import Progress


def preload() -> None:
    """Imports what is slow to import, for workers that are forked from this process."""
    modules = ["dashlab.engine.running.model_jobs", "torch._dynamo", "numpy.ma"]  # np.unique imports the last
    for feature in pkgutil.iter_modules([str(Path(__file__).parents[1] / "features")], "dashlab.features."):
        modules += getattr(importlib.import_module(feature.name), "PRELOAD", [])
    for module in modules:
        importlib.import_module(module)
    pkgutil.resolve_name("dashlab.engine.virtual.gpu:prepare")()


def work(folder: JobFolder) -> NoReturn:
    watcher, status = SourceWatcher(), 0
    try:
        request = folder.read_request()
        if not request.attached:
            _redirect_output(folder)
        adopt_orphans()
        if not (request.attached and writes_real_files(decode_spec(request.spec))):
            # So that its files, and those of the programs that it starts, are removed however it ends.
            os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=folder.path)
        _do(request, folder, watcher)
    except DashlabError as error:
        status = 1
        folder.write("error", JobError.of(error))
    except BaseException:
        traceback.print_exc()
        status = 1
    finally:
        try:
            sources = watcher.sources()
            Family(os.getpid()).kill()
            close_kernel_cache()
            folder.write("sources", sources)
            sys.stdout.flush()
            sys.stderr.flush()
            folder.write("status", status)  # so that nobody waits while the system takes back this process's memory
        finally:
            os._exit(status)  # tearing down millions of objects, or waiting for a model's threads, would gain nothing


def _do(request: Request, folder: JobFolder, watcher: SourceWatcher) -> None:
    so_far = ""

    def report(fraction: float, text: str) -> None:
        with contextlib.suppress(PermissionError):  # Windows cannot replace a file while it is being read
            folder.write("progress", Progress(fraction, text, so_far))

    def as_json(result: object) -> bytes:
        return msgspec.json.encode(result).replace(msgspec.json.encode(request.moved_under)[1:-1], b"")

    def show(part: object) -> None:
        """It goes out with the next report."""
        nonlocal so_far
        so_far = as_json(part).decode()

    spec = decode_spec(request.spec)
    own_model = own_model_of(spec)
    hidden_prefix = request.moved_under
    if isinstance(spec, RunScript):
        spec, hidden_prefix = place_script(replace(spec, job_folder=str(folder.path)), request)
        if request.hub_folder:
            ask_server_for_models(folder, Path(request.hub_folder))
    elif request.moved_under and own_model:
        os.chdir(own_model.parent)  # where the files that it names have been put
    report(0, "Loading libraries")
    function = pkgutil.resolve_name(spec.done_by)
    gc.freeze()  # torch's own objects need not be searched for tensors
    if own_model:
        watcher.watch(listings=isinstance(spec, RunScript))
    if isinstance(spec, FollowUp):
        report(0, "Replaying")
        result = function(spec, load_run(Path(request.input_path)), report)
    elif isinstance(spec, RunScript):
        report(0, "Starting the script")
        result = function(spec, report)
    else:
        report(0, "Loading the model" if spec.model_to_load() else "Working")
        result = function(spec, report, show) if spec.comes_in_parts else function(spec, report)
    if isinstance(result, Run):
        save_run(_without(hidden_prefix, result), folder.result, compress=False)
    else:
        folder.result.write_bytes(as_json(result))


def _without(prefix: str, run: Run) -> Run:
    """With paths as they are on the user's machine."""
    if not prefix:
        return run
    stacks = [
        tuple(frame._replace(file=frame.file.removeprefix(prefix)) for frame in stack)
        for stack in run.trace.stack.values
    ]
    return replace(
        run,
        source=replace(run.source, error=run.source.error.replace(prefix, "")),
        trace=replace(run.trace, stack=replace(run.trace.stack, values=stacks)),
        warnings=[warning.replace(prefix, "") for warning in run.warnings],
        assumptions=[assumption.replace(prefix, "") for assumption in run.assumptions],
    )


def _redirect_output(folder: JobFolder) -> None:
    with folder.output.open("ab") as output, Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)


if __name__ == "__main__":
    work(JobFolder(Path(sys.argv[1])))
