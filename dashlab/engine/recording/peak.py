"""The most memory that an action holds at once."""

from collections.abc import Callable

from dashlab.engine.recording.profiler import Memory, ProfilerWindow


def peak_bytes(action: Callable[[], object], device: str) -> int:
    """Of what it takes from torch's allocator, its result included."""
    window = ProfilerWindow()
    try:
        action()
    finally:
        events = window.stop()
    sizes: dict[int, int] = {}
    live = peak = 0
    for event in events:
        if isinstance(event, Memory):
            live -= sizes.pop(event.address, 0)
            if event.size > 0 and event.device.startswith(device):
                sizes[event.address] = event.size
                live += event.size
                peak = max(peak, live)
    return peak
