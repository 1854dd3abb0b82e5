"""Uploads on disk, where workers can read them. Each goes, with the results made from it, once nobody holds it."""

import shutil
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from streamlit import runtime
from streamlit.runtime.uploaded_file_manager import UploadedFile

from dashlab.jobs.janitor import scratch_folder
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.ui.session.access import is_shared
from dashlab.ui.session.visitors import visitor
from dashlab.ui.session.waiting import runner

Content = bytes | dict[str, bytes]  # of a file, or of a folder's files by name
_sizes: dict[str, int] = {}  # of everyone's uploads, by path
_arriving: set[str] = set()
_lock = threading.Lock()


@contextmanager
def on_disk(name: str, content: Content, beside: list[str]) -> Iterator[str]:
    """Gives its path, which is safe from removal inside the block. `beside` are the paths of the visitor's others."""
    files = content if isinstance(content, dict) else {name: content}
    for own_name, data in files.items():
        limits.FILE_BYTES.check(len(data), f"{own_name} is too large")
    folder = scratch_folder() / f"upload-{uuid.uuid4().hex}"  # one for each, as a sandbox sees the whole folder
    path = str(folder / (Path(name).name or "upload"))
    _reserve(path, sum(map(len, files.values())), beside)
    try:
        try:
            place = Path(path) if isinstance(content, dict) else folder
            place.mkdir(parents=True)
            for own_name, data in files.items():
                (place / (Path(own_name).name or "upload")).write_bytes(data)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot keep {name[:80]!r}: {getattr(error, 'strerror', error)}.") from error
        yield path
    finally:
        _arriving.discard(path)


def _reserve(path: str, size: int, beside: list[str]) -> None:
    with _lock:
        if is_shared():
            own, name = size + sum(_sizes.get(other, 0) for other in beside), Path(path).name
            limits.VISITOR_UPLOAD_BYTES.check(own, f"With {name}, your uploads would be too large")
            everyones = size + sum(_sizes.values())
            limits.ROOM_UPLOAD_BYTES.check(everyones, f"With {name}, everyone's uploads would be too large")
        _sizes[path] = size
        _arriving.add(path)


def is_upload(path: str) -> bool:
    return path in _sizes


def remove_uploads_except(paths_in_use: Callable[[], set[str]]) -> None:
    with _lock:
        unused = _sizes.keys() - _arriving - paths_in_use()
        for path in unused:
            del _sizes[path]
    for folder in (Path(path).parent for path in unused):
        runner().forget(folder)
        shutil.rmtree(folder, ignore_errors=True)


def drop_from_memory(upload: UploadedFile) -> None:
    """Streamlit would hold it until the session ends."""
    if runtime.exists():
        runtime.get_instance().uploaded_file_mgr.remove_file(visitor().session_id, upload.file_id)  # type: ignore[attr-defined]
