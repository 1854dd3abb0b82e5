"""Says which lines are running, when asked."""

import sys
from pathlib import Path
from types import CodeType, FrameType

from dashlab.engine.models.imports import is_users_file
from dashlab.engine.recording.call_sites import GENERATED, ORIGINS, Site, frame_at, generated_place, is_model_code
from dashlab.engine.recording.profiler import marker


class Sites:
    def __init__(self) -> None:
        self.all = [Site(0, (), "", False, marker(0))]
        self._known: dict[tuple[object, ...], Site] = {("",): self.all[0]}
        self._is_shown: dict[int, bool] = {}  # by the identity of a code object, which is slow to hash
        self._codes: dict[int, CodeType] = {}

    def here(self, module: str) -> Site:
        lines: list[int] = []
        is_shown = self._is_shown
        frame: FrameType | None = sys._getframe(1)
        while frame:
            code = id(frame.f_code)
            if code not in is_shown:
                self._codes[code] = frame.f_code
                is_shown[code] = is_model_code(frame.f_code.co_filename, frame.f_globals)
            if is_shown[code]:
                lines += (code, frame.f_lineno or 0)
            frame = frame.f_back
        key = (module, *lines)
        if (site := self._known.get(key)) is None:
            places = zip(map(self._codes.__getitem__, lines[::2]), lines[1::2], strict=True)
            stack = tuple(frame_at(code.co_filename, line, code.co_name) for code, line in places)
            if generated := _generated_frame():
                stack, module = generated_place(generated, stack, module)
            site = self._known[key] = Site(len(self.all), stack, module, False, self.all[0].marker)
            self.all.append(site)
        return site

    def in_words(self) -> str:
        """The user's line, and a library's if that is running under it."""
        stack = [frame for frame in self.here("").stack if frame.file != GENERATED]
        own = next((frame for frame in stack if Path(frame.file).is_absolute() and is_users_file(frame.file)), None)
        places = dict.fromkeys(f"{Path(frame.file).name}:{frame.line}" for frame in (own, *stack[:1]) if frame)
        return ", in ".join(places)


def _generated_frame() -> FrameType | None:
    """That of the compiler's generated code, if it is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame and ORIGINS not in frame.f_globals:
        frame = frame.f_back
    return frame
