"""The run that the pages show, and the one pinned beside it."""

from dataclasses import replace

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.logged_stream import sampled
from dashlab.jobs.job import Job
from dashlab.records.run import Run
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Open, Record, Replay, RunScript, RunSpec, source_of
from dashlab.records.tasks import Task
from dashlab.ui.session.behind import has_ended, run_behind
from dashlab.ui.session.belongings import belongings
from dashlab.ui.session.computed import Computed, checking_job, compute, have_same_rows
from dashlab.ui.session.errors import sidebar_errors
from dashlab.ui.session.laws import LAW_SLOT, KnownLaw, find_law_behind, law_at_hand
from dashlab.ui.session.own_files import note_opened, offer_last_opened
from dashlab.ui.session.page_end import EndOfPage
from dashlab.ui.session.waiting import RUN_SLOT, UNCHECKED, drop_follow_ups, slot, wait_and_read
from dashlab.ui.sidebar.from_script import difference_from_script
from dashlab.ui.sidebar.model import chosen_law_job
from dashlab.ui.sidebar.own_model import offer_a_model
from dashlab.ui.sidebar.real_run import output_of_recording
from dashlab.ui.sidebar.script import OWN_SCRIPT, chosen_script
from dashlab.ui.sidebar.source import DATA_FILE, a_model_is_chosen, chosen_spec
from dashlab.ui.text import escape
from dashlab.workloads import BUILT_IN, SUGGESTED_SHAPES

_COMPUTED, _CHECKING_JOB, _CONFIRMED = "computed_run", "checking_job", "confirmed_run"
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
    computed: Computed | None = st.session_state.get(_COMPUTED)
    st.session_state[_COMPUTED] = None
    if not ((spec := chosen_spec()) and _may_have_a_law(spec)):
        slot(LAW_SLOT).drop_unfinished()
    with st.container(key="status"):
        if spec:
            _note_replaced_script(source := source_of(spec))
            analysed = _predicted_run(spec, computed) if _may_have_a_law(spec) else _wait_for_run(spec)
            if isinstance(source, Open) and not chosen_script():
                if analysed:
                    note_opened("data", source.path)
                else:
                    offer_last_opened("data")
        else:
            analysed = None
            slot(RUN_SLOT).drop()
            is_asking_for_script = st.session_state.source == OWN_SCRIPT and not chosen_script()
            if is_asking_for_script or not sidebar_errors():
                st.info(_ABOUT_SCRIPTS if is_asking_for_script else "Finish choosing in the sidebar.")
            if st.session_state.source == DATA_FILE:
                st.code(_HOW_TO_RECORD)
        if analysed is None:
            if (last := slot(RUN_SLOT).result) is None:
                raise EndOfPage
            analysed = last[1]
            st.caption(f"Below is the last result: {escape(analysed.run.source.title)}.")
    return analysed


def _note_replaced_script(source: Record | RunScript | Open) -> None:
    if not isinstance(source, Record) or source.model in BUILT_IN:
        return
    if difference := difference_from_script(source.model):
        st.caption(escape(difference))


def _may_have_a_law(spec: RunSpec) -> bool:
    return isinstance(run := source_of(spec), Record) and run.predict and not run.trace_every_step


def _wait_for_run(spec: RunSpec, note: str = "") -> AnalysedRun | None:
    drop_follow_ups(of_other_than=source_of(spec))
    return wait_and_read(RUN_SLOT, spec, read_run, note)


def _predicted_run(spec: RunSpec, computed: Computed | None) -> AnalysedRun | None:
    """From the law, if that is at hand and the job's result is not. `computed` is what was shown last, if it was so."""
    known = law_at_hand(LAW_SLOT, chosen_law_job())
    if st.session_state.get(_CHECKING_JOB, [None])[0] != spec:  # kept, or the law's arrival could start another job
        st.session_state[_CHECKING_JOB] = spec, checking_job(spec, known)
    task: RunSpec = st.session_state[_CHECKING_JOB][1]
    run = source_of(task)
    assert isinstance(run, Record)
    if computed and (computed.checked_by != task or not known):
        computed = None

    note = ""
    if not (has_ended(RUN_SLOT, task) or slot(RUN_SLOT).last_spec == task):
        drop_follow_ups(of_other_than=run)
        if known and known.outlines and (earlier := slot(RUN_SLOT).job) and _source_of_job(earlier) != run:
            slot(RUN_SLOT).drop()  # now, so that it takes no time from the computing
        if isinstance(made := computed or compute(task, known), str):
            note = made
        else:
            run_behind(RUN_SLOT, task)
            st.empty()  # the place that waiting takes, so that the page does not move when the check ends
            st.session_state.update({_COMPUTED: made, UNCHECKED: run})
            return made.analysed

    if analysed := _wait_for_run(task, note):
        if (known := find_law_behind(LAW_SLOT, chosen_law_job())) is None:
            st.sidebar.caption("dashlab is finding this model's formulas. After that, changes show at once.")
        elif not known.outlines:
            st.sidebar.caption(f"No formulas, so every new shape is traced. {escape(known.why_none)}")
        if computed:
            _take_place_of(computed.analysed, analysed)
    return analysed


def _source_of_job(job: Job[Run]) -> Task[Run]:
    return job.spec.of if isinstance(job.spec, Replay) else job.spec


def _take_place_of(computed: AnalysedRun, checked: AnalysedRun) -> None:
    if have_same_rows(computed.trace, checked.trace):
        st.session_state[_CONFIRMED] = {checked.serial: computed.serial}
    if st.session_state.get("pinned") is computed:
        pin(checked)


def shown_law() -> KnownLaw | None:
    """That of the prediction shown, if its job has ended."""
    spec = chosen_spec()
    is_sidebars = spec and _may_have_a_law(spec) and st.session_state[_CHECKING_JOB] == (spec, shown_spec())
    return law_at_hand(LAW_SLOT, chosen_law_job()) if is_sidebars else None


def read_run(job: Job[Run]) -> AnalysedRun:
    return AnalysedRun(job.result())


def shown_spec() -> RunSpec:
    computed: Computed | None = st.session_state[_COMPUTED]
    spec = computed.checked_by if computed else slot(RUN_SLOT).last_spec
    assert isinstance(spec, RunSpec)
    return spec


def shown_source() -> Record | RunScript | Open:
    """The job that made the trace now shown, for further jobs to build on."""
    return source_of(shown_spec())


def shown_output() -> str:
    """What the script that is now shown printed."""
    if st.session_state[_COMPUTED]:
        return ""
    result = slot(RUN_SLOT).result
    assert result is not None
    source = shown_source()
    return output_of_recording(source.path) if isinstance(source, Open) else result[0].output


def current_model() -> Record:
    """The model chosen in the sidebar, for pages that put their own questions to it. A recording holds none."""
    if (spec := chosen_spec()) and isinstance(source := source_of(spec), Record):
        _note_replaced_script(source)
        return replace(source, stream=sampled(source.stream))  # they take their steps one by one
    if script := chosen_script():
        offer_a_model(script)
        raise EndOfPage
    if a_model_is_chosen():
        if not sidebar_errors():
            st.info("Finish choosing the model in the sidebar.")
        raise EndOfPage
    name = BUILT_IN[0]
    st.info(f"This needs a model, and none is chosen in the sidebar. It shows the built-in {name}.")
    return Record(name, ShapeStream(SUGGESTED_SHAPES[name]))


def pinned_run(current: AnalysedRun) -> AnalysedRun | None:
    """The pinned run, once the current one differs from it."""
    pinned: AnalysedRun | None = st.session_state.get("pinned")
    return None if pinned is current else pinned


def pin(analysed: AnalysedRun | None) -> None:
    st.session_state.pinned = belongings().pinned = analysed


def serial_of(analysed: AnalysedRun) -> int:
    """Tells runs apart, except that a checked run counts as the computed one that it confirmed."""
    return int(st.session_state.get(_CONFIRMED, {}).get(analysed.serial, analysed.serial))


def is_new(analysed: AnalysedRun, purpose: str) -> bool:
    """True once for each run shown, so that a view can drop a selection that belonged to the one before."""
    key = f"seen:{purpose}"
    new = st.session_state.get(key) != serial_of(analysed)
    st.session_state[key] = serial_of(analysed)
    return bool(new)
