"""The process in which one marked test runs, from the import of its file to the end of its fixtures."""

import json
import sys
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.engine.recording.loop import Recording
from dashlab.public.pytest_plugin import CHILD, FIGURE
from dashlab.public.pytest_plugin.job import JOB_FILE, REPORTS_FILE, MarkedTest, names_of
from dashlab.public.pytest_plugin.verdict import judge

if TYPE_CHECKING:
    from dashlab.engine.prediction.block import Prediction

Wrapper = Generator[None, Any, Any]
_NOT_FOUND = (
    "{} is not among the tests that this process collected. A marked test needs the same id in every process, so its "
    "parameters' ids cannot depend on chance, the time or whether there is a GPU."
)
# They would start more processes, wait for a person, or write the run's files.
_OPTIONS_TURNED_OFF = {
    "numprocesses": 0,
    "dist": "no",
    "tx": [],
    "looponfail": False,
    "usepdb": False,
    "trace": False,
    "xmlpath": None,
    "htmlpath": None,
    "report_log": None,
    "pastebin": None,
}


class OneTest:
    """A plugin that runs only that test, ends the recording after its call, and keeps its reports."""

    __name__ = CHILD

    def __init__(self, job: MarkedTest, folder: Path, block: "Recording | Prediction") -> None:
        self._job, self._folder, self._block = job, folder, block
        self._items: list[pytest.Item] = []
        self._reports: list[dict[str, Any]] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        self._config = config
        config.args = [self._job.file]
        vars(config.option).update(
            {name: off for name, off in _OPTIONS_TURNED_OFF.items() if hasattr(config.option, name)}
        )
        return (yield)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if names_of(item) == self._job.names:
            self._items.append(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        yield
        if not self._items and items:
            raise pytest.UsageError(_NOT_FOUND.format("::".join(self._job.names)))
        items[:] = self._items[:1]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Wrapper:
        if isinstance(self._block, Recording):  # only now, since it would slow the imports
            self._block.__enter__()
        try:
            return (yield)
        except BaseException:
            self._block._finish()
            raise

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        try:
            yield
        finally:
            self._block._finish()
        if not self._block._run:
            pytest.fail("The test's memory was not recorded. A warning says why.", pytrace=False)
        figure, failure = judge(AnalysedRun(self._block._run), self._job, self._folder, item.config.rootpath)
        item.user_properties.append((FIGURE, figure))
        if failure:
            pytest.fail(failure, pytrace=False)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(self._config.hook.pytest_report_to_serializable(config=self._config, report=report))
        if report.when == "teardown":
            (self._folder / REPORTS_FILE).write_text(json.dumps(self._reports, default=repr))


def main(folder: Path) -> int:
    job = msgspec.json.decode((folder / JOB_FILE).read_bytes(), type=MarkedTest)
    sys.path[:] = job.python_path
    mark, name = job.mark, job.names[-1]
    if mark.target:  # from before the imports, where a file may ask whether there is a GPU
        from dashlab.engine.prediction.block import Prediction  # which takes seconds that a real run need not

        with Prediction(None, mark.target, mark.gpus, name, writable=[folder]) as prediction:
            return pytest.main(job.arguments, [OneTest(job, folder, prediction)])
    return pytest.main(job.arguments, [OneTest(job, folder, Recording(None, None, name))])


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
