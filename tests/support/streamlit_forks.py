"""Fresh Streamlit servers that are forked from one process, which has done their imports and nothing else."""

import json
import os
import subprocess
import sys
from contextlib import AbstractContextManager

import psutil

from tests.support.places import ROOT


class StreamlitForks(AbstractContextManager):
    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._parent = subprocess.Popen([sys.executable, "-m", __name__], cwd=ROOT, text=True, **pipes)

    def start(self, arguments, cwd, env, stdout, stderr):
        """As `subprocess.Popen`, with the arguments of the `streamlit` command."""
        print(json.dumps([arguments, str(cwd), env, stdout.name]), file=self._parent.stdin, flush=True)
        return _Fork(int(self._parent.stdout.readline()))

    def __exit__(self, *_):
        self._parent.communicate()


class _Fork(psutil.Process):
    def poll(self):
        return None if self.is_running() else 1

    def kill(self):
        if self.is_running():
            super().kill()


def _fork_on_request():
    import signal

    import pandas  # noqa: F401
    from streamlit.web import cli

    from dashlab.jobs import launch

    launch.fastest_launcher = launch.FreshLauncher  # or each server would load torch for jobs that are in the cache
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if pid := os.fork():
            print(pid, flush=True)
            continue
        arguments, cwd, environment, log = json.loads(line)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.chdir(cwd)
        os.environ.update(environment)
        for stream in (1, 2):
            os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
        cli.main(arguments, prog_name="streamlit")


if __name__ == "__main__":
    _fork_on_request()
