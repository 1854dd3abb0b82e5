"""The sidebar's controls for a script: the file, its arguments, and the GPUs that it is predicted for."""

import os
import shlex
import shutil
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import streamlit as st

from dashlab.jobs.folder import Stamp, stamp
from dashlab.jobs.janitor import scratch_folder
from dashlab.jobs.scripts.archives import is_zip, scripts_in
from dashlab.jobs.validation import resolve_path, validate
from dashlab.records import limits
from dashlab.records.cards import CARDS
from dashlab.records.errors import InputError
from dashlab.records.specs import Open, RunScript
from dashlab.ui.session.access import is_shared
from dashlab.ui.session.belongings import OwnFile
from dashlab.ui.session.lasting import OF_A_FILE, lasting
from dashlab.ui.session.own_files import forget, name_box, note_opened, own_file, show_refusal, uploader
from dashlab.ui.session.uploads import is_upload
from dashlab.ui.sidebar.allocator import card_label
from dashlab.ui.sidebar.real_run import cancel_real_run, real_run_controls
from dashlab.ui.text import escape
from dashlab.workloads import EXAMPLE_SCRIPT

OWN_SCRIPT, EXAMPLE = "your script", "an example script"  # among the sidebar's sources
MOST_GPUS = 1024
_CARD = "script_card"
_PREDICTED, _FOR_REAL = "predicted", "for real"
_ARGUMENTS_HELP = (
    "What follows the script's name on a command line. Quotes and `\\` work as in a shell, but `$NAME` and `*` are "
    "passed on as they are. Press Ctrl+Enter or leave the box to apply."
)
_RUN_HELP = (
    "**predicted** runs the script on a virtual GPU, with no arithmetic. What it writes from Python is set aside and "
    "discarded. **for real** records an ordinary run, and starts only when you press its button."
)


def chosen_script() -> OwnFile | None:
    """None unless the sidebar looks at one."""
    source = st.session_state.get("source")
    if source == EXAMPLE:
        return example_script()
    return own_file("script") if source == OWN_SCRIPT else None


def example_script() -> OwnFile:
    """A copy outside dashlab's package, so that its lines count as a user's and not as a library's."""
    copy = scratch_folder() / "example" / EXAMPLE_SCRIPT.name
    if not copy.exists():
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(EXAMPLE_SCRIPT, copy)
    return OwnFile(str(copy), copy.name)


def script_key(file: OwnFile, control: str) -> str:
    """By the file's name and not its contents, so that a script keeps its arguments when it is edited."""
    owner = f"upload:{file.name}" if is_upload(file.path) else file.path
    return f"{OF_A_FILE}script:{owner}:{control}"


def example_state(spec: RunScript) -> dict[str, object]:
    """The values with which the controls describe this prediction of the example."""
    own = {
        "arguments": shlex.join(spec.arguments),
        "run": _PREDICTED,
        "gpus": spec.gpus,
        "steps": spec.steps,
        "allocator:replay": False,
    }
    keyed = {script_key(example_script(), control): value for control, value in own.items()}
    return keyed | {"source": EXAMPLE, _CARD: spec.target}


def example_controls() -> RunScript | Open | None:
    name = EXAMPLE_SCRIPT.name
    st.download_button(f"Download {escape(name)}", EXAMPLE_SCRIPT.read_bytes, name, on_click="ignore", type="tertiary")
    return _script_controls(example_script(), "such as --batch-size 64")


def own_script_controls() -> RunScript | Open | None:
    file = own_file("script")
    if file:
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.markdown(f":material/description: {escape(file.name)}", width="stretch")
            with st.popover("Change", type="tertiary"):
                _file_controls()
                st.button("Remove it", on_click=forget, args=["script"])
    else:
        with st.expander("Add a script", expanded=True):  # one element, which the file's row replaces at once
            _file_controls()
            st.button("Try an example", on_click=st.session_state.update, args=[{"source": EXAMPLE}])
    show_refusal("script")
    if not file:
        return None
    note_opened("script", file.path)
    return _script_controls(file, "such as --batch-size 4")


def _file_controls() -> None:
    runs = "in a sandbox" if is_shared() else "with your permissions"
    help_text = f"It is predicted at once, {runs}. Zip the project if the script needs other files."
    uploader("script", "script_upload", "A .py script, or a zip of its project", accept_script, help=help_text)
    if not is_shared():
        help_text = "Changes to it, and to the files that it reads, are noticed."
        name_box(
            "script", "path:script", "Path on this machine", accept_script, help=help_text, placeholder="~/job/train.py"
        )


def accept_script(file: OwnFile) -> None:
    if Path(file.path).suffix.lower() not in (".py", ".zip", ""):
        raise InputError(f"{file.name} is not a script. Give a .py file, or a zip of a project.")
    validate(Open(file.path, file.name))  # that it can be read
    if is_zip(file.path):
        scripts_in(Path(file.path))


@lru_cache(64)
def _entries(path: str, version: Stamp | None) -> list[str]:
    validate(Open(path, Path(path).name))
    return scripts_in(Path(path))


def _script_controls(file: OwnFile, placeholder: str) -> RunScript | Open | None:
    spec = RunScript(file.path)
    if is_zip(file.path):
        entries = _entries(file.path, stamp(file.path))
        spec = replace(spec, entry=st.selectbox("Script", entries, **lasting(script_key(file, "entry"))))
    state = lasting(script_key(file, "arguments"))
    arguments = st.text_area("Arguments", placeholder=placeholder, height="content", help=_ARGUMENTS_HELP, **state)
    folder = None
    if not (spec.entry or is_upload(file.path) or file == example_script()):
        state = lasting(script_key(file, "folder"))
        help_text = "Where its relative paths start. A relative one here starts from the script's own folder."
        folder = st.text_input("Working folder", placeholder="The script's own", help=help_text, **state).strip()
    state = lasting(script_key(file, "run"))
    mode = st.segmented_control(
        "Run", [_PREDICTED, _FOR_REAL], default=_PREDICTED, required=True, size="small", help=_RUN_HELP, **state
    )
    spec = _numbers(replace(spec, predict=mode != _FOR_REAL), file)
    # Last, so that every control is still drawn while one of these is refused.
    spec = replace(spec, arguments=_split(arguments))
    if folder is not None:
        spec = replace(spec, folder=resolve_path(folder if folder[:1] == "~" else str(spec.working_folder / folder)))
    if spec.predict:
        cancel_real_run()
        return spec
    return real_run_controls(spec)


def _numbers(spec: RunScript, file: OwnFile) -> RunScript:
    if spec.predict:
        cards, help_text = list(CARDS), "What `torch.cuda` describes to the script. It also sets the capacity."
        card = st.selectbox("Card", cards, cards.index(spec.target), card_label, help=help_text, **lasting(_CARD))
        spec = replace(spec, target=card)
    left, right = st.columns(2)
    help_text = "It is stopped after this many, if it has not ended."
    most, state = limits.STEPS.value, lasting(script_key(file, "steps"))
    spec = replace(spec, steps=left.number_input("Steps", 1, most, min(most, spec.steps), help=help_text, **state))
    if spec.predict:
        help_text = "With more than one, the script runs as under `torchrun`, and the figures are the first rank's."
        state = lasting(script_key(file, "gpus"))
        spec = replace(spec, gpus=right.number_input("GPUs", 1, MOST_GPUS, spec.gpus, help=help_text, **state))
    elif not is_shared():  # a sandbox has no GPU
        help_text = "Whose memory is recorded. **auto** follows the script."
        state = lasting(script_key(file, "device"))
        spec = replace(spec, device=right.selectbox("Device", ("auto", "cpu", "cuda"), help=help_text, **state))
    return spec


def _split(text: str) -> list[str]:
    try:
        words = shlex.split(text.replace("\\\n", ""))  # a shell joins such lines, and shlex does not
    except ValueError as error:
        raise InputError(f"The arguments cannot be split: {str(error).lower()}.") from None
    if is_shared():
        return words
    return [os.path.expanduser(word) if word.startswith("~/") else word for word in words]  # noqa: PTH111 (keeps a last /)
