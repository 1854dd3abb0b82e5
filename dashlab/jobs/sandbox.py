"""Runs a visitor's model under bubblewrap: no network, no other process, and none of the host's files."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from dashlab.allocators.compiled import store
from dashlab.jobs.folder import JobFolder
from dashlab.jobs.launch import WORKER_SETTINGS, Worker
from dashlab.records import limits

NO_SANDBOX = (
    "This server is shared and has no sandbox, so it does not run visitors' programs. Its host can install "
    "bubblewrap. ONNX files, Hugging Face configs, snapshots and saved runs still work."
)
_PACKAGE = Path(__file__).parents[1]
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives", "/sys/devices/system/cpu")
_SCRATCH_BYTES = 2**30
_MOST_PROCESSES = 512


def _confinement() -> list[str]:
    command = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--clearenv"]
    command += ["--proc", "/proc", "--dev", "/dev"]
    for scratch in ("/tmp", "/dev/shm"):  # in memory, which the supervisor cannot see
        command += ["--size", str(_SCRATCH_BYTES), "--tmpfs", scratch]
    libraries = [entry for entry in sys.path if entry.endswith("-packages")]
    for path in dict.fromkeys([*_SYSTEM, sys.base_prefix, sys.prefix, *libraries, str(_PACKAGE)]):
        command += ["--ro-bind-try", path, path]
    command += ["--ro-bind-try", str(store.folder()), f"/tmp/.cache/{store.FOLDER_NAME}"]  # the compiled allocators
    settings = {"PATH": "/usr/bin:/bin", "HOME": "/tmp", "USER": "visitor", "PYTHONPATH": str(_PACKAGE.parent)}
    for name, value in (settings | WORKER_SETTINGS | limits.in_force()).items():
        command += ["--setenv", name, value]
    return command


@cache
def sandbox_works() -> bool:
    """Installed is not enough: many containers and some distributions forbid the namespaces that it needs."""
    trial = [*_confinement(), "prlimit", sys.executable, "-c", ""]
    return bool(shutil.which("bwrap")) and subprocess.run(trial, capture_output=True).returncode == 0


class SandboxLauncher:
    def __init__(self, readable: list[Path]) -> None:
        self._readable = readable

    def start(self, folder: JobFolder) -> Worker:
        command = _confinement()
        for path in map(str, self._readable):
            command += ["--ro-bind", path, path]
        command += ["--bind", str(folder.path), str(folder.path), "--remount-ro", "/", "--remount-ro", "/dev"]
        command += ["--chdir", "/tmp", "prlimit", f"--nproc={_MOST_PROCESSES}", "--core=0"]
        command += [sys.executable, "-P", "-m", "dashlab.jobs.worker", str(folder.path)]
        with folder.output.open("ab") as output:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env={})

        def exit_status() -> int | None:
            status = process.poll()
            return 128 - status if status and status > 128 else status  # how bubblewrap passes on a signal

        return Worker(process.pid, exit_status)
