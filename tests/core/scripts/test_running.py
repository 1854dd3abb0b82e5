"""A script runs as under `python`, and ends when it must."""

import subprocess
import sys

import pytest

from dashlab.records.errors import InputError
from dashlab.records.specs import RunScript
from tests.support.scripts import OPENING, WITH_OPTIMIZER, rows_of, run_script, write_script

SURROUNDINGS = """
import atexit, os, pickle, sys, threading, time
import sibling
class Own: pass
log = open("log.txt", "w")  # never closed
def late():
    time.sleep(0.1)
    print("thread", file=log)
atexit.register(print, "exit handler", file=log)
print(__name__, __file__, __package__, sys.argv, sys.path[0], os.getcwd(), file=log)
print(type(pickle.loads(pickle.dumps(Own()))), os.environ["SETTING"], file=log)
threading.Thread(target=late).start()
"""


@pytest.mark.parametrize("is_module", [False, True])
def test_a_script_sees_what_python_shows_it(runner, tmp_path, monkeypatch, is_module):
    (tmp_path / "package").mkdir()
    write_script(tmp_path if is_module else tmp_path / "package", "", name="sibling.py")
    path = write_script(tmp_path / "package", SURROUNDINGS)
    monkeypatch.setenv("SETTING", "on")
    named = ["-m", "package.train"] if is_module else ["package/train.py"]
    subprocess.run([sys.executable, *named, "--json", "a b"], cwd=tmp_path, check=True)
    expected = (tmp_path / "log.txt").read_text()
    (tmp_path / "log.txt").unlink()
    script = "package.train" if is_module else path
    options = {"folder": str(tmp_path), "is_module": is_module, "environment": {"SETTING": "on"}}
    run = run_script(runner, script, arguments=["--json", "a b"], **options)
    assert (tmp_path / "log.txt").read_text() == expected
    assert expected.endswith("thread\nexit handler\n")
    assert run.assumptions == ["No steps were found: the script called no model and no optimizer in its own process."]


def test_a_loaders_workers_run_and_make_no_steps(runner, tmp_path):
    loop = """
    class Rows(torch.utils.data.Dataset):
        def __len__(self): return 10
        def __getitem__(self, index): return model(torch.ones(8)).detach()
    for x in torch.utils.data.DataLoader(Rows(), batch_size=4, num_workers=1):
        model(x)
    """
    assert rows_of(run_script(runner, write_script(tmp_path, OPENING, loop), steps=3)) == [4, 4, 2]


def test_a_spawned_worker_finds_the_scripts_own_class(runner, tmp_path):
    text = """
    class Work:
        def __call__(self): raise SystemExit(7)
    if __name__ == "__main__":
        import multiprocessing
        worker = multiprocessing.get_context("spawn").Process(target=Work())
        worker.start(); worker.join()
        assert worker.exitcode == 7
    """
    assert run_script(runner, write_script(tmp_path, text), predict=True).source.error == ""


def test_a_script_cannot_catch_its_stop_but_tidies_up(runner, tmp_path):
    loop = """
    import contextlib
    caught = []
    with open("log.txt", "w") as log:
        try:
            while True:
                with contextlib.suppress(BaseException):
                    while True:
                        try:
                            train(4)
                        except BaseException as error:
                            caught.append(error)
        finally:
            log.write("tidied")
    open("after.txt", "w")
    """
    run = run_script(runner, write_script(tmp_path, OPENING, WITH_OPTIMIZER, loop), steps=2)
    assert (rows_of(run), run.source.stopped, run.source.error) == ([4, 4], True, "")
    assert (tmp_path / "log.txt").read_text() == "tidied"
    assert not (tmp_path / "after.txt").exists()


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        ("raise KeyError('lost')", "train.py, line 12 (raise KeyError('lost')), failed. KeyError: 'lost'."),
        ("sys.exit(4)", "train.py, line 12 (sys.exit(4)), exited with status 4."),
        ("import os; os._exit(0)", ""),
    ],
)
def test_a_script_that_fails_keeps_its_steps(runner, tmp_path, ending, error):
    run = run_script(runner, write_script(tmp_path, OPENING, WITH_OPTIMIZER, "train(1); train(2)\n", ending))
    assert (rows_of(run), run.source.error, run.source.stopped) == ([1, 2], error, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OPENING + "model(torch.ones(3, 3))", r"train.py, line 6 \(model.*mat1 and mat2.* finished no step"),
        ("def (", "train.py, line 1, failed. SyntaxError"),
        ("import torch; torch.ones(1).cuda()", "'dashlab predict' needs none"),
    ],
)
def test_a_script_that_fails_at_once_gives_an_error(runner, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        run_script(runner, write_script(tmp_path, text))


def test_a_missing_module_is_named(runner, tmp_path):
    with pytest.raises(InputError, match="exited: No module named absent"):
        runner.submit(RunScript("absent", folder=str(tmp_path), is_module=True, predict=False)).result()
