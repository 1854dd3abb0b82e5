"""Runs the pipelines of a line in turn, since each can only be judged once those before it have changed the view."""

import os
import shlex
import subprocess
import sys


def run_in_turn(parts: list[str]) -> int:
    """`parts` are pipelines with `&&`, `||` or `;` between them."""
    status = 0
    for joint, pipeline in zip([";", *parts[1::2]], parts[::2], strict=True):
        if (joint == "&&" and status != 0) or (joint == "||" and status == 0) or not pipeline:
            continue
        name, *arguments = shlex.split(pipeline)
        if name == "cd":
            status = _change_folder(arguments[0] if arguments else "~")
        else:
            status = subprocess.call(pipeline, shell=True)
        if name == "exit":
            break
    return status


def _change_folder(folder: str) -> int:
    try:
        os.chdir(os.path.expanduser(folder))
    except OSError as error:
        print(f"cd: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(run_in_turn(sys.argv[1:]))
