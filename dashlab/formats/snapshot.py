"""Loads a PyTorch memory snapshot without running anything in it, and finds its devices."""

import gzip
import pickle
import re
import zlib
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.sizes import MIB

Raw = dict[str, Any]
CONVOLUTION = re.compile(r"convolution|conv\dd|conv_transpose|_conv_forward|cudnn")  # in a function's name
_SCALAR_BYTES = 512


class _DataOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise InputError(
            f"The file names the Python object {f'{module}.{name}'[:100]}, so it was not loaded. "
            "A memory snapshot holds plain data only."
        )


def load_snapshot(path: Path, name: str) -> Raw:
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    try:
        with (gzip.open if compressed else open)(path, "rb") as stream:
            if compressed:
                _check_unpacked_size(stream, name)
            snapshot = _DataOnlyUnpickler(stream).load()
    except InputError:
        raise
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name} is truncated or damaged: it ends before its data does.") from error
    except Exception as error:  # what pickle raises on foreign bytes is open-ended
        if "truncated" in str(error):
            raise InputError(f"{name} is truncated: it ends before its data does.") from error
        raise InputError(f"{name} is neither a saved run nor a pickled PyTorch memory snapshot.") from error
    if isinstance(snapshot, list):
        snapshot = {"segments": snapshot}
    if not isinstance(snapshot, dict) or "segments" not in snapshot:
        raise InputError(f"{name} is a pickle, but not a memory snapshot: it has no list of segments.")
    return snapshot


def _check_unpacked_size(stream: Any, name: str) -> None:
    stream.seek(limits.FILE_BYTES.value)
    if stream.read(1):
        raise InputError(limits.FILE_BYTES.refusal(f"{name} is too large once unpacked"))
    stream.seek(0)


def events_of(snapshot: Raw, device: int) -> list[Raw]:
    traces = snapshot.get("device_traces") or []
    return traces[device] if 0 <= device < len(traces) else []


def segments_of(snapshot: Raw, device: int) -> list[Raw]:
    return [segment for segment in snapshot["segments"] if segment["device"] == device]


def were_caught(events: list[Raw]) -> list[bool]:
    """For each failed request, whether the error was caught: another failure or more work follows it."""
    failures = [position for position, event in enumerate(events) if event["action"] == "oom"]
    if not failures:
        return []
    last = failures[-1]
    later = [event for event in events[last:] if event["action"] == "alloc" and event["size"] > _SCALAR_BYTES]
    went_on = bool(later) and not _is_only_a_handler(events[last], later)
    return [bool(events[position].get("caught", position < last or went_on)) for position in failures]


def _is_only_a_handler(failure: Raw, later: list[Raw]) -> bool:
    """Whether the error left the model for good, and little more was asked for, as when a handler logs some norms."""
    if sum(event["size"] for event in later) > MIB or any(map(CONVOLUTION.search, _functions(failure))):
        return False
    return "forward" in _functions(failure) and not any("forward" in _functions(event) for event in later)


def _functions(event: Raw) -> set[str]:
    return {str(frame["name"]) for frame in event.get("frames", ())}


def devices_by_interest(snapshot: Raw) -> list[int]:
    """Devices that ran out of memory first, then by the length of their history and the memory that they hold."""
    reserved: Counter[int] = Counter()
    for segment in snapshot["segments"]:
        reserved[int(segment["device"])] += segment["total_size"]
    traces = dict(enumerate(snapshot.get("device_traces") or []))
    # A lone marker can sit in the list of a device that was never used.
    used = {device for device, events in traces.items() if any(event["action"] != "snapshot" for event in events)}
    devices = sorted(used | set(reserved))
    if len(devices) < 2:
        return devices

    def interest(device: int) -> tuple[bool, bool, int, int]:
        actions = Counter(event["action"] for event in traces.get(device, ()))
        return not all(were_caught(traces.get(device, []))), "oom" in actions, actions["alloc"], reserved[device]

    return sorted(devices, key=interest, reverse=True)
