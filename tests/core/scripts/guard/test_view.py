"""The script's view must behave as the real file system does, so the same random calls are made on both."""

import os
import random
import shutil
from pathlib import Path

import pytest

from dashlab.engine.scripts.guard import guarded
from dashlab.engine.scripts.guard.files import copying
from tests.support.folders import contents


def write(mode):
    def call(path, other):
        with open(path, mode) as file:
            file.write(other)
            return file.name

    return call


def in_folder(function):
    def call(path, other):
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            return function(Path(other).name, dir_fd=descriptor)
        finally:
            os.close(descriptor)

    return call


def after_chdir(path, other):
    start = os.getcwd()
    os.chdir(path)
    try:
        Path("b").write_text(other)
        return os.path.relpath(os.getcwd(), start), sorted(os.listdir())
    finally:
        os.chdir(start)


def link_new_file(path, other):
    os.link(path, other, follow_symlinks=False)


CALLS = [
    *map(write, ["w", "a", "x", "r+", "a+"]),
    lambda path, other: Path(path).read_text(),
    lambda path, other: Path(path).absolute().write_text(other),
    lambda path, other: os.mkdir(path),
    lambda path, other: os.makedirs(path, exist_ok=True),
    lambda path, other: os.remove(path),
    lambda path, other: os.rmdir(path),
    lambda path, other: shutil.rmtree(path),
    lambda path, other: os.rename(path, other),
    lambda path, other: os.replace(path, other),
    lambda path, other: shutil.copy2(path, other),
    lambda path, other: os.symlink(path, other),
    lambda path, other: os.readlink(path),
    lambda path, other: os.chmod(path, 0o750),
    lambda path, other: os.truncate(path, 3),
    lambda path, other: (os.utime(path, (5, 7)), os.path.getmtime(path)),
    lambda path, other: (os.path.exists(path), os.path.islink(path), os.path.isdir(f"{path}/../a")),
    lambda path, other: os.path.relpath(os.path.realpath(path)),
    lambda path, other: sorted(os.listdir(os.fsencode(path))),
    lambda path, other: sorted((entry.path, entry.is_dir(), entry.is_symlink()) for entry in os.scandir(path)),
    lambda path, other: sorted((top, sorted(folders), sorted(files)) for top, folders, files in os.walk(path)),
    lambda path, other: sorted(Path().glob("*/[ab]")),
    in_folder(lambda name, dir_fd: os.mkdir(name, dir_fd=dir_fd)),
    in_folder(lambda name, dir_fd: os.unlink(name, dir_fd=dir_fd)),
    after_chdir,
    link_new_file,
]


def populate(folder):
    for name in ["a/a/a", "a/a/b", "a/b", "b/a", "c"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"first {name}")
    (folder / "a/c").symlink_to("../b")
    (folder / "b/b").symlink_to("../c")


def outcomes(seed):
    chance = random.Random(seed)
    for _ in range(150):
        call = chance.choice(CALLS)
        path, other = ("/".join(chance.choices("abc", k=chance.choice([1, 1, 2, 2, 3]))) for _ in range(2))
        try:
            yield CALLS.index(call), path, other, call(path, other)
        except OSError as error:
            # With two paths, a call may be wrong in two ways, and either error is right.
            has_two_paths = error.filename2 is not None
            yield CALLS.index(call), path, other, "failed" if has_two_paths else type(error)
    yield contents(Path.cwd(), with_times=False)


@pytest.mark.parametrize("large_bytes", [4, 2**24])
def test_random_calls_have_the_same_outcomes_as_on_real_files_and_change_none(tmp_path, monkeypatch, large_bytes):
    monkeypatch.setattr(copying, "LARGE_BYTES", large_bytes)
    for seed in range(large_bytes, large_bytes + 5):
        real, viewed = (tmp_path / f"{name}-{seed}" / "one" / "two" / "three" for name in ("real", "viewed"))
        populate(real)
        populate(viewed)
        monkeypatch.chdir(real)
        expected = list(outcomes(seed))
        monkeypatch.chdir(viewed)
        before = contents(viewed.parents[2])
        with guarded():
            found = list(outcomes(seed))
        assert found == expected, seed
        assert contents(viewed.parents[2]) == before
