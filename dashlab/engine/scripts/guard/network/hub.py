"""Skips the calls that would change something on the Hugging Face Hub."""

from dashlab.engine.scripts.guard.patches import Patches


def patch_hub(patches: Patches) -> None:
    patches.set_variable("HF_HUB_DISABLE_XET", "1")  # its native code would bypass the guard
