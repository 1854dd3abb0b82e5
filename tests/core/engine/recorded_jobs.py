"""Jobs that need a process of their own. `python recorded_jobs.py FOLDER JOB...` forks each and prints its status."""

import ctypes
import faulthandler
import gc
import json
import os
import signal
import sys
import threading
from pathlib import Path

import torch

import dashlab
from dashlab.engine.recording import recorder, signals


def train(path, then, steps=5):
    """Five steps, `then`, and three more."""
    with dashlab.record(path, device="cpu") as run:
        for step in range(steps + 3):
            if step == steps:
                then()
            torch.ones(1000 + step)
            run.step()


def send(number):
    return lambda: os.kill(os.getpid(), number)


def default_action(path, number):
    signal.signal(number, signal.SIG_DFL)
    train(path, send(number))


def terminated(path):
    default_action(path, signal.SIGTERM)


def hung_up(path):
    default_action(path, signal.SIGHUP)


def given_notice(path):
    default_action(path, signal.SIGUSR1)


def under_nohup(path):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    train(path, send(signal.SIGHUP))


def with_faulthandler(path):
    with path.with_suffix(".txt").open("w") as file:
        faulthandler.register(signal.SIGUSR1, file)
        train(path, send(signal.SIGUSR1))


def faulthandler_is_registered_in_the_block(path):
    def register():
        faulthandler.register(signal.SIGUSR1, file)
        recorder.SHORTEST_WINDOW_S = 0

    with path.with_suffix(".txt").open("w") as file:
        train(path, register)
        send(signal.SIGUSR1)()


def handler_exits_at_once(path):
    signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
    train(path, send(signal.SIGTERM))


def handler_is_installed_in_the_block(path):
    train(path, lambda: (signal.signal(signal.SIGTERM, lambda *_: os._exit(7)), send(signal.SIGTERM)()))


def handler_calls_the_one_before(path):
    def install_and_send():
        before = signal.signal(signal.SIGTERM, lambda *arguments: callable(before) and before(*arguments))
        send(signal.SIGTERM)()

    train(path, install_and_send)


def terminated_in_backward(path):
    def backward():
        weight = torch.ones(3, requires_grad=True)
        weight.register_hook(lambda _: send(signal.SIGTERM)())
        weight.sum().backward()

    train(path, backward)


def stuck_in_native_code(path):
    def deadlock():
        mutex, libc = ctypes.create_string_buffer(128), ctypes.CDLL(None)
        libc.pthread_mutex_lock(mutex)
        threading.Thread(target=terminate_once_contended, args=[mutex]).start()
        libc.pthread_mutex_lock(mutex)

    def terminate_once_contended(mutex):
        while mutex.raw[0] != 2:
            os.sched_yield()
        send(signal.SIGTERM)()

    signals.STUCK_AFTER_S = 0.01
    recorder.SHORTEST_WINDOW_S = 0
    train(path, deadlock)


class Worker(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, _):
        return bool(sys.gettrace() or torch.autograd._profiler_enabled() or not gc.isenabled())


def group_with_workers_is_terminated(path):
    def load_and_terminate():
        batches = iter(torch.utils.data.DataLoader(Worker(), num_workers=2))
        assert not next(batches), "a worker is being recorded"
        os.killpg(0, signal.SIGTERM)

    os.setsid()
    train(path, load_and_terminate)


def child_is_terminated(path):
    def fork():
        if not (child := os.fork()):
            send(signal.SIGTERM)()
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM
        assert not path.exists()

    train(path, fork)


def spawned(path):
    torch.multiprocessing.start_processes(lambda i: train(path, int, steps=i), nprocs=3, start_method="fork")


def main(folder, *jobs):
    assert dashlab.record
    gc.freeze()
    statuses = {}
    for job in jobs:
        if not (child := os.fork()):
            globals()[job](Path(folder, f"{job}.dashlab"))
            os._exit(0)
        statuses[job] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(json.dumps(statuses))


if __name__ == "__main__":
    main(*sys.argv[1:])
