"""See where PyTorch's memory goes when input shapes change. The public interface is `record` and `chunk_loss`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dashlab.engine.recipes.chunked_logits import chunk_loss
    from dashlab.engine.recording.loop import record

__all__ = ["chunk_loss", "record"]


def __getattr__(name: str) -> Any:
    # Exported lazily, so that the web server and the file commands never load torch.
    if name == "record":
        from dashlab.engine.recording.loop import record

        return record
    if name == "chunk_loss":
        from dashlab.engine.recipes.chunked_logits import chunk_loss

        return chunk_loss
    raise AttributeError(f"module 'dashlab' has no attribute {name!r}")
