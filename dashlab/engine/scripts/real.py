"""`dashlab record`: a real run of a script, on the CPU or a GPU, under the machinery of `dashlab.record`."""

import os
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor, nn

from dashlab.engine.recording.call_sites import Supervisor
from dashlab.engine.recording.capture import Capture
from dashlab.engine.recording.loop import Recording, warn
from dashlab.engine.recording.recorder import Recorder
from dashlab.engine.scripts.interpreter import tidy_up
from dashlab.engine.scripts.labels import chunks_as_steps
from dashlab.engine.scripts.session import ScriptSession
from dashlab.records.errors import InputError
from dashlab.records.run import Run
from dashlab.records.specs import RunScript
from dashlab.records.tasks import ReportProgress
from dashlab.records.trace import Category, Ints, Shape


def record_script(spec: RunScript, progress: ReportProgress) -> Run:
    if spec.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # a script that chooses by itself then chooses the CPU
    elif spec.device != "auto" and (torch.device(spec.device).index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds no device {spec.device} here. 'dashlab predict' needs no GPU.")
    recording = _ScriptRecording(spec, progress)
    recording.__enter__()
    recording.session.run(end_recording=recording.end)
    tidy_up()
    recording.session.check_that_it_ran()
    progress(1, "Placing the allocations")
    return recording.session.finished_run(recording.result())


class _ScriptCapture(Capture):
    def __init__(self, supervisor: Supervisor, session: ScriptSession) -> None:
        super().__init__(supervisor, warn)
        self._session, self._traits = session, []

    def start(self, device: str | torch.device | None) -> bool:
        """The history waits for the script's first use of CUDA, before which it may choose GPUs and settings."""
        if device != "cpu":
            torch.cuda._lazy_call(lambda: self.start_history(device))
        self.start_recorder()
        if self.recorder:
            self.recorder.on_model_call.append(self._session.watcher.on_model_call)
        return True

    def _find_steps(self, recorder: Recorder) -> tuple[Ints, list[Shape]]:
        return chunks_as_steps(recorder.ledger.current_chunk + 1)

    def _about_other_gpu(self, gpu: int, path: Path | None) -> str:
        return f"The script also used cuda:{gpu}. To record that one, choose it as the device (--device cuda:{gpu})."


class _ScriptRecording(Recording):
    """Keeps its run in place of saving it, and is the session's tape. After a fault, the script goes on unrecorded."""

    def __init__(self, spec: RunScript, progress: ReportProgress) -> None:
        super().__init__(None, None if spec.device == "auto" else spec.device)
        self.session = ScriptSession(spec, self, progress)
        self._spec = spec
        self._ended: Capture | None = None

    def end_chunk(self) -> None:
        if recorder := self._recorder:
            recorder.boundary()

    def label(self, tensors: Iterable[Tensor], category: Category) -> None:
        if recorder := self._recorder:
            recorder.label_tensors(tensors, category)

    def note_model(self, model: nn.Module) -> None:
        if recorder := self._recorder:
            recorder.note_model(model)

    def end(self) -> None:
        error = self.session.error
        self.__exit__(None, error, None)
        if self._ended and error:  # the run's source names it, with the user's line
            self._ended.warnings = [text for text in self._ended.warnings if not text.startswith("The recorded code")]

    def result(self) -> Run:
        runs = (
            [run for _, run in self._ended.runs(Path(self._spec.name), None, "", saves_others=False)]
            if self._ended
            else []
        )
        if not runs:
            raise InputError(f"Nothing was recorded. {' '.join(self._ended.warnings if self._ended else [])}")
        if self._spec.device.startswith("cuda") and runs[0].source.requests != "measured on CUDA":
            runs[0].warnings.append("The script used no GPU, so these figures are the host's.")
        return runs[0]

    @property
    def _recorder(self) -> Recorder | None:
        return self._capture.recorder if self._capture else None

    def _new_capture(self, supervisor: Supervisor) -> Capture:
        return _ScriptCapture(supervisor, self.session)

    def _save(self, capture: Capture, remark: str = "") -> None:
        self._ended = capture
