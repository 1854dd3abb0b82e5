import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.folders import contents

LINES = [
    "rm -rf old",
    "rm old/*.pt train.log",
    "rm missing 2>/dev/null",
    "echo more >> train.log",
    "cat train.log | wc -l > $PWD/count",
    "mkdir -p a/b && cp -r old a/b && mv train.log a/ && ln -s a/b latest && touch a/done; ls a latest/old",
    "cd old && echo 'a > b' > model.pt && cat model.pt; test -d missing && rm model.pt || cp ../train.log .",
]


@pytest.mark.parametrize("line", LINES)
def test_a_line_for_the_shell_does_to_the_view_what_it_does_to_real_files(project, unharmed, monkeypatch, line):
    def outcome():
        done = subprocess.run(line, shell=True, capture_output=True)
        return done.returncode, done.stdout, contents(project, with_times=False)

    monkeypatch.setenv("PWD", str(project))
    with unharmed():
        viewed = outcome()
    assert viewed == outcome()


def test_other_programs_are_skipped_and_named(unharmed):
    with unharmed() as guard:
        subprocess.run(["sed", "-i", "s/real/false/", "train.log"], check=True)
        subprocess.run(["find", "old", "-delete"], check=True)
        subprocess.run([sys.executable, "-I", "-c", "open('train.log', 'w')"], check=True)
        assert os.system("for file in old/*; do rm $file; done") == 0
        assert os.system("echo $(rm train.log)") == 0
        assert os.system("exit 3") == 3 << 8
        assert os.spawnlp(os.P_WAIT, "gzip", "gzip", "train.log") == 0
        with pytest.raises(FileNotFoundError):
            subprocess.run(["no-such-program"])
    named = f"a shell command, find, gzip, {Path(sys.executable).name} and sed"
    assert guard.notes() == [
        f"The script started {named}. That could change or send files, so it was skipped, with exit status 0."
    ]


def test_git_describes_the_real_repository_and_cannot_change_it(unharmed):
    def git(*words):
        return subprocess.check_output(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], text=True)

    git("init", "-q"), git("add", "."), git("commit", "-qm", "first")
    head = git("rev-parse", "HEAD")
    with unharmed():
        assert subprocess.check_output("git rev-parse HEAD", shell=True, text=True) == head
        assert subprocess.check_output(["git", "status", "--short"]) == b""
        subprocess.run(["git", "rm", "-r", "old"], check=True)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_worker_processes_share_the_view(project, unharmed, method):
    with unharmed() as guard:
        os.environ["PYTHONPATH"] = ""
        worker = multiprocessing.get_context(method).Process(target=os.rename, args=[project / "old", "moved"])
        worker.start()
        worker.join()
        assert sorted(os.listdir()) == ["moved", "train.log"]
    assert "changed or removed old." in guard.notes()[0]


def test_a_python_program_shares_the_view_whatever_its_environment(project, unharmed):
    with unharmed():
        Path("new").mkdir()
        Path("new/helper.py").write_text("open('../train.log', 'a').write('child')")
        subprocess.run([sys.executable, "-c", "import helper"], cwd=project / "new", env={}, check=True)
        assert Path("train.log").read_text() == "real line\nchild"
