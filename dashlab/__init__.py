"""See where PyTorch's memory goes when input shapes change. The public interface is `record`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dashlab.engine.recording.loop import record

__all__ = ["record"]


def __getattr__(name: str) -> Any:
    # Exported lazily, so that the web server and the file commands never load torch.
    if name == "record":
        from dashlab.engine.recording.loop import record

        return record
    raise AttributeError(f"module 'dashlab' has no attribute {name!r}")
