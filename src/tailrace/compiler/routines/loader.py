"""Compiled routines in memory, as built-in functions. Code from the cache needs no front end."""

import ctypes
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tailrace.compiler.llvm import jit
from tailrace.compiler.routines.failures import Failure, raise_recorded

_FUNCTIONS = """
    PyBool_FromLong PyErr_Clear PyErr_Occurred PyEval_RestoreThread PyEval_SaveThread PyFloat_AsDouble
    PyFloat_FromDouble PyList_GetItem PyList_Size PyLong_AsLongLong PyLong_AsUnsignedLongLong
    PyLong_FromLongLong PyLong_FromUnsignedLongLong PyObject_CallOneArg PyObject_IsTrue PyTuple_GetItem
    PyTuple_New PyTuple_SetItem PyTuple_Size Py_DecRef Py_IncRef
""".split()  # noqa: SIM905
_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()  # noqa: SIM905
_OBJECTS: dict[str, object] = {
    "None": None,
    "NotImplemented": NotImplemented,
    "bytes": bytes,
    "ndarray": np.ndarray,
}
_OBJECTS |= {name: np.dtype(name) for name in _DTYPES}
# What an entry is given the addresses of, so that its code holds none and can be cached.
IMPORTS = (*_FUNCTIONS, *_OBJECTS, "raise_recorded")

_TAKES_A_VECTOR = 0x80  # METH_FASTCALL


class CompiledRoutines(NamedTuple):
    code: bytes  # an object file
    entries: int
    failures: tuple[Failure, ...]


def entry_symbol(number: int) -> str:
    return f"entry{number}"


def load(data: bytes, target: jit.Processor) -> list[Callable[..., Any]]:
    """They stay for the life of the process, as the modules that define routines do."""
    compiled: CompiledRoutines = pickle.loads(data)
    library, raiser = jit.Library(compiled.code, target), partial(raise_recorded, compiled.failures)
    functions = [ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value for name in _FUNCTIONS]
    imports = np.array([*functions, *map(id, _OBJECTS.values()), id(raiser)], np.uint64)
    name = ctypes.create_string_buffer(b"routine")
    definitions = [
        (ctypes.c_int64 * 4)(ctypes.addressof(name), library.address(entry_symbol(k)), _TAKES_A_VECTOR, 0)
        for k in range(compiled.entries)
    ]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, raiser, name, definitions)))
    return [jit.new_builtin(definition, imports, None) for definition in definitions]
