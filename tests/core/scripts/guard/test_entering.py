import builtins
import os
import py_compile
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from dashlab.engine.scripts.guard import guarded
from tests.support.folders import contents
from tests.support.places import ROOT

EARLY = {"open": open, "remove": os.remove}
LATE_WRITER = """
import atexit, pathlib, sys
from dashlab.engine.scripts.guard import guarded

class Logger:
    def __del__(self):
        pathlib.Path("train.log").write_text("made up")

with guarded(permanent=sys.argv[1] == "permanent"):
    atexit.register(lambda: print(pathlib.Path("old/model.pt").write_text("made up")))
    logger = Logger()
    logger.cycle = logger
    del logger
"""
NATIVE_WRITER = """
import ctypes, os
from dashlab.engine.scripts.guard import guarded

library = ctypes.CDLL(None)
print(library.syscall(444, None, 0, 1) >= 2)
with guarded(permanent=True):
    path = os.path.abspath("train.log").encode()
    print(library.unlink(path), library.open(path, os.O_WRONLY), library.mkdir(b"new", 0o700), os.path.isdir("new"))
"""


def python(program, *arguments, temporary):
    settings = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(temporary), "XDG_CACHE_HOME": str(temporary)}
    done = subprocess.run([sys.executable, "-c", program, *arguments], env=settings, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_leaving_restores_everything_even_after_an_error(project):
    def state():
        modules = [dict(vars(module)) for module in (os, builtins, subprocess, tempfile, tarfile)]
        return modules, dict(os.environ), list(sys.meta_path), os.getcwd(), set(os.supports_fd)

    tempfile.mkdtemp(dir=project)
    before = state()
    with pytest.raises(ZeroDivisionError), guarded() as guard:  # noqa: PT012
        kept_open = open
        os.chdir("old")
        raise ZeroDivisionError
    assert state() == before
    assert not guard.folder.parent.exists()
    kept_open("after", "w").close()
    assert (project / "after").exists()


def test_a_write_that_bypasses_the_patches_is_refused(unharmed):
    with unharmed():
        with pytest.raises(PermissionError, match="cannot divert"):
            EARLY["open"]("train.log", "w")
        with pytest.raises(PermissionError, match="cannot divert"):
            EARLY["remove"](os.path.abspath("train.log"))


def test_a_descriptor_that_is_open_for_reading_cannot_change_its_file(unharmed):
    with unharmed(), open("train.log") as log:
        os.fchmod(log.fileno(), 0o400)
        os.utime(log.fileno(), (1, 1))
        assert Path("train.log").stat().st_mtime == 1


def test_a_folder_keeps_its_time_until_an_entry_comes_or_goes(unharmed):
    os.utime("old", (1, 1))
    with unharmed():
        Path("old/model.pt").write_text("made up")
        assert Path("old").stat().st_mtime == 1
        Path("old/model.pt").unlink()
        assert Path("old").stat().st_mtime > 1


def test_errors_name_the_path_that_the_script_gave(unharmed):
    with unharmed(), pytest.raises(FileNotFoundError, match=r"No such file or directory: 'missing/log'$"):
        Path("missing/log").write_text("")


@pytest.mark.parametrize("kind", ["permanent", "block"])
def test_finalizers_and_exit_handlers_are_guarded(project, tmp_path_factory, kind):
    before = contents(project)
    assert python(LATE_WRITER, kind, temporary=tmp_path_factory.mktemp("temporary")) == "7\n"
    assert contents(project) == before


@pytest.mark.skipif(sys.platform != "linux", reason="Landlock is Linux's")
def test_the_kernel_refuses_native_writes_to_real_files(project, tmp_path_factory):
    before = contents(project)
    has_landlock, results = python(NATIVE_WRITER, temporary=tmp_path_factory.mktemp("temporary")).splitlines()
    if has_landlock == "False":
        pytest.skip("this kernel has no Landlock")
    assert (results, contents(project)) == ("-1 -1 0 True", before)


def test_downloads_are_kept_but_not_what_a_model_may_have_computed(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(home := tmp_path / "hugging-face"))
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE"):
        monkeypatch.delenv(name, raising=False)
    for folder in ("hub", "datasets"):
        (home / folder).mkdir(parents=True)
    (home / "hub/earlier").write_text("real")
    with guarded():
        for name in ("hub/config.json", "datasets/train.arrow", "datasets/cache-0a.arrow"):
            (home / f"{name}.part").write_text(name)
            (home / f"{name}.part").rename(home / name)
            assert (home / name).read_text() == name
        (home / "hub/earlier").unlink()
    kept = {str(path.relative_to(home)) for path in home.rglob("*") if path.is_file()}
    assert kept == {"hub/earlier", "hub/config.json", "datasets/train.arrow"}


def test_bytecode_stays_out_of_the_project_and_of_the_notes(project, unharmed):
    Path("helper.py").write_text("")
    py_compile.compile("helper.py")
    with unharmed() as guard:
        py_compile.compile("helper.py")
    assert guard.notes() == []


def test_writable_folders_are_left_unguarded(project):
    with guarded(writable=[project / "old"]) as guard:
        Path("old/result").write_text("kept")
    assert ((project / "old/result").read_text(), guard.notes()) == ("kept", [])
