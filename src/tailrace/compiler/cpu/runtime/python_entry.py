"""The step runner as a built-in function of CPython, which is the only native code that knows its objects.

For a small model, a call through ctypes and asking NumPy for each array's address cost more than the work.
"""

from functools import cache

from tailrace.compiler.cpu.runtime.pool import CPYTHON_FUNCTIONS, POOL_CPYTHON, FrameField
from tailrace.compiler.cpu.runtime.step_runner import runner_module
from tailrace.compiler.cpu.runtime.words import Words
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.llvm import jit
from tailrace.compiler.llvm.builder import I64, PTR, VOID, Code, Module, Value

_HEAD = object.__basicsize__ // 8  # After these words, an array has its address, and a list its length.


def _entry(module: Module) -> Code:
    """enter(frame, arrays): put the arrays' addresses in the frame, and run it without the GIL."""
    code = Code(module, PTR, (PTR, PTR))

    def cpython(name: str) -> Value:
        return frame.follow(FrameField.POOL).pointer(POOL_CPYTHON + CPYTHON_FUNCTIONS.index(name))

    frame, arrays = Words(code.params[0]).follow(_HEAD), Words(code.params[1])
    slots = frame.part(FrameField.SLOTS)
    with code.when(arrays[_HEAD] > 0), code.loop(0, arrays[_HEAD]) as k:
        slots[frame[FrameField.FIRST_PASSED] + k] = arrays.follow(_HEAD + 1).follow(k)[_HEAD]
    thread = code.call(PTR, cpython("PyEval_SaveThread"))
    status = code.call(I64, "run", frame.address)
    code.call(VOID, cpython("PyEval_RestoreThread"), thread)
    code.finish(code.call(PTR, cpython("PyLong_FromLongLong"), status))
    return code


@cache
def runtime_code(target: Target) -> bytes:
    """An object file with the step runner and this entry. It holds no address, so it can be cached."""
    (module := runner_module(target)).define(_entry(module), "enter")
    return jit.compile_module(module.text(), target)
