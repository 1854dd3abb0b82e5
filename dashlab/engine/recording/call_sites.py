"""Follows which source line and which module are running.

The profiler's own stacks cannot: it notes a line only where a function is called, so `q @ k` has none. A line
tracer sees every line, and tells the profiler's event stream by putting a mark in it.
"""

import linecache
import math
import re
import signal
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy

from dashlab import workloads
from dashlab.engine.recording.by_identity import ByIdentity
from dashlab.engine.recording.profiler import PROFILER_STARTS, end_annotation, marker
from dashlab.engine.recording.restarts import may_be_under_operator
from dashlab.records.trace import Frame, Stack

Function = TypeVar("Function", bound=Callable[..., Any])
Tracer = Callable[[FrameType, str, Any], Any]
Origin = tuple[str, list[tuple[str, int, str]]]  # a submodule's path, and file, line and function from the innermost

UNPACKED = "dashlab-unpacked"  # the folder that a zip of source files is unpacked into
ORIGINS = "dashlab_origins"  # in the compiler's generated code: each buffer's `Origin`, by its name
GENERATED = "torch/_inductor/generated.py"  # how that code's file is shown
_BUFFER = re.compile(r"\w*buf\d+")
_TORCH = Path(torch.__file__).parent
_OURS = Path(__file__).parents[2]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
# A loop that marks no steps has the profiler restarted after this many lines or seconds, to release its memory.
_LINES_IN_WINDOW, _LONGEST_WINDOW_S = 2000, 1.0
# A function that has run this many lines is taken for a loop, and not for a hook that an operator has called.
_LINES_OF_A_LOOP = 100


@dataclass(frozen=True, eq=False, slots=True)
class Site:
    number: int
    stack: Stack
    module: str
    is_module_call: bool  # rather than a line
    marker: AbstractContextManager[None]


class Supervisor(NamedTuple):
    """What the tracker calls when it follows a loop of the user's own."""

    restart: Callable[[], None]  # the profiler is due for that, and this is a safe place
    on_stuck: Callable[[int], None]  # it is due and this is none, after so many lines
    on_error: Callable[[Exception], None]  # in the tracker, from which it would be raised into the user's code
    on_other_profiler: Callable[[], None]  # just before it starts
    on_new_signal_handler: Callable[[], None]


def never_compiled(function: Function) -> Function:
    """For a tracer, which runs inside compiled functions too. Unlike `torch.compiler.disable`, it adds no call."""
    set_code_exec_strategy(function.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
    return function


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
    return Frame(shown_file(file), line, function, linecache.getline(file, line).strip()[:200])


def shown_file(file: str) -> str:
    path = Path(file)
    if path.is_relative_to(_TORCH):
        return path.relative_to(_TORCH.parent).as_posix()
    if path.parent == workloads.FOLDER:
        return path.name
    if UNPACKED in path.parts:
        return file.partition(UNPACKED)[2][1:]
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    cell = shell and shell.compile.format_code_name(file)  # such as ("Cell", "In[3]"), for a temporary file's name
    return str(cell[1]) if cell else file


def generated_place(frame: FrameType, callers: Stack, module: str) -> tuple[Stack, str]:
    """A line such as `buf3 = empty_strided(...)` is charged to the line and module that the buffer was made for."""
    own = frame_at(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
    buffers = _BUFFER.findall(own.code.partition(" = ")[0]) or [""]  # a kernel's results are its last arguments
    path, frames = frame.f_globals[ORIGINS].get(buffers[-1], ("", []))
    stack = [frame_at(*place) for place in frames if is_model_code(place[0], {"torch": torch})]
    shown = [outer for outer in callers if not outer.file.startswith("<")]  # not the compiler's wrappers
    return (own._replace(file=GENERATED), *stack, *shown), module + path


class SiteTracker:
    """`on_enter` and `on_leave` are told about calls of outermost modules, with their arguments and result."""

    def __init__(
        self,
        on_enter: Callable[[nn.Module, Any], None],
        on_leave: Callable[[nn.Module, Any], None],
        supervisor: Supervisor | None,
    ) -> None:
        self.sites: list[Site] = []
        self.module_names: ByIdentity[nn.Module, str] = ByIdentity()
        self._on_enter, self._on_leave, self._supervisor = on_enter, on_leave, supervisor
        self._current = self._add_site((), "")
        self._callers: list[Site] = []
        self._lines = 0  # run so far
        self._lines_at_calls: list[int] = []  # for each of the callers
        self._lines_at_resume, self._restart_time = 0, math.inf
        self._adopted: dict[FrameType, Any] = {}  # the frames that were running at the start, with their tracers
        self._children: dict[tuple[Site, int, int] | tuple[Site, str], Site] = {}
        self._open_annotations: dict[int, torch.profiler.record_function] = {}
        self._handlers: dict[int, Tracer | None] = {}  # by the identity of a code object, which is slow to hash
        self._codes: list[CodeType] = []  # keeps those identities valid
        self._follow_lines: Tracer = self._on_line
        annotation = torch.profiler.record_function
        self._handle(nn.Module.__call__.__code__, self._enter_module)
        self._handle(annotation.__enter__.__code__, self._enter_annotation)
        self._handle(annotation.__exit__.__code__, self._leave_annotation)
        if supervisor:
            for function in PROFILER_STARTS:
                self._handle(function.__code__, lambda *_: supervisor.on_other_profiler())
            self._handle(signal.signal.__code__, lambda *_: self._leave_signal_call)

    def began_under(self, frame: FrameType) -> bool:
        return frame in self._adopted

    def can_restart_profiler(self) -> bool:
        return not may_be_under_operator(sys._getframe(), self._adopted)

    def end_annotations(self) -> None:
        """A `record_function` is open as an operator is, but can be ended early."""
        while self._open_annotations:
            end_annotation(self._open_annotations.popitem()[1])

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
        self._adopted = {frame: frame.f_trace for frame in running}
        for frame in reversed(running):
            frame.f_trace = None
            if is_model_code(frame.f_code.co_filename, frame.f_globals):
                frame.f_trace = self._enter_function(frame, "call", None)
                self._on_line(frame, "line", None)
        self._lines += _LINES_OF_A_LOOP
        self.resume()

    def pause(self) -> None:
        sys.settrace(None)

    def resume(self) -> None:
        self._lines_at_resume, self._restart_time = self._lines, time.monotonic() + _LONGEST_WINDOW_S
        with self._current.marker:
            sys.settrace(self._on_call)

    def stop(self) -> None:
        if self._adopted:
            for frame, tracer in self._adopted.items():
                frame.f_trace = tracer
            self._adopted.clear()
            sys.settrace(self._displaced)

    def _handle(self, code: CodeType, handler: Tracer | None) -> None:
        self._handlers[id(code)] = handler
        self._codes.append(code)

    def _add_site(self, stack: Stack, module: str, is_module_call: bool = False) -> Site:
        self.sites.append(Site(len(self.sites), stack, module, is_module_call, marker(len(self.sites))))
        return self.sites[-1]

    def _enter_annotation(self, frame: FrameType, event: str, argument: Any) -> None:
        annotation = frame.f_locals["self"]
        self._open_annotations[id(annotation)] = annotation

    def _leave_annotation(self, frame: FrameType, event: str, argument: Any) -> None:
        self._open_annotations.pop(id(frame.f_locals["self"]), None)

    @never_compiled
    def _leave_signal_call(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "return" and self._supervisor:
            self._supervisor.on_new_signal_handler()

    def _fail(self, error: Exception) -> None:
        if not self._supervisor:
            raise error
        self._supervisor.on_error(error)

    def _restart_if_due(self, is_loop: bool) -> None:
        """Between calls of the model, unless one call is very long."""
        lines = self._lines - self._lines_at_resume
        if self._current.module:
            due = lines > 10 * _LINES_IN_WINDOW
        else:
            due = lines > _LINES_IN_WINDOW or time.monotonic() > self._restart_time
        if not (due and self._supervisor and self._adopted):
            return
        if is_loop and self.can_restart_profiler():
            self._supervisor.restart()
            return
        if is_loop and self._lines_at_calls:
            self._lines_at_calls[-1] = self._lines  # so that its stack is not searched again at every line
        self._supervisor.on_stuck(lines)

    @never_compiled
    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Tracer | None:
        try:
            code = frame.f_code
            if id(code) not in self._handlers:
                self._handle(code, self._enter_function if is_model_code(code.co_filename, frame.f_globals) else None)
            handler = self._handlers[id(code)]
            return handler and handler(frame, event, argument)
        except Exception as error:
            self._fail(error)
            return None

    def _enter_function(self, frame: FrameType, event: str, argument: Any) -> Tracer:
        self._callers.append(self._current)
        self._lines_at_calls.append(self._lines)
        return self._follow_lines

    @never_compiled
    def _on_line(self, frame: FrameType, event: str, argument: Any) -> None:
        """Returning None leaves the frame's tracer as it is."""
        try:
            if event == "line" and self._callers:
                self._lines += 1
                if self._supervisor:
                    self._restart_if_due(is_loop=self._lines - self._lines_at_calls[-1] >= _LINES_OF_A_LOOP)
                key = (self._callers[-1], id(frame.f_code), frame.f_lineno)
                if (site := self._children.get(key)) is None:
                    site = self._children[key] = self._add_line(frame, caller=key[0])
            elif event == "return" and self._callers:
                site = self._callers.pop()
                self._lines_at_calls.pop()
                if site.is_module_call and frame.f_code.co_name == "forward":
                    self._current = site
                    return  # the module's own return comes next, and marks that
            else:
                return
            self._current = site
            with site.marker:
                pass
        except Exception as error:
            self._fail(error)

    def _add_line(self, frame: FrameType, caller: Site) -> Site:
        code = frame.f_code
        self._codes.append(code)
        if ORIGINS in frame.f_globals:
            root = next(iter(self.module_names.values()), "")
            return self._add_site(*generated_place(frame, caller.stack, caller.module or root))
        return self._add_site((frame_at(code.co_filename, frame.f_lineno, code.co_name), *caller.stack), caller.module)

    def _enter_module(self, frame: FrameType, event: str, argument: Any) -> Tracer:
        variables = frame.f_locals
        module, caller = variables["self"], self._current
        if not caller.module:
            self._restart_if_due(is_loop=True)
            self._on_enter(module, (variables["args"], variables["kwargs"]))
        if module not in self.module_names:
            self.name_modules(module)
        key = (caller, self.module_names[module])
        if (site := self._children.get(key)) is None:
            site = self._children[key] = self._add_site(caller.stack, key[1], is_module_call=True)
        self._callers.append(caller)
        self._lines_at_calls.append(self._lines)
        self._current = site
        frame.f_trace_lines = False
        if self._handlers.get(id(getattr(module.forward, "__code__", None))):
            return self._leave_module  # the first line of its forward comes next, and marks that
        with site.marker:
            return self._leave_module

    @never_compiled
    def _leave_module(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "return":
            self._on_line(frame, event, result)
            try:
                if not self._current.module:
                    self._on_leave(frame.f_locals["self"], result)
            except Exception as error:
                self._fail(error)
