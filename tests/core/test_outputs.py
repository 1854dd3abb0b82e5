"""What `-o` may replace, and how it writes. Every device and pipe here is the test's own."""

import errno
import io
import json
import os
import shutil
import stat
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from dashlab import main
from dashlab.cli import flags
from dashlab.formats.atomic import replacing, write_atomically
from dashlab.formats.run_reader import load_run
from dashlab.formats.run_writer import save_run
from dashlab.records.errors import InputError
from tests.support.places import DATA

LOG = "id,tokens\n1,10\n2,20\n3,40\n"
RUN = DATA / "format-1.dashlab"
WRITERS = {  # each command's arguments, and the input among them
    "run": ("transformer --option layers=1 --shape seq=@log.csv:tokens --steps 1", "log.csv"),
    "replay": ("run.dashlab", "run.dashlab"),
    "export": ("run.dashlab", "run.dashlab"),
    "report": ("run.dashlab", "run.dashlab"),
    "diff": ("run.dashlab run.dashlab", "run.dashlab"),
    "ranks": (".", "run.dashlab"),
    "plan": ("matmul_relu --shape rows=@log.csv:tokens --steps 1 --target t4", "log.csv"),
    "buckets": ("log.csv", "log.csv"),
    "predict": ("-- job/read.py", "log.csv"),
    "record": ("-- job/read.py", "log.csv"),
}


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text(LOG)
    return tmp_path / "log.csv"


def assert_refused(cli, kept, *arguments):
    before = Path(kept).read_bytes()
    status, output, errors = cli(*arguments)
    assert (status, output, "Will not overwrite" in errors) == (2, "", True), errors
    assert Path(kept).read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [
        "buckets {}",
        "run transformer --shape seq=@{}:2",
        "run transformer --shape seq=@{}:tokens --predict",
        "buckets other.csv --model transformer --shape seq=@{}:2",
    ],
)
def test_a_log_is_kept_under_every_spelling(cli, log, command):
    Path("other.csv").write_text(LOG)
    Path("sub").mkdir()
    Path("here").symlink_to(".")
    Path("link.csv").symlink_to("log.csv")
    Path("hard.csv").hardlink_to("log.csv")
    for other in ("log.csv", "sub/../log.csv", log, "here/log.csv", "link.csv", "hard.csv"):
        for source, output in (("log.csv", other), (other, "log.csv")):
            assert_refused(cli, log, *command.format(source).split(), "-o", output)


@pytest.mark.parametrize("command", ["replay", "export", "report"])
def test_a_recording_is_kept_even_when_its_result_is_cached(cli, command):
    shutil.copy(RUN, "run.dashlab")
    Path("link").symlink_to("run.dashlab")
    assert cli("inspect", "run.dashlab")[0] == 0
    assert_refused(cli, "run.dashlab", command, "run.dashlab", "-o", "link")


def test_a_new_command_is_guarded_without_doing_anything(cli, log, monkeypatch):
    def shout(arguments):
        text = Path("log.csv").read_bytes().upper()
        with write_atomically(arguments.output) as file:
            file.write(text)

    monkeypatch.setattr(main.commands, "COMMANDS", [*main.commands.COMMANDS, flags.Command(shout, [flags.add_saving])])
    assert_refused(cli, log, "shout", "-o", log)
    assert cli("shout", "-o", "loud.csv")[0] == 0


def test_a_models_files_are_kept_though_nothing_reads_them(cli):
    Path("blobs").mkdir()
    Path("llama/original").mkdir(parents=True)
    parts = ["llama/config.json", "llama/tokenizer.json", "llama/original/consolidated.pth", "blobs/0a1b"]
    for part in parts:
        Path(part).write_text('{"model_type": "llama"}')
    Path("llama/model.safetensors").symlink_to("../blobs/0a1b")
    for model in ("llama", "llama/config.json"):
        for part in [*parts, "llama/model.safetensors"]:
            assert_refused(cli, part, "run", model, "--predict", "-o", part)
            assert_refused(cli, part, "buckets", "log.csv", "--model", model, "-o", part)


def test_a_file_that_a_model_reads_elsewhere_is_kept(cli, log, model_file):
    Path("code").mkdir()
    model = model_file(top=f"open({str(log)!r}).read()", name="code/model.py")
    for _ in ("computed", "cached"):
        assert_refused(cli, log, "run", model, "-o", log)


def test_weights_are_kept_wherever_they_lie(cli, model_file):
    Path("code").mkdir()
    Path("model.safetensors").write_text("read by a library, which Python does not see")
    assert_refused(cli, "model.safetensors", "run", model_file(name="code/model.py"), "-o", "model.safetensors")


def test_earlier_output_beside_a_model_is_replaced(cli, model_file):
    shutil.copy(RUN, "saved")
    assert cli("buckets", "log.csv", "-o", "plan.json")[0] == 0
    Path("empty").touch()
    model = model_file()
    for output in ("saved", "plan.json", "empty"):
        assert cli("run", model, "-o", output)[0] == 0
        assert load_run(Path(output)).source.name == "model.py"


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_written_through(cli, exists):
    Path("sub").mkdir()
    Path("link.json").symlink_to("sub/plan.json")
    if exists:
        Path("sub/plan.json").write_text("old")
    assert cli("buckets", "log.csv", "-o", "link.json")[0] == 0
    assert Path("link.json").is_symlink()
    assert json.loads(Path("sub/plan.json").read_text())["boundaries"] == [10, 20, 40]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o755], ids=oct)
def test_a_file_keeps_its_mode_and_its_owner_and_is_never_open_to_more(tmp_path, mode):
    (path := tmp_path / "out").write_text("old")
    path.chmod(mode)
    if os.geteuid() == 0:
        os.chown(path, 12345, 54321)
    before = path.stat()
    with replacing(path, keep_permissions=True) as file:
        assert not stat.S_IMODE(os.fstat(file.fileno()).st_mode) & ~mode
    os.utime(path, (0, 0))
    with write_atomically(path) as file:
        file.write(b"new")
        assert {left.name for left in tmp_path.iterdir()} == {"log.csv", "out"}  # all that SIGKILL would leave
    after = path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert (path.read_text(), after.st_mtime > 0) == ("new", True)


def test_a_group_that_cannot_be_kept_passes_its_rights_to_no_other(log, monkeypatch):
    log.chmod(0o660)
    real_stat = Path.stat

    def in_a_strangers_group(path, **options):
        status = list(real_stat(path, **options))
        status[stat.ST_GID] += path.name == log.name
        return os.stat_result(status)

    monkeypatch.setattr(Path, "stat", in_a_strangers_group)
    monkeypatch.setattr(os, "chown", mock.Mock(side_effect=PermissionError))
    with write_atomically(log) as file:
        file.write(b"new")
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


@pytest.mark.parametrize("command", WRITERS)
def test_every_command_keeps_its_input_a_link_a_mode_and_a_pipe(cli, command):
    shutil.copy(RUN, "run.dashlab")
    Path("job").mkdir()
    Path("job/read.py").write_text("open('log.csv').read()")
    arguments, source = WRITERS[command]
    before, _, script = arguments.partition("-- ")  # a script's name comes last

    def writing(output):
        return [command, *before.split(), "-o", output, *script.split()]

    assert_refused(cli, source, *writing(source))

    Path("private").write_text("old")
    Path("private").chmod(0o600)
    Path("link").symlink_to("private")
    assert cli(*writing("link"))[0] == 0
    assert (Path("link").is_symlink(), stat.S_IMODE(Path("private").stat().st_mode)) == (True, 0o600)
    assert Path("private").stat().st_size > 50

    os.mkfifo("pipe")
    with (
        ThreadPoolExecutor() as thread,
        Path("pipe").open("r+b", buffering=0) as writer,  # so that reading neither waits to start nor ends early
        Path("pipe").open("rb") as reader,
    ):
        received = thread.submit(reader.read)
        try:
            status = cli(*writing("pipe"))[0]
        finally:
            writer.close()
        received.result()
    assert (status, Path("pipe").is_fifo()) == (0, True)
    assert received.result()[:2] == Path("private").read_bytes()[:2]


def test_the_list_of_commands_with_an_output_is_complete():
    subparsers = main.build_parser()._subparsers._group_actions[0].choices
    assert {name for name, parser in subparsers.items() if "-o" in parser._option_string_actions} == set(WRITERS)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("read-only", "it is read-only"),
        ("to-read-only", "it is read-only"),
        ("to-program", "is a program"),
        ("loop", "symbolic links"),
        ("to-nowhere", "there is no folder"),
        ("log.csv/under", "there is no folder"),
        (".", "it is a folder"),
        pytest.param("n" * 300, "too long", id="long"),
    ],
)
def test_what_cannot_be_written_is_refused(cli, output, message):
    for name in ("read-only", "train.py"):
        Path(name).write_text("old")
    Path("read-only").chmod(0o444)
    links = {"to-read-only": "read-only", "to-program": "train.py", "loop": "loop", "to-nowhere": "missing/file"}
    for link, target in links.items():
        Path(link).symlink_to(target)
    status, _, errors = cli("buckets", "log.csv", "-o", output)
    assert (status, message in errors) == (2, True), errors
    assert Path("read-only").read_text() == Path("train.py").read_text() == "old"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(log):
    def fail_halfway():
        with write_atomically(log) as file:
            file.write(b"half")
            raise OSError(28, "No space left on device")

    with pytest.raises(InputError, match="No space left"):
        fail_halfway()
    assert (list(log.parent.iterdir()), log.read_text()) == ([log], LOG)


def test_a_pipe_gets_a_whole_saved_run():
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as thread:
        received = thread.submit(Path("pipe").read_bytes)
        save_run(load_run(RUN), Path("pipe"))
    assert Path("pipe").is_fifo()
    assert zipfile.ZipFile(io.BytesIO(received.result())).testzip() is None


def test_a_device_is_written_into(cli):
    terminal, device = os.openpty()
    with open(terminal, "rb", buffering=0) as screen, open(device, "wb"):  # noqa: PTH123
        assert cli("buckets", "log.csv", "-o", os.ttyname(device))[0] == 0
        assert screen.read(1) == b"{"


def test_standard_output_gets_the_file_alone_after_what_it_already_holds():
    Path("stdout").symlink_to("/dev/fd/1")
    Path("all").write_text("earlier\n")
    with Path("all").open("a") as appended:
        command = [sys.executable, "-m", "dashlab", "buckets", "log.csv", "-o", "stdout"]
        environment = os.environ | {"PYTHONPATH": str(Path(main.__file__).parents[1])}
        errors = subprocess.run(command, stdout=appended, stderr=subprocess.PIPE, env=environment, check=True).stderr
    assert json.loads(Path("all").read_text().split("earlier\n")[1])["boundaries"] == [10, 20, 40]
    assert b"3 requests" in errors


def run_buckets(*arguments, **streams):
    command = [sys.executable, "-m", "dashlab", "buckets", *arguments]
    environment = os.environ | {"PYTHONPATH": str(Path(main.__file__).parents[1])}
    return subprocess.run(command, stderr=subprocess.PIPE, env=environment, text=True, check=False, **streams)


def test_a_dash_stands_for_standard_input_and_output():
    done = run_buckets("-", "-o", "-", input=LOG, stdout=subprocess.PIPE)
    assert (json.loads(done.stdout)["boundaries"], Path("-").exists()) == ([10, 20, 40], False)


def test_a_log_that_comes_as_standard_input_is_kept(log):
    with log.open() as source:
        done = run_buckets("-", "-o", "log.csv", stdin=source)
    assert (done.returncode, "Will not overwrite" in done.stderr, log.read_text()) == (2, True, LOG)


def test_a_log_is_read_from_a_pipe(cli):
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        pool.submit(Path("pipe").write_text, LOG)
        assert json.loads(cli("buckets", "pipe", "--json")[1])["boundaries"] == [10, 20, 40]


def test_a_full_disk_under_standard_output_is_named(cli):
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with (
        mock.patch("dashlab.features.padding.cli.commands.print_result", side_effect=full),
        mock.patch.object(main, "_discard_output"),
    ):
        status, _, errors = cli("buckets", "log.csv")
    assert (status, errors) == (1, "dashlab: Cannot write the output: No space left on device.\n")
