"""Follows which source line and which module are running.

The profiler's own stacks cannot: it notes a line only where a function is called, so `q @ k` has none. A line
tracer sees every line, and tells the profiler's event stream by putting a mark in it.
"""

import linecache
import sys
import sysconfig
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from dashlab import workloads
from dashlab.engine.recording.profiler import marker
from dashlab.records.trace import Frame, Stack

Tracer = Callable[[FrameType, str, Any], Any]
Origin = tuple[str, list[tuple[str, int, str]]]  # a submodule's path, and file, line and function from the innermost

UNPACKED = "dashlab-unpacked"  # the folder that a zip of source files is unpacked into
ORIGINS = "dashlab_origins"  # in the compiler's generated code: each buffer's `Origin`, by its name
_TORCH = Path(torch.__file__).parent
_OURS = Path(__file__).parents[2]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


@dataclass(frozen=True, eq=False, slots=True)
class Site:
    number: int
    stack: Stack
    module: str
    is_module_call: bool  # rather than a line
    marker: AbstractContextManager[None]


def is_model_code(file: str, names: dict[str, Any]) -> bool:
    """The user's files, libraries built on torch, and torch's own layers and optimizers, but not its plumbing."""
    path = Path(file)
    if path.is_relative_to(_TORCH):
        return path.parent.name in ("modules", "optim") and path.name not in (
            "module.py",
            "optimizer.py",
            "container.py",
        )
    if path.is_relative_to(_OURS):
        return path.parent == workloads.FOLDER
    if {"site-packages", "dist-packages"} & set(path.parts):
        return "torch" in names or "nn" in names
    return not (path.is_relative_to(_STANDARD_LIBRARY) or file.startswith("<frozen"))


def frame_at(file: str, line: int, function: str) -> Frame:
    path = Path(file)
    shown = file
    if path.is_relative_to(_TORCH):
        shown = path.relative_to(_TORCH.parent).as_posix()
    elif path.parent == workloads.FOLDER:
        shown = path.name
    elif UNPACKED in path.parts:
        shown = file.partition(UNPACKED)[2][1:]
    return Frame(shown, line, function, linecache.getline(file, line).strip()[:200])


def _generated_place(frame: FrameType, caller: Site, root: str) -> tuple[Stack, str]:
    """A line such as `buf3 = empty_strided(...)` is charged to the line and module that the buffer was made for."""
    own = frame_at(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
    path, frames = frame.f_globals[ORIGINS].get(own.code.partition(" = ")[0], ("", []))
    stack = [frame_at(*place) for place in frames if is_model_code(place[0], {"torch": torch})]
    callers = [outer for outer in caller.stack if not outer.file.startswith("<")]  # not the compiler's wrappers
    return (own._replace(file="torch/_inductor/generated.py"), *stack, *callers), (caller.module or root) + path


class SiteTracker:
    """`on_enter` and `on_leave` are told about calls of outermost modules, with their arguments and result."""

    def __init__(self, on_enter: Callable[[nn.Module, Any], None], on_leave: Callable[[nn.Module, Any], None]) -> None:
        self.sites: list[Site] = []
        self.module_names: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()
        self._on_enter, self._on_leave = on_enter, on_leave
        self._current = self._add_site((), "")
        self._callers: list[Site] = []
        self._children: dict[tuple[Site, int, int] | tuple[Site, str], Site] = {}
        self._open_annotations = 0
        self._handlers: dict[int, Tracer | None] = {}  # by the identity of a code object, which is slow to hash
        self._codes: list[CodeType] = []  # keeps those identities valid
        self._follow_lines: Tracer = self._on_line
        annotation = torch.profiler.record_function
        self._handle(nn.Module.__call__.__code__, self._enter_module)
        self._handle(annotation.__enter__.__code__, lambda *_: self._count_annotation(1))
        self._handle(annotation.__exit__.__code__, lambda *_: self._count_annotation(-1))

    @property
    def inside_scope(self) -> bool:
        """Whether a module or a `record_function` is running. The profiler must not be restarted under one."""
        return bool(self._current.module) or self._open_annotations > 0

    def name_modules(self, root: nn.Module) -> None:
        for name, module in root.named_modules(prefix=type(root).__name__):
            self.module_names.setdefault(module, name)

    def start(self) -> None:
        self._displaced = sys.gettrace()
        running: list[FrameType] = []
        frame: FrameType | None = sys._getframe()
        while frame:
            running.append(frame)
            frame = frame.f_back
        self._adopted = [(frame, frame.f_trace) for frame in running]
        for frame in reversed(running):
            frame.f_trace = None
            if is_model_code(frame.f_code.co_filename, frame.f_globals):
                frame.f_trace = self._enter_function(frame, "call", None)
                self._on_line(frame, "line", None)
        self.resume()

    def pause(self) -> None:
        sys.settrace(None)

    def resume(self) -> None:
        with self._current.marker:
            sys.settrace(self._on_call)

    def stop(self) -> None:
        for frame, tracer in self._adopted:
            frame.f_trace = tracer
        self._adopted.clear()
        sys.settrace(self._displaced)

    def _handle(self, code: CodeType, handler: Tracer | None) -> None:
        self._handlers[id(code)] = handler
        self._codes.append(code)

    def _add_site(self, stack: Stack, module: str, is_module_call: bool = False) -> Site:
        self.sites.append(Site(len(self.sites), stack, module, is_module_call, marker(len(self.sites))))
        return self.sites[-1]

    def _count_annotation(self, change: int) -> None:
        self._open_annotations = max(0, self._open_annotations + change)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Tracer | None:
        code = frame.f_code
        if id(code) not in self._handlers:
            self._handle(code, self._enter_function if is_model_code(code.co_filename, frame.f_globals) else None)
        handler = self._handlers[id(code)]
        return handler and handler(frame, event, argument)

    def _enter_function(self, frame: FrameType, event: str, argument: Any) -> Tracer:
        self._callers.append(self._current)
        return self._follow_lines

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Tracer:
        if event == "line" and self._callers:
            caller, code = self._callers[-1], frame.f_code
            key = (caller, id(code), frame.f_lineno)
            if (site := self._children.get(key)) is None:
                self._codes.append(code)
                if ORIGINS in frame.f_globals:
                    place = _generated_place(frame, caller, root=next(iter(self.module_names.values()), ""))
                else:
                    place = (frame_at(code.co_filename, frame.f_lineno, code.co_name), *caller.stack), caller.module
                site = self._children[key] = self._add_site(*place)
        elif event == "return" and self._callers:
            site = self._callers.pop()
            if site.is_module_call and frame.f_code.co_name == "forward":
                self._current = site
                return self._follow_lines  # the module's own return comes next, and marks that
        else:
            return self._follow_lines
        self._current = site
        with site.marker:
            return self._follow_lines

    def _enter_module(self, frame: FrameType, event: str, argument: Any) -> Tracer:
        variables = frame.f_locals
        module, caller = variables["self"], self._current
        if module not in self.module_names:
            self.name_modules(module)
        if not caller.module:
            self._on_enter(module, (variables["args"], variables["kwargs"]))
        key = (caller, self.module_names[module])
        if (site := self._children.get(key)) is None:
            site = self._children[key] = self._add_site(caller.stack, key[1], is_module_call=True)
        self._callers.append(caller)
        self._current = site
        frame.f_trace_lines = False
        if self._handlers.get(id(getattr(module.forward, "__code__", None))):
            return self._leave_module  # the first line of its forward comes next, and marks that
        with site.marker:
            return self._leave_module

    def _leave_module(self, frame: FrameType, event: str, result: Any) -> Tracer:
        if event == "return":
            self._on_line(frame, event, result)
            if not self._current.module:
                self._on_leave(frame.f_locals["self"], result)
        return self._leave_module
