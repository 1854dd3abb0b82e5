"""Commands: parse, call, print.

With --json, a command prints one JSON object and nothing else. The exit status is 2 for an error in the input, 1 for a
full disk or a worker that crashes or passes a limit, and 3 for a gate that fails.

-o never replaces a file that the command or its model reads, under any name or link. It also refuses an existing Python
file or a read-only file and, when a model or script is given, a file of weights or any file in its folder that is not
earlier output. It writes through a symbolic link, and into a device or a pipe. A file that it replaces keeps its mode
and, where the system allows, its owner. With `-o -`, the usual output goes to standard error.

However a command ends, even by SIGKILL, its workers are ended and its temporary files are removed. Those are in one
folder, `dashlab-scratch-*`, under `TMPDIR`.
"""
