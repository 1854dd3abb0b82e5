"""Keeps a script whose values are made up from changing the user's files, or sending anything. See docs/guard.md."""

from dashlab.engine.scripts.guard.entering import guarded
from dashlab.engine.scripts.guard.state import ScriptGuard

__all__ = ["ScriptGuard", "guarded"]
