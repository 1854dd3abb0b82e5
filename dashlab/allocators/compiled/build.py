"""The program that compiles `source`. It writes the object code to standard output, and keeps a copy.

It is a process of its own because numba is slow to import, large, and holds Python's lock for seconds while it works.
"""

import sys

import llvmlite.binding as llvm
import numba
from numba import types

from dashlab.allocators.compiled import layout, store
from dashlab.allocators.compiled.machine import target_machine
from dashlab.allocators.compiled.source.replay import play

_RECORD_ARRAYS = 3  # the first arguments of `play`; the rest hold integers
# numba would free an array's memory through this, but all the arrays here are views of Python's.
_NO_DESTRUCTOR = "define void @NRT_MemInfo_call_dtor(ptr %owner) { ret void }"


def object_code() -> bytes:
    arrays = [types.voidptr] * _RECORD_ARRAYS + [types.CPointer(types.int64)] * (layout.ENTRY_ARRAYS - _RECORD_ARRAYS)
    entry = numba.cfunc(types.int64(*arrays))(play)
    module, machine = llvm.parse_assembly(entry.inspect_llvm()), target_machine()
    module.get_function(entry.native_name).name = layout.ENTRY
    module.link_in(llvm.parse_assembly(_NO_DESTRUCTOR))
    # Once nothing else can call them, functions are inlined freely, and the code that would report errors drops out.
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != layout.ENTRY:
            symbol.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)

    # A symbol that cannot be found would end the process that loads the code.
    symbols = (*module.functions, *module.global_variables)
    if needed := [symbol.name for symbol in symbols if symbol.is_declaration and not symbol.name.startswith("llvm.")]:
        raise RuntimeError(f"The compiled allocators must stand alone, but need {', '.join(needed)}.")
    return bytes(machine.emit_object(module))


if __name__ == "__main__":
    code = object_code()
    store.keep(code)
    sys.stdout.buffer.write(code)
