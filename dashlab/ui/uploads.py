"""A visitor's files on disk, where workers can read them. They are removed when the visitor's session ends."""

import shutil
import tempfile
from pathlib import Path

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from dashlab.records import limits
from dashlab.records.errors import InputError


def keep_upload(purpose: str, upload: UploadedFile) -> Path:
    """Writes it once, however often the script runs."""
    kept: dict[str, tuple[str, Path]] = st.session_state.setdefault("kept_uploads", {})
    if purpose not in kept or kept[purpose][0] != upload.file_id:
        kept[purpose] = upload.file_id, keep_file(purpose, upload.name, upload.getbuffer())
    return kept[purpose][1]


def keep_file(purpose: str, name: str, content: bytes | memoryview) -> Path:
    """Replaces the last file kept for that purpose. Each has a folder of its own, as a sandbox sees the folder."""
    limits.FILE_BYTES.check(len(content), f"{name} is too large")
    if "upload_folder" not in st.session_state:
        st.session_state.upload_folder = tempfile.TemporaryDirectory(prefix="dashlab-upload-")
    folder = Path(st.session_state.upload_folder.name, purpose.encode().hex())
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.mkdir()
        (path := folder / Path(name).name).write_bytes(content)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot keep {name[:80]!r}: {getattr(error, 'strerror', error)}.") from error
    return path
