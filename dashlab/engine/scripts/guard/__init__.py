"""Keeps a script whose values are made up from changing the user's files, or sending anything.

It guards against what an ordinary script does, and is not a sandbox. It needs no privileges, and imports no torch.

A worker passes `permanent=True`, which lasts until the process ends and applies Landlock, where Linux 5.19 or later has
it. The kernel then refuses the writes that could not be diverted, but not a change of mode or time, nor truncation by
path before Linux 6.2. Landlock cannot be undone, so a `with` block goes without it. Files that were opened before such
a block, and threads and objects that outlive it, are not guarded.

Programs that native code starts, and signals to other processes, are never covered.
"""

from dashlab.engine.scripts.guard.entering import guarded
from dashlab.engine.scripts.guard.state import ScriptGuard

__all__ = ["ScriptGuard", "guarded"]
