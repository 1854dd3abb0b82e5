"""Says which line and module are running, when asked. For modes that see every operator anyway."""

import sys
from types import CodeType, FrameType

from torch import nn

from dashlab.engine.recording.call_sites import Site, frame_at, is_model_code
from dashlab.engine.recording.profiler import marker

_MODULE_CALL = nn.Module._call_impl.__code__


class Locator:
    def __init__(self, root: nn.Module) -> None:
        self.sites = [Site(0, (), "", False, marker(0))]
        self._names = {id(module): name for name, module in root.named_modules(prefix=type(root).__name__)}
        self._known: dict[tuple[object, ...], Site] = {("",): self.sites[0]}
        self._shown: dict[int, tuple[bool, CodeType]] = {}  # by the identity of a code object, which is slow to hash

    def here(self) -> Site:
        module, lines = "", []
        for frame in _frames(sys._getframe(1)):
            code = frame.f_code
            if code is _MODULE_CALL:
                module = module or self._names.get(id(frame.f_locals["self"]), "")
                continue
            if id(code) not in self._shown:
                self._shown[id(code)] = is_model_code(code.co_filename, frame.f_globals), code
            if self._shown[id(code)][0]:
                lines.append((id(code), frame.f_lineno))
        key = (module, *lines)
        if key not in self._known:
            codes = ((self._shown[code][1], line) for code, line in lines)
            stack = tuple(frame_at(code.co_filename, line, code.co_name) for code, line in codes)
            self.sites.append(Site(len(self.sites), stack, module, False, self.sites[0].marker))
            self._known[key] = self.sites[-1]
        return self._known[key]


def _frames(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames
