"""Says which lines and which module are running, when asked. For code that sees every operator anyway."""

import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType, FrameType

from torch import nn

from dashlab.analysis.owners import place_of
from dashlab.engine.models.imports import is_users_file
from dashlab.engine.recording.call_sites import GENERATED, ORIGINS, Site, frame_at, generated_place, is_model_code
from dashlab.engine.recording.profiler import marker

_MODULE_CALL = nn.Module._call_impl.__code__
Lines = tuple[tuple[int, int], ...]  # the identity of a code object and a line of it, from the innermost


@dataclass(slots=True)
class OpenCall:
    """A frame whose callers need be looked at only once, as they stand still until it returns."""

    frame: FrameType
    outer: "OpenCall | None"
    lines: Lines | None = None


class Sites:
    def __init__(self) -> None:
        self.all = [Site(0, (), "", False, marker(0))]
        self._known: dict[tuple[str, Lines], Site] = {("", ()): self.all[0]}
        self._is_shown: dict[int, bool] = {}  # by the identity of a code object, which is slow to hash
        self._codes: dict[int, CodeType] = {}
        self._frame_at = cache(frame_at)

    def here(self, module: str, within: OpenCall | None = None) -> Site:
        lines = self._lines_from(sys._getframe(1), within)
        if (site := self._known.get(key := (module, lines))) is None:
            places = ((self._codes[code], line) for code, line in lines)
            stack = tuple(self._frame_at(code.co_filename, line, code.co_name) for code, line in places)
            if generated := _generated_frame():
                stack, module = generated_place(generated, stack, module)
            site = self._known[key] = Site(len(self.all), stack, module, False, self.all[0].marker)
            self.all.append(site)
        return site

    def in_words(self) -> str:
        """The user's line, and a library's if that is running under it."""
        stack = [frame for frame in self.here("").stack if frame.file != GENERATED]
        own = next((frame for frame in stack if Path(frame.file).is_absolute() and is_users_file(frame.file)), None)
        places = dict.fromkeys(place_of(frame) for frame in (own, *stack[:1]) if frame)
        return ", in ".join(places)

    def _lines_from(self, frame: FrameType | None, within: OpenCall | None) -> Lines:
        lines, is_shown, end = [], self._is_shown, within.frame if within else None
        while frame and frame is not end:
            code = id(frame.f_code)
            if code not in is_shown:
                self._codes[code] = frame.f_code
                is_shown[code] = is_model_code(frame.f_code.co_filename, frame.f_globals)
            if is_shown[code]:
                lines.append((code, frame.f_lineno or 0))
            frame = frame.f_back
        if not (frame and within):
            return tuple(lines)
        if within.lines is None:
            within.lines = self._lines_from(frame.f_back, within.outer)
        return (*lines, *within.lines)


class Locator:
    """Finds the module by itself."""

    def __init__(self, root: nn.Module) -> None:
        self._sites = Sites()
        self._names = {id(module): name for name, module in root.named_modules(prefix=type(root).__name__)}

    def here(self) -> Site:
        module = ""
        frame: FrameType | None = sys._getframe(1)
        while frame and not module:
            if frame.f_code is _MODULE_CALL:
                module = self._names.get(id(frame.f_locals["self"]), "")
            frame = frame.f_back
        return self._sites.here(module)


def _generated_frame() -> FrameType | None:
    """That of the compiler's generated code, if it is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame and ORIGINS not in frame.f_globals:
        frame = frame.f_back
    return frame
