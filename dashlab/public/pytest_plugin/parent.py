"""Runs a marked test in a process of its own, so that nothing that other tests did can change its memory."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import pytest

from dashlab.formats.atomic import write_atomically
from dashlab.public.pytest_plugin import MARKER
from dashlab.public.pytest_plugin.job import (
    JOB_FILE,
    NEW_BASELINE,
    PASSED_RUN,
    REPORTS_FILE,
    MarkedTest,
    baseline_path,
    digest,
    names_of,
    read_mark,
)
from dashlab.records.errors import InputError

_OUTPUT_SHOWN = 4000  # characters


def run_in_own_process(item: pytest.Item, environment: dict[str, str]) -> None:
    hook = item.ihook
    hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    # Its fixtures are made in that process. Those of this one end first, as they may hold a port or a GPU.
    ending = pytest.CallInfo.from_call(lambda: item.session._setupstate.teardown_exact(None), "teardown")
    running = pytest.CallInfo.from_call(lambda: _reports_of(item, environment), "setup", reraise=KeyboardInterrupt)
    reports = [pytest.TestReport.from_item_and_call(item, running)] if running.excinfo else running.result  # type: ignore[arg-type]
    if ending.excinfo or running.excinfo:
        reports.append(pytest.TestReport.from_item_and_call(item, ending))
    for report in reports:
        report.nodeid = item.nodeid
        hook.pytest_runtest_logreport(report=report)
    if item.config.getoption("capture") == "no":
        print(reports[-1].capstdout + reports[-1].capstderr, end="")
    hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _reports_of(item: pytest.Item, environment: dict[str, str]) -> list[pytest.TestReport]:
    config = item.config
    with tempfile.TemporaryDirectory(prefix="dashlab-test-") as temporary:
        folder = Path(temporary).resolve()
        job = _job(item, folder)
        (folder / JOB_FILE).write_bytes(msgspec.json.encode(job))
        ended = subprocess.run(
            [sys.executable, "-m", "dashlab.public.pytest_plugin.child", str(folder)],
            cwd=config.invocation_params.dir,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        if not (folder / REPORTS_FILE).exists():
            problem = f"The test's own process ended with status {ended.returncode} before the test did."
            pytest.fail(f"{problem}\n\n{ended.stdout[-_OUTPUT_SHOWN:]}", pytrace=False)
        for made, place in ((NEW_BASELINE, job.baseline), (PASSED_RUN, job.last_pass)):
            if place and (folder / made).exists():
                Path(place).parent.mkdir(parents=True, exist_ok=True)
                with write_atomically(Path(place)) as file:
                    file.write((folder / made).read_bytes())
        reports = json.loads((folder / REPORTS_FILE).read_text())
    for report in reports:
        if isinstance(report["longrepr"], list):  # a skip's place and reason, which pytest needs as a tuple
            report["longrepr"] = tuple(report["longrepr"])
    return [config.hook.pytest_report_from_serializable(config=config, data=report) for report in reports]


def _job(item: pytest.Item, folder: Path) -> MarkedTest:
    config, marker = item.config, item.get_closest_marker(MARKER)
    assert marker
    try:
        mark = read_mark(marker)
    except InputError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    cache = getattr(config, "cache", None)
    key = digest(f"{item.path} {names_of(item)} {mark.target}")[:24]
    return MarkedTest(
        mark=mark,
        file=str(item.path),
        names=names_of(item),
        arguments=_arguments(config, folder),
        python_path=list(map(str, sys.path)),
        baseline=str(baseline_path(item)),
        last_pass=str(cache.mkdir("dashlab") / f"{key}.dashlab") if cache else "",
        updates=config.getoption("--dashlab-update"),
    )


def _arguments(config: pytest.Config, folder: Path) -> list[str]:
    """The user's, and then those that keep that process away from this one's files."""
    own = ["--capture=fd", f"--basetemp={folder / 'temporary'}"]
    if hasattr(config, "cache"):
        own.append(f"--override-ini=cache_dir={folder / 'cache'}")
    if hasattr(config.option, "no_cov"):
        own.append("--no-cov")
    given = list(map(str, config.invocation_params.args))
    end = given.index("--") if "--" in given else len(given)
    return [*given[:end], *own, *given[end:]]
