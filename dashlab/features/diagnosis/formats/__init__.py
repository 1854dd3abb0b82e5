"""Reads the out-of-memory message that explains a log best: an error, a warning, or a `memory_summary()`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import BinaryIO

from dashlab.features.diagnosis.formats.message import read_message
from dashlab.features.diagnosis.records.oom import OomMessage, OtherError
from dashlab.formats import oom_log
from dashlab.records import limits
from dashlab.records.errors import InputError

_MOST_ERRORS_LISTED = 1000


def read_oom(text: str) -> OomMessage:
    starts = range(0, len(text), oom_log.CHUNK_BYTES)
    return _read(text[start : start + oom_log.CHUNK_BYTES].encode(errors="ignore") for start in starts)


def read_oom_file(file: BinaryIO, name: str) -> OomMessage:
    return _read(_chunks(file, name))


def _chunks(file: BinaryIO, name: str) -> Iterator[bytes]:
    chunk, length = file.read(oom_log.CHUNK_BYTES), 0
    if chunk.startswith(oom_log.GZIP_SIGNATURE):
        raise InputError(f"{name} is compressed. Unpack a log first; open a snapshot with 'dashlab inspect'.")
    if chunk.startswith(oom_log.RECORDING_SIGNATURES):
        raise InputError(
            f"{name} looks like a snapshot or a saved run, not a log. Use 'dashlab inspect' or 'dashlab advise' on it."
        )
    while chunk:
        length += len(chunk)
        limits.FILE_BYTES.check(length, f"{name} is too large")
        yield chunk
        chunk = file.read(oom_log.CHUNK_BYTES)


def _read(chunks: Iterable[bytes]) -> OomMessage:
    log = _Log()
    for passage in oom_log.passages(chunks):
        log.add(passage)
    return log.best_message()


@dataclass
class _Log:
    """What is kept of a log. It does not grow with the log's length."""

    best: OomMessage | None = None  # of the errors and warnings
    best_number: int = 0
    listed: dict[int, OtherError] = field(default_factory=dict)  # the first errors, by their numbers
    errors: int = 0
    best_summaries: dict[int | None, OomMessage] = field(default_factory=dict)  # by device
    summaries: int = 0
    expandable_segments: bool | None = None

    def add(self, passage: oom_log.Passage) -> None:
        if oom_log.is_about_the_setting(passage.text):
            self._add_setting(passage.text)
            return
        if self._only_counts(passage):
            self.errors += 1
            return
        message = read_message(passage.text, passage.traceback)
        if message.kind == "summary":
            self.summaries += 1
            so_far = self.best_summaries.get(message.device, message)
            self.best_summaries[message.device] = max(so_far, message, key=_summary_rank)
            return
        if not re.match(oom_log.WARNING, passage.text):
            self.errors += 1
            if len(self.listed) < _MOST_ERRORS_LISTED:
                self.listed[passage.number] = OtherError(message.device, message.requested_bytes, message.backend)
        # Of equally complete errors the first is taken, since later ones are usually its consequences.
        if not self.best or (_rank(message), -passage.number) > (_rank(self.best), -self.best_number):
            self.best, self.best_number = message, passage.number

    def best_message(self) -> OomMessage:
        message = self._summary_to_explain() or self.best
        if not message:
            raise InputError(
                'Found no out-of-memory error in this text. Paste the part with "out of memory", or a memory_summary().'
            )
        return replace(
            message,
            messages=max(1, self.errors),
            summaries=self.summaries,
            others=[error for number, error in sorted(self.listed.items()) if number != self.best_number],
            expandable_segments=self.expandable_segments,
        )

    def _only_counts(self, passage: oom_log.Passage) -> bool:
        """Whether this is an error that could be neither listed nor chosen, since reading figures is the slow part."""
        if not self.best or len(self.listed) < _MOST_ERRORS_LISTED or passage.number < self.best_number:
            return False
        if passage.traceback and not self.best.has_traceback:
            return False
        is_complete = None not in (self.best.requested_bytes, self.best.total_bytes, self.best.reserved_bytes)
        is_error = not re.match(f"{oom_log.WARNING}|{oom_log.SUMMARY}", passage.text)
        return is_error and is_complete and self.best.kind == "error"

    def _add_setting(self, text: str) -> None:
        if re.match(oom_log.SETTING_UNSUPPORTED, text):
            self.expandable_segments = False
        elif re.match(oom_log.SETTING_ON, text) and self.expandable_segments is None:
            self.expandable_segments = True

    def _summary_to_explain(self) -> OomMessage | None:
        """A summary stands in for an error on its device that does not say what was allocated."""
        error, summaries = self.best, list(self.best_summaries.values())
        if not error:
            return max(summaries, key=_summary_rank, default=None)
        if error.kind not in ("error", "warning") or error.allocated_bytes is not None:
            return None
        backend = "CUDA" if error.backend == "HIP" else error.backend  # as a ROCm build's summary calls it
        matching = [each for each in summaries if each.backend == backend and error.device in (None, each.device)]
        if not (summary := max(matching, key=_summary_rank, default=None)):
            return None
        return replace(
            summary,
            backend=error.backend,
            requested_bytes=error.requested_bytes,
            total_bytes=error.total_bytes,
            free_bytes=error.free_bytes,
        )


def _rank(message: OomMessage) -> tuple[bool, ...]:
    """A warning may have been survived, so it counts only where no error has a figure or names its cause.

    So may an error with no traceback, such as one that a search for the batch size caught and printed.
    """
    has_cause = message.kind in ("killed", "too_large", "over_cap")
    has_figures = message.requested_bytes is not None or message.capacity_bytes is not None
    return (
        message.kind != "warning" and has_figures,
        message.capacity_bytes is not None and message.kind != "warning",
        message.reserved_bytes is not None,
        message.requested_bytes is not None and message.kind != "warning",
        has_cause,
        has_figures,
        message.has_traceback,
    )


def _summary_rank(summary: OomMessage) -> tuple[bool, bool, int]:
    """The first summary after a failure is the nearest to it. With no failure, the fullest one is taken."""
    failed = bool(summary.ooms)
    return summary.allocated_bytes is not None, failed, 0 if failed else summary.reserved_bytes or 0
