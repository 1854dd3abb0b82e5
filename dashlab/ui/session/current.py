"""The run that the pages show, and the one pinned beside it."""

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.jobs.job import Job
from dashlab.records.run import Run
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Open, Record, RunScript, RunSpec, source_of
from dashlab.ui.session.belongings import belongings
from dashlab.ui.session.own_files import note_opened, offer_last_opened
from dashlab.ui.session.waiting import slot, wait_and_read
from dashlab.ui.sidebar.own_model import offer_a_model
from dashlab.ui.sidebar.real_run import output_of_recording
from dashlab.ui.sidebar.script import OWN_SCRIPT, chosen_script
from dashlab.ui.sidebar.source import DATA_FILE, a_model_is_chosen, chosen_spec
from dashlab.ui.text import escape
from dashlab.workloads import BUILT_IN, SUGGESTED_SHAPES

RUN_SLOT = "run"
_ABOUT_SCRIPTS = (
    "Give a training or inference script in the sidebar, as it stands. It runs on a virtual GPU, so it needs neither "
    "a GPU nor the model's weights, and every page about a run then shows its memory."
)
_HOW_TO_RECORD = """\
with dashlab.record("run.dashlab") as run:  # or: dashlab run MODEL -o run.dashlab
    for batch in loader:
        train_on(batch)
        run.step()"""


def current_run() -> AnalysedRun:
    """Waits for the chosen run. If there is none to be had, says why, and falls back on the last one shown."""
    with st.container(key="status"):
        if spec := chosen_spec():
            analysed = wait_and_read(RUN_SLOT, spec, _read_run)
            if isinstance(source := source_of(spec), Open) and not chosen_script():
                if analysed:
                    note_opened("data", source.path)
                else:
                    offer_last_opened("data")
        else:
            analysed = None
            slot(RUN_SLOT).drop()
            is_asking_for_script = st.session_state.source == OWN_SCRIPT and not chosen_script()
            st.info(_ABOUT_SCRIPTS if is_asking_for_script else "Finish choosing in the sidebar.")
            if st.session_state.source == DATA_FILE:
                st.code(_HOW_TO_RECORD)
        if analysed is None:
            if (last := slot(RUN_SLOT).result) is None:
                st.stop()
            analysed = last[1]
            st.caption(f"Below is the last result: {escape(run_label(analysed))}.")
    return analysed


def _read_run(job: Job[Run]) -> AnalysedRun:
    return AnalysedRun(job.result())


def shown_spec() -> RunSpec:
    result = slot(RUN_SLOT).result
    assert result is not None
    spec = result[0].spec
    assert isinstance(spec, RunSpec)
    return spec


def shown_source() -> Record | RunScript | Open:
    """The job that made the trace now shown, for further jobs to build on."""
    return source_of(shown_spec())


def shown_output() -> str:
    """What the script that is now shown printed."""
    result = slot(RUN_SLOT).result
    assert result is not None
    source = shown_source()
    return output_of_recording(source.path) if isinstance(source, Open) else result[0].output


def current_model() -> Record:
    """The model chosen in the sidebar, for pages that put their own questions to it. A recording holds none."""
    if (spec := chosen_spec()) and isinstance(source := source_of(spec), Record):
        return source
    if script := chosen_script():
        offer_a_model(script)
        st.stop()
    if a_model_is_chosen():
        st.info("The sidebar says what is wrong with the model or its settings.")
        st.stop()
    name = BUILT_IN[0]
    st.info(f"This needs a model, and none is chosen in the sidebar. It shows the built-in {name}.")
    return Record(name, ShapeStream(SUGGESTED_SHAPES[name]))


def run_label(analysed: AnalysedRun) -> str:
    return f"{analysed.run.source.name}: {analysed.run.source.description}"


def pinned_run(current: AnalysedRun) -> AnalysedRun | None:
    """The pinned run, once the current one differs from it."""
    pinned: AnalysedRun | None = st.session_state.get("pinned")
    return None if pinned is current else pinned


def pin(analysed: AnalysedRun | None) -> None:
    st.session_state.pinned = belongings().pinned = analysed


def is_new(analysed: AnalysedRun, purpose: str) -> bool:
    """True once for each run shown, so that a view can drop a selection that belonged to the one before."""
    key = f"seen:{purpose}"
    new = st.session_state.get(key) != analysed.serial
    st.session_state[key] = analysed.serial
    return bool(new)
