"""The virtual GPU that is in use. There is at most one, since it changes torch for the whole process."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dashlab.engine.virtual.gpu import VirtualGpu

in_use: "VirtualGpu | None" = None


def gpu() -> "VirtualGpu":
    if in_use is None:
        raise RuntimeError("This tensor or function belongs to a virtual GPU that is no longer in use.")
    return in_use
