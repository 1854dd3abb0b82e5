"""A script's real run. It writes real files, so only a press of its button starts it, and never a reload or a link.

Its result is kept as a saved run, and the pages are given that. No job that they ask for can then run the script again.
"""

from pathlib import Path
from typing import NamedTuple

import streamlit as st

from dashlab.jobs.job import Job
from dashlab.records.errors import DashlabError
from dashlab.records.run import Run
from dashlab.records.specs import Open, RunScript
from dashlab.ui.session.access import is_shared
from dashlab.ui.session.errors import show_error
from dashlab.ui.session.lasting import OF_A_FILE, lasting_key
from dashlab.ui.session.output import show_output
from dashlab.ui.session.own_files import content_key, own_file, show_refusal, take_content
from dashlab.ui.session.uploads import is_upload
from dashlab.ui.session.waiting import show_progress, slot
from dashlab.ui.text import for_page

_SLOT, _LAST = "real_run", f"{OF_A_FILE}last_real_run"
_IN_THE_SANDBOX = "It runs on the CPU, in a sandbox with no network. The files that it writes are discarded."
_UNGUARDED = "It does all that `python` would: it **writes and deletes real files**, and reports to your trackers."
_FROM_A_COPY = "It runs in a temporary folder, and what it saves there is not kept."


class RealRun(NamedTuple):
    spec: RunScript
    content: str  # the key of the script's contents at the time
    path: str  # of the saved run
    output: str


def real_run_controls(spec: RunScript) -> Open | None:
    """The recording of this script with these settings, once there is one."""
    own = slot(_SLOT)
    if is_shared():
        st.caption(_IN_THE_SANDBOX)
    else:
        st.warning(f"{_UNGUARDED} {_FROM_A_COPY}" if spec.entry or is_upload(spec.script) else _UNGUARDED)
    if own.job and own.job.spec != spec:
        own.drop()
    is_running = bool(own.job and not own.job.finished.is_set())
    if st.button("Run it for real", type="primary") and not is_running:
        own.drop()
        own.want(spec)
    if job := own.job:
        _keep_when_finished(job, spec)
    show_refusal("recording")
    last, file = _last_real_run(), own_file("recording")
    if last and file and (last.spec, last.content, last.path) == (spec, content_key(spec.script), file.path):
        return Open(file.path, file.name)
    return None


def cancel_real_run() -> None:
    slot(_SLOT).drop()


def output_of_recording(path: str) -> str:
    last = _last_real_run()
    return last.output if last and last.path == path else ""


def _last_real_run() -> RealRun | None:
    last: RealRun | None = st.session_state.get(lasting_key(_LAST))
    return last


def _keep_when_finished(job: Job[Run], spec: RunScript) -> None:
    show_progress(_SLOT, job, st.empty())
    try:
        saved = job.result_path().read_bytes()
    except DashlabError as error:
        show_error(for_page(error))
        show_output(job.output)
        return
    before = own_file("recording")
    take_content("recording", f"{Path(spec.name).stem}.dashlab", saved, lambda file: None)
    if (file := own_file("recording")) and file != before:
        st.session_state[_LAST] = RealRun(spec, content_key(spec.script), file.path, job.output)
    slot(_SLOT).drop()
