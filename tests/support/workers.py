"""Ways to find a job's worker process, and to wait for it."""

import time
from pathlib import Path

import psutil

WHEN_REAL = "if x.device.type == 'cpu': "  # and not in the check beforehand that the model fits


ANNOUNCE_AND_HANG = WHEN_REAL + "open(__file__ + '.pid', 'w').write(f'{os.getpid()}\\n'); time.sleep(600)"


def worker_of(model):
    path = Path(f"{model}.pid")
    while not (path.exists() and path.read_text().endswith("\n")):
        time.sleep(0.02)
    return psutil.Process(int(path.read_text()))


def is_gone(process):
    return not psutil.wait_procs([process], timeout=5)[1] or process.status() == psutil.STATUS_ZOMBIE


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value
