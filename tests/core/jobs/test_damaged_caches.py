"""The caches of results, kernels and configs only ever save time: no damage or refusal stops a job."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from dashlab.formats import kernel_cache
from dashlab.formats.kernel_cache import close_kernel_cache, open_kernel_cache
from dashlab.jobs.hub import fetch_config
from dashlab.jobs.runner import Runner
from tests.core.jobs.small_tasks import Draw, draw
from tests.support.places import DATA

CONFIG = b'{"model_type": "llama", "hidden_size": 64}'


def replace_with_folder(path):
    path.unlink()
    (path / "inner").mkdir(parents=True)


def change_one_byte(path, new):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] = new(data[len(data) // 2])
    path.write_bytes(data)


DAMAGES = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "one bit flipped": lambda path: change_one_byte(path, lambda old: old ^ 1),
    "not UTF-8": lambda path: change_one_byte(path, lambda old: 0xFF),
    "other JSON": lambda path: path.write_text('{"\\u0000": null}'),
    "removed": Path.unlink,
    "a folder": replace_with_folder,
}
each_damage = pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)


class InThisProcess:
    """A host with no workers, so that a job takes no time."""

    def check(self, spec, shared):
        pass

    def variant(self, spec, shared):
        return ""

    def run(self, job, folder, earlier_result, shared):
        folder.result.write_text(f'"{draw(job.spec, None)}"')


def drawn(number=0):
    return Runner(InThisProcess()).submit(Draw(number)).result()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DASHLAB_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(kernel_cache, "_in_use", [])
    yield tmp_path / "cache"
    close_kernel_cache()


@pytest.fixture(params=[errno.EROFS, errno.EACCES, errno.ENOSPC, errno.EDQUOT], ids=errno.errorcode.get)
def stop_writing(request, cache, monkeypatch):
    """Modes would not do, since root ignores them."""

    def refuse_in_cache(name, writes):
        def call(path, *rest, **options):
            if str(path).startswith(str(cache)) and writes(*rest):
                raise OSError(request.param, os.strerror(request.param))
            return real(path, *rest, **options)

        real = getattr(os, name)
        monkeypatch.setattr(os, name, call)

    def stop():
        refuse_in_cache("open", lambda flags, *_: flags & os.O_CREAT)
        refuse_in_cache("mkdir", lambda *_: True)
        refuse_in_cache("utime", lambda *_: True)

    return stop


@each_damage
@pytest.mark.parametrize("part", ["result", "sources.json", "checksum.json"])
def test_a_damaged_result_is_computed_again_and_then_kept(cache, part, damage):
    first = drawn()
    assert drawn() == first
    (entry,) = (cache / "results").iterdir()
    damage(entry / part)
    second = drawn()
    assert second != first
    assert (drawn(), (entry / "result").read_text()) == (second, f'"{second}"')


def test_an_entry_under_another_jobs_name_is_not_believed(cache):
    before = {drawn(1), drawn(2)}
    one, other = (cache / "results").iterdir()
    shutil.copytree(one, other, dirs_exist_ok=True)
    assert len({drawn(1), drawn(2)} - before) == 1


def test_a_job_knows_that_its_result_was_damaged_after_it_finished():
    job = Runner(InThisProcess()).submit(Draw())
    job.result()
    assert not job.result_is_lost
    job.result_path().write_text("")
    assert job.result_is_lost


def test_a_cache_that_cannot_be_written_is_still_read_and_jobs_still_run(cache, stop_writing, caplog):
    old = drawn(1)
    stop_writing()
    assert (drawn(1), drawn(2), drawn(3)) == (old, drawn(2), drawn(3))
    assert len(list((cache / "results").iterdir())) == 1
    assert caplog.text.count("Cannot keep results") == 1


def test_a_command_gives_the_same_answer_from_a_damaged_cache_or_none(cli, cache):
    command = ("replay", DATA / "format-1.dashlab", "--allocator", "pool", "--json")
    expected = cli(*command)[:2]
    for result in cache.glob("results/*/result"):
        DAMAGES["cut short"](result)
    assert cli(*command)[:2] == expected
    shutil.rmtree(cache)
    cache.write_text("a file in the folder's place")
    assert cli(*command)[:2] == expected
    assert expected[0] == 0


def test_the_users_own_folders_in_the_caches_place_are_kept(cache, monkeypatch):
    monkeypatch.setenv("DASHLAB_MAX_CACHE_SIZE", "1")
    own = [cache / "results" / "experiment" / "loss.csv", cache / "kernels" / "attention.cu"]
    for file in own:
        file.parent.mkdir(parents=True)
        file.write_text("mine")
    for number in range(2):
        drawn(number)
        compile_job()
    assert [file.read_text() for file in own] == ["mine", "mine"]


def compile_job(name="kernel.so"):
    """Whether it found its kernel, which it then leaves in the shared cache."""
    kernel = open_kernel_cache() / name
    found = kernel.exists()
    if kernel.is_relative_to(os.environ["DASHLAB_CACHE_DIR"]):
        kernel.write_bytes(b"machine code" * 100)
    close_kernel_cache()
    return found


@each_damage
@pytest.mark.parametrize("part", ["kernels/kernel.so", "kernels.json"])
def test_a_damaged_kernel_never_reaches_the_compiler(cache, part, damage):
    assert [compile_job(), compile_job()] == [False, True]
    damage(cache / part)
    assert [compile_job(), compile_job()] == [False, True]


def test_what_a_killed_job_was_compiling_is_dropped_and_the_rest_kept():
    compile_job()
    (open_kernel_cache() / "half.so").write_bytes(b"mach")
    os.close(kernel_cache._in_use.pop()._lock)  # all that being killed does
    assert [compile_job("half.so"), compile_job()] == [False, True]


def test_a_full_kernel_cache_is_emptied_unless_it_is_in_use(monkeypatch):
    monkeypatch.setenv("DASHLAB_MAX_CACHE_SIZE", "1KiB")
    assert [compile_job(), compile_job()] == [False, False]
    (open_kernel_cache() / "kernel.so").write_bytes(bytes(4096))
    assert compile_job()


def test_kernels_and_configs_go_elsewhere_if_the_cache_cannot_be_written(cache, stop_writing, hub):
    stop_writing()
    assert not open_kernel_cache().is_relative_to(cache)
    assert fetch_config("lab/uncached").read_bytes() == CONFIG


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """In the place of Hugging Face. Lists what was asked of it."""
    asked = []
    (tmp_path / "config.json").write_bytes(CONFIG)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *file: asked.append(file) or tmp_path / "config.json")
    return asked


@each_damage
def test_a_damaged_config_is_fetched_again(hub, damage):
    damage(fetch_config("lab/model"))
    assert [fetch_config("lab/model").read_bytes() for _ in range(2)] == [CONFIG, CONFIG]
    assert len(hub) == 2
