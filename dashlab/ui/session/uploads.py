"""A visitor's files on disk, where workers can read them. They go, with all results made from them, when they leave."""

import shutil
import tempfile
import threading
from pathlib import Path

import streamlit as st
from streamlit import runtime
from streamlit.runtime.uploaded_file_manager import UploadedFile

from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.ui.session.access import is_shared
from dashlab.ui.session.visitors import visitor
from dashlab.ui.session.waiting import runner

_sizes: dict[Path, int] = {}  # of the file in each folder, for all visitors
_lock = threading.Lock()


def keep_upload(purpose: str, upload: UploadedFile) -> Path:
    """Writes it once, however often the script runs."""
    kept: dict[str, tuple[str, Path]] = st.session_state.setdefault("kept_uploads", {})
    last = kept.get(purpose)
    if last is None or last[0] != upload.file_id:
        try:
            kept[purpose] = upload.file_id, keep_file(purpose, upload.name, upload.getvalue())
        except InputError:
            _drop_from_memory(upload.file_id)
            raise
        if last:
            _drop_from_memory(last[0])
    return kept[purpose][1]


def keep_file(purpose: str, name: str, content: bytes | memoryview) -> Path:
    """Replaces the last file kept for that purpose. Each has a folder of its own, as a sandbox sees the folder."""
    limits.FILE_BYTES.check(len(content), f"{name} is too large")
    folder = _own_folder() / purpose.encode().hex()
    _reserve(folder, name, len(content))
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.mkdir(parents=True)
        (path := folder / Path(name).name).write_bytes(content)
    except (OSError, ValueError) as error:
        shutil.rmtree(folder, ignore_errors=True)
        with _lock:
            _sizes.pop(folder, None)
        raise InputError(f"Cannot keep {name[:80]!r}: {getattr(error, 'strerror', error)}.") from error
    return path


def _reserve(folder: Path, name: str, size: int) -> None:
    with _lock:
        if is_shared():
            after = _sizes | {folder: size}
            own = sum(size for other, size in after.items() if other.parent == folder.parent)
            limits.VISITOR_UPLOAD_BYTES.check(own, f"With {name}, your uploads would be too large")
            limits.ROOM_UPLOAD_BYTES.check(sum(after.values()), f"With {name}, everyone's uploads would be too large")
        _sizes[folder] = size


def _own_folder() -> Path:
    if "upload_folder" not in st.session_state:
        # It also removes itself when the server stops.
        made = tempfile.TemporaryDirectory(prefix="dashlab-upload-", ignore_cleanup_errors=True)
        st.session_state.upload_folder = made
        visitor().when_gone.append(lambda: _remove(made))
    return Path(st.session_state.upload_folder.name)


def _remove(made: "tempfile.TemporaryDirectory[str]") -> None:
    runner().forget(Path(made.name))
    with _lock:
        for folder in [folder for folder in _sizes if folder.is_relative_to(made.name)]:
            del _sizes[folder]
    made.cleanup()


def _drop_from_memory(file_id: str) -> None:
    """Streamlit would hold a refused or replaced upload until the session ends."""
    if runtime.exists():
        runtime.get_instance().uploaded_file_mgr.remove_file(visitor().session_id, file_id)  # type: ignore[attr-defined]
