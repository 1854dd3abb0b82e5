"""Puts the guard in force, in the script's process and in the Python processes that it starts."""

import contextlib
import multiprocessing.util
import os
import posix
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from dashlab.engine.scripts.guard.files.audit import refuse_missed_writes
from dashlab.engine.scripts.guard.files.landlock import confine_writes
from dashlab.engine.scripts.guard.files.native import patch_native_libraries
from dashlab.engine.scripts.guard.files.places import Places, find_places
from dashlab.engine.scripts.guard.files.standard import patch_standard_library
from dashlab.engine.scripts.guard.late import cover_late_work
from dashlab.engine.scripts.guard.network.hub import patch_hub
from dashlab.engine.scripts.guard.network.requests import patch_clients
from dashlab.engine.scripts.guard.network.services import patch_services
from dashlab.engine.scripts.guard.network.trackers import patch_trackers
from dashlab.engine.scripts.guard.patches import GuardPatches
from dashlab.engine.scripts.guard.programs.starting import inherited_variables, patch_programs
from dashlab.engine.scripts.guard.state import ScriptGuard, current, in_force


@contextlib.contextmanager
def guarded(writable: Iterable[Path] = (), permanent: bool = False) -> Iterator[ScriptGuard]:
    """Diverts changes to files, and holds back what would be sent.

    The folders in `writable` are left unguarded. `permanent` is for a worker that ends soon after the block and whose
    TMPDIR is removed for it: the guard then stays in force, and the kernel enforces it where it can.
    """
    if in_force:
        yield current()
        return
    own = list(writable)
    if not permanent:  # multiprocessing remembers its folder for good, so that must not go with the guard
        own.append(Path(multiprocessing.util.get_temp_dir()))
    with contextlib.ExitStack() as undo:
        temporary = Path(tempfile.mkdtemp(prefix="")).resolve()  # short, since sockets' paths are made under it
        undo.callback(shutil.rmtree, temporary, ignore_errors=True)
        folder = temporary / ".guard"
        folder.mkdir()
        places = find_places(temporary, own, create=permanent)
        places.save(folder)
        guard = ScriptGuard(folder, places)
        undo.callback(guard.close)
        guard.view.tree.create()
        undo.callback(posix.chdir, places.start)
        posix.chdir(guard.changes.for_working_in(places.start))
        patches = GuardPatches()
        undo.enter_context(patches)
        _patch(guard, patches)
        patches.set(tempfile, "tempdir", str(temporary))
        for name, value in inherited_variables(os.environ).items():
            patches.set_variable(name, value)
        if permanent:
            undo.pop_all()
        else:
            cover_late_work(patches, guarded)
        if not (permanent and confine_writes(places.open_to_writes())):
            refuse_missed_writes()
        yield guard


def join(folder: str) -> None:
    """Puts the guard of a parent process in force in this one."""
    _patch(ScriptGuard(Path(folder), Places.load(Path(folder))), GuardPatches())
    refuse_missed_writes()


def _patch(guard: ScriptGuard, patches: GuardPatches) -> None:
    in_force.append(guard)
    patches.callback(in_force.clear)
    patch_standard_library(patches)
    patch_native_libraries(patches)
    patch_programs(patches)
    patch_clients(patches)
    patch_services(patches)
    patch_hub(patches)
    patch_trackers(patches)
    patches.patch_aliases()
