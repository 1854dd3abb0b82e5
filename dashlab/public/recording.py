"""`dashlab.record`."""

import torch

from dashlab.engine.recording.loop import Recording
from dashlab.public.paths import PathLike, absolute
from dashlab.public.result import Result
from dashlab.records.errors import InputError


def record(path: PathLike | None = None, *, device: str | torch.device | None = None) -> "RecordedBlock":
    """Records every allocation made inside a `with` block. With a path, it saves the run there.

    It saves also if the block raises or a signal ends the process. If the recording itself fails, it warns and the
    block goes on. `device` is "cpu", "cuda" or "cuda:N". By default it is a GPU that ran out of memory, or else the
    GPU that the block used most, or else the CPU.

        with dashlab.record() as run:
            for batch in loader:
                train_on(batch)
                run.step()
        print(run.result)
    """
    return RecordedBlock(None if path is None else absolute(path), device)


class RecordedBlock(Recording):
    _result: Result | None = None

    @property
    def result(self) -> Result:
        """It is there once the block has ended, also if that raised."""
        if self._capture:
            raise InputError("The result is ready when the with block has ended.")
        if not self._run:
            raise InputError("There is no result: the block has not run, or a warning says why nothing was recorded.")
        if not (self._result and self._result._analysed.run is self._run):
            self._result = Result(self._run)
        return self._result
