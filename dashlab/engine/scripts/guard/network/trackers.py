"""Puts each experiment tracker in the mode in which it sends nothing."""

from dashlab.engine.scripts.guard.patches import Patches


def patch_trackers(patches: Patches) -> None:
    patches.set_variable("WANDB_MODE", "disabled")
