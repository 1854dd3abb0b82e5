"""Turns object code into a function that Python can call."""

import ctypes
from typing import Any

import llvmlite.binding as llvm

from dashlab.allocators.compiled.layout import ENTRY, ENTRY_ARRAYS


def target_machine() -> Any:
    """It assumes nothing of the processor, since the nodes of a cluster often share a home folder."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)


class MachineCode:
    def __init__(self, object_code: bytes) -> None:
        llvm.check_jit_execution()  # some systems forbid it
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())  # which owns the memory
        if not llvm.address_of_symbol("memmove"):  # all that the code calls; LLVM would end the process without it
            raise OSError("the C library's memmove was not found")
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        self._engine.finalize_object()
        if not (address := self._engine.get_function_address(ENTRY)):
            raise OSError(f"the object code has no {ENTRY}")
        self.play = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * ENTRY_ARRAYS)(address)
