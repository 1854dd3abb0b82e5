"""Which file a recording goes to, when several processes record or the chosen place cannot be written."""

import os
import re
import sys
import tempfile
import traceback
import uuid
from pathlib import Path
from typing import NamedTuple

import torch

from dashlab.formats.run_writer import save_run
from dashlab.records.errors import InputError
from dashlab.records.run import Run

# A launcher's variables for the rank and the number of processes. srun can start torchrun, so torchrun's come first.
_LAUNCHERS = [
    ("RANK", "WORLD_SIZE"),  # torchrun, accelerate and DeepSpeed
    ("LOCAL_RANK", "WORLD_SIZE"),  # Lightning
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]
_RUN_ID = uuid.uuid4().hex[:8]  # keeps a name among the temporary files from being guessed


class Rank(NamedTuple):
    number: int
    processes: int | None  # mp.spawn does not tell


def find_rank() -> Rank | None:
    """This process's place among several that run the same program."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank = Rank(torch.distributed.get_rank(), torch.distributed.get_world_size())
        if rank.processes != 1:
            return rank
    # Before the variables, which the children of mp.spawn all inherit alike.
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "torch.multiprocessing.spawn" and frame.f_code.co_name == "_wrap":
            return Rank(frame.f_locals["i"], None)
    return _rank_from_variables()


def _rank_from_variables() -> Rank | None:
    for rank_variable, count_variable in _LAUNCHERS:
        rank, count = os.environ.get(rank_variable, ""), os.environ.get(count_variable, "")
        if rank.isdecimal() and (int(rank) or (count.isdecimal() and int(count) > 1)):
            return Rank(int(rank), int(count) if count.isdecimal() else None)
    return None


def path_of_rank(path: Path, rank: Rank | None) -> Path:
    """Exactly one rank keeps any given path: the one whose number it holds, or else rank 0."""
    if rank is None:
        return path
    numbers = re.findall(r"rank[-_]?(\d+)", str(path), re.IGNORECASE) or re.findall(r"\d+$", path.stem)
    owner = int(numbers[-1]) if numbers else 0
    if owner >= (rank.processes or sys.maxsize):
        owner = 0
    return path if rank.number == owner else beside(path, f"rank{rank.number}")


def beside(path: Path, part: str) -> Path:
    return path.with_name(f"{path.stem}.{part}{path.suffix}")


def save_somewhere(run: Run, path: Path) -> str:
    """Saves to `path`, or else among the temporary files. Returns what to tell the user, if anything."""
    try:
        save_run(run, path)
        return ""
    except (InputError, OSError) as error:
        problem = f"{str(error).rstrip('.')}."
    spare = Path(tempfile.gettempdir(), f"{path.stem[:100]}-{_RUN_ID}-{os.getpid()}.dashlab")
    try:
        save_run(run, spare)
    except (InputError, OSError) as error:
        return f"The recording was not saved. {problem} {error}"
    return f"{problem} The recording was saved as {spare} instead."
