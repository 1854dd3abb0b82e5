"""Tasks that need no torch, so that a new worker starts quickly. As a program, it adds the command `linger`."""

import os
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from dashlab.records.tasks import Task

_HERE = "tests.core.jobs.small_tasks"


@dataclass(frozen=True)
class Linger(Task[int]):
    """Starts programs and makes temporary files as a model might, writes down the programs' ids, and then waits."""

    done_by = f"{_HERE}:start_programs"
    report_to: str
    seconds: int = 600


def start_programs(task, progress):
    tempfile.mkstemp()
    child = subprocess.Popen(["sleep", "600"])
    detach = (
        "import subprocess as s, tempfile; tempfile.mkstemp();"
        "print(s.Popen(['sleep', '600'], start_new_session=True, stdout=s.DEVNULL).pid)"
    )
    daemon = int(subprocess.check_output([sys.executable, "-Sc", detach]))  # whose parent has ended
    Path(task.report_to).write_text(f"{os.getpid()} {child.pid} {daemon}\n")
    time.sleep(task.seconds)
    return 0


@dataclass(frozen=True)
class Draw(Task[str]):
    """Its result is new each time that it is computed."""

    done_by = f"{_HERE}:draw"
    number: int = 0


def draw(task, progress):
    return uuid.uuid4().hex


if __name__ == "__main__":
    from dashlab import main
    from dashlab.cli import flags, waiting
    from tests.core.jobs import small_tasks

    def linger(arguments):
        waiting.finish(small_tasks.Linger("started"), use_cache=False)

    main.commands.COMMANDS.append(flags.Command(linger, []))
    sys.exit(main.main())
