"""Gives paths in the script's view to the libraries that open files in native code."""

import functools
import os
import shutil
import tempfile
from typing import Any

from dashlab.engine.scripts.guard.files.copying import LARGE_BYTES
from dashlab.engine.scripts.guard.files.doors import DOORS, NativeDoor
from dashlab.engine.scripts.guard.files.uses import Call, Use, database, in_place_of_upload, is_remote
from dashlab.engine.scripts.guard.patches import GuardPatches
from dashlab.engine.scripts.guard.state import current


def patch_native_libraries(patches: GuardPatches) -> None:
    for module, doors in DOORS.items():
        for door in doors:
            patches.wrap_on_import(module, door.function, functools.partial(_through, door))
    patches.wrap_on_import("numpy", "memmap.__new__", _map_array)
    patches.on_import("numpy.lib._datasource", functools.partial(_patch_numpy_text, patches))


def _through(door: NativeDoor, original: Any, /, *arguments: Any, **keywords: Any) -> Any:
    call: Call = dict([*enumerate(arguments), *keywords.items()])
    key = door.position if door.position in call else door.keyword

    def run() -> Any:
        return original(*(call[index] for index in range(len(arguments))), **{name: call[name] for name in keywords})

    if key not in call:
        return run()
    if door.use:
        call[key] = _converted(call[key], door.use, call)
        return run()
    # The files that it will write over are not known beforehand, so it gets an empty folder.
    folder = os.fsdecode(call[key])
    if is_remote(folder, call):
        folder = in_place_of_upload(folder, call)
    with tempfile.TemporaryDirectory() as empty:
        call[key] = empty
        result = run()
        shutil.copytree(empty, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    return [path.replace(empty, folder) for path in result] if isinstance(result, list) else result


def _converted(given: Any, use: Use, call: Call) -> Any:
    if isinstance(given, list | tuple):
        return [_converted(path, use, call) for path in given]
    if not isinstance(given, str | bytes | os.PathLike):
        return given
    path = os.fsdecode(given)
    if use is not database:  # whose addresses carry options
        path = path.removeprefix("file://")
    try:
        return use(path, call)
    except OSError:
        return f"{current().folder}/missing/{path}"  # so that the library fails in its own way


def _map_array(original: Any, kind: type, filename: Any, *arguments: Any, **keywords: Any) -> Any:
    """The default mode allows writing, and would copy a data set of many gigabytes that is only read."""
    guard = current()
    mode = arguments[1] if len(arguments) > 1 else keywords.get("mode", "r+")
    if mode in ("r+", "readwrite") and isinstance(filename, str | os.PathLike) and os.path.isfile(filename):
        spot = guard.view.find(filename)
        if spot.real and os.path.getsize(filename) >= LARGE_BYTES and not guard.view.is_unguarded(spot):
            guard.log.add("mapped", spot.path)
            if len(arguments) > 1:
                arguments = (arguments[0], "c", *arguments[2:])
            else:
                keywords["mode"] = "c"
    return original(kind, filename, *arguments, **keywords)


def _patch_numpy_text(patches: GuardPatches, module: Any) -> None:
    """`savetxt` and `loadtxt` keep `open` in a table."""
    table = module._file_openers._file_openers
    patches.callback(table.__setitem__, None, open.__wrapped__)  # type: ignore[attr-defined]
    table[None] = open
