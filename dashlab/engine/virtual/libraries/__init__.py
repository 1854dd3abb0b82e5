"""What other libraries need in order to run on the virtual GPU. None is imported unless the program imports it."""

from dashlab.engine.virtual.libraries.bitsandbytes import support_bitsandbytes
from dashlab.engine.virtual.libraries.transformers import support_transformers
from dashlab.engine.virtual.patches import Patches


def support_libraries(patches: Patches) -> None:
    support_bitsandbytes(patches)
    support_transformers(patches)
