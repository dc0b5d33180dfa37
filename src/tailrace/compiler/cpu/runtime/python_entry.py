"""The step runner as a built-in function of CPython, which is the only native code that knows its objects.

For a small model, a call through ctypes and asking NumPy for each array's address cost more than the work.
"""

import ctypes
from collections.abc import Callable

from tailrace.compiler.cpu.runtime.step_runner import FrameField, Words
from tailrace.compiler.llvm.builder import I64, PTR, VOID, Code, Module, Value
from tailrace.core.dtypes import Array

_HEAD = object.__basicsize__ // 8  # After these words, an array has its address, and a list its length.
_TAKES_ONE_ARGUMENT = 8  # METH_O
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def entry_code(module: Module) -> Code:
    """enter(frame, arrays): put the arrays' addresses in the frame, and run it without the GIL."""
    code = Code(module, PTR, (PTR, PTR))

    def cpython(name: str) -> Value:
        address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
        return code.convert("inttoptr", code.integer(address or 0), "ptr")

    frame, arrays = Words(code.params[0]).follow(_HEAD), Words(code.params[1])
    slots = frame.part(FrameField.SLOTS)
    with code.when(arrays[_HEAD] > 0), code.loop(0, arrays[_HEAD]) as k:
        slots[frame[FrameField.FIRST_PASSED] + k] = arrays.follow(_HEAD + 1).follow(k)[_HEAD]
    thread = code.call(PTR, cpython("PyEval_SaveThread"))
    status = code.call(I64, "run", frame.address)
    code.call(VOID, cpython("PyEval_RestoreThread"), thread)
    code.finish(code.call(PTR, cpython("PyLong_FromLongLong"), status))
    return code


class PythonEntry:
    """A PyMethodDef. It must outlive the functions that are made of it."""

    def __init__(self, address: int) -> None:
        self._name = ctypes.create_string_buffer(b"run")
        self._definition = (ctypes.c_int64 * 4)(ctypes.addressof(self._name), address, _TAKES_ONE_ARGUMENT, 0)

    def for_frame(self, frame: Array) -> Callable[[list[Array]], int]:
        """It takes the contiguous inputs and outputs, and returns a Status."""
        return _new_builtin(self._definition, frame, None)
