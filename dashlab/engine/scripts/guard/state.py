"""The guard that is in force. There is at most one in a process, since what it patches belongs to the process."""

from pathlib import Path

from dashlab.engine.scripts.guard.files.changes import FileChanges
from dashlab.engine.scripts.guard.files.places import Places
from dashlab.engine.scripts.guard.files.view import FileView
from dashlab.engine.scripts.guard.notes import GuardLog


class ScriptGuard:
    """Keeps all of its state in `folder`, so that the script's processes share it."""

    def __init__(self, folder: Path, places: Places) -> None:
        self.folder = folder
        self.places = places
        self.log = GuardLog(str(folder / "log"))
        self.view = FileView(str(folder), places)
        self.changes = FileChanges(self.view, self.log)
        self._last_notes: list[str] | None = None

    def notes(self) -> list[str]:
        """Sentences on what was diverted or held back, in any of the script's processes."""
        if self._last_notes is not None:
            return self._last_notes
        return self.log.sentences(self.places.start, self.view.has)

    def close(self) -> None:
        self._last_notes = self.notes()
        self.view.tree.close()


in_force: list[ScriptGuard] = []


def current() -> ScriptGuard:
    return in_force[0]
