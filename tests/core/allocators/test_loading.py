"""When the machine code is loaded or compiled, and which files of it are trusted."""

import sys

import pytest

from dashlab.allocators.compiled import store
from dashlab.allocators.compiled.loading import COMPILES_FROM, LOADS_FROM, WAITS_FROM, Loader
from dashlab.engine.scripts.guard.entering import guarded
from dashlab.engine.scripts.guard.files.places import find_places

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="moves the folder with XDG_CACHE_HOME")


@pytest.fixture
def kept(compiled, tmp_path, monkeypatch):
    """A copy of the code in a folder of its own. A compiler that is started fails, and says so."""
    code = store.find()
    assert code
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "python").write_text("#!/bin/sh\necho no compiler here >&2; exit 1\n")
    (tmp_path / "python").chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    store.keep(code)
    return next(store.folder().iterdir())


def test_kept_code_is_loaded_once_there_is_enough_to_replay(kept):
    loader = Loader()
    assert loader.ready_for(LOADS_FROM - 1) is None
    assert loader.ready_for(1)


@pytest.mark.parametrize(
    "spoil",
    [lambda path: path.write_bytes(path.read_bytes()[:-1]), lambda path: path.chmod(0o666), lambda path: path.unlink()],
    ids=["damaged", "writable by others", "missing"],
)
def test_other_code_is_compiled_anew_but_only_for_long_work(kept, spoil, caplog):
    spoil(kept)
    loader = Loader()
    assert loader.ready_for(COMPILES_FROM - 1) is None
    assert not caplog.records
    assert loader.ready_for(WAITS_FROM) is None
    assert loader.ready_for(WAITS_FROM) is None
    assert [record.message for record in caplog.records] == [
        "dashlab: The allocators could not be compiled, so long replays will be slow: no compiler here"
    ]


def test_nothing_is_compiled_under_the_guard(kept, caplog):
    kept.unlink()
    with guarded():
        assert Loader().ready_for(WAITS_FROM) is None
    assert not caplog.records


def test_the_guard_lets_no_script_write_the_code(tmp_path):
    places = find_places(tmp_path, [], create=False)
    assert not places.takes_writes(str(store.folder().resolve() / "code"), None)
