"""What other libraries need in order to run on the virtual GPU. None is imported unless the program imports it."""

from dashlab.engine.virtual.patches import Patches


def support_libraries(patches: Patches) -> None:
    """Each library's module is applied by `patches.on_import`."""
