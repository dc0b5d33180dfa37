"""Keep NumPy's BLAS from using threads where they harm.

Its threads wait for each other within every call, so on busy cores each call costs some of the scheduler's
time slices, which are milliseconds. Only a call that takes longer than that may use them. The setting is
the process's, so it is changed only while a kernel runs, unless the user has asked for a limit.
"""

import ctypes
import os
import sys
from _thread import get_ident
from collections.abc import Callable
from typing import Any, TypeVar

from tailrace.core.process import cgroups
from tailrace.core.process.locks import after_fork_in_child, awaited_by_fork, new_lock

_Result = TypeVar("_Result")

# In multiplications. BLAS itself keeps up to the first on one thread; the second takes one some 5 ms.
NEVER_THREADED, _WORTH_THREADS = 1 << 18, 1 << 28

_NUMPY, _SCIPY = "numpy._core._multiarray_umath", "scipy.special._ufuncs"
_OPENBLAS = [f"{x}openblas_{{}}_num_threads{y}" for x in ("scipy_", "") for y in ("64_", "")]
_ACCESSORS = [(x.format("get"), x.format("set")) for x in _OPENBLAS]
_ACCESSORS.append(("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"))

_SETTINGS = ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS")


class _Library:
    """The BLAS that an extension module is linked to. One that we do not know counts as having one thread."""

    def __init__(self, module: str) -> None:
        self.get: Callable[[], int] = lambda: 1
        self.set: Callable[[int], object] = lambda count: None
        library = ctypes.PyDLL(sys.modules[module].__file__)
        for getter, setter in _ACCESSORS:
            if hasattr(library, getter) and hasattr(library, setter):
                self.get, self.set = library[getter], library[setter]
                break
        self.unlimited = self.get()


_libraries: dict[str, _Library] = {}
_limits: dict[str, int] = {}
_lock = new_lock()
_allowed: dict[int, int] = {}  # for each thread that is in a kernel, how many BLAS may use
_own_count = 0  # NumPy's, while it is lowered for them
# OpenBLAS ends its threads before a fork, and a call that was using them would never return.
awaited_by_fork.append(_using_threads := new_lock())


def _library(module: str) -> _Library:
    return _libraries.get(module) or _libraries.setdefault(module, _Library(module))


def load_without_threads(load: Callable[[], _Result], processors: int) -> _Result:
    """Import NumPy or SciPy. OpenBLAS would start a thread for each processor, and nothing ends them."""
    global _own_count
    absent = {_NUMPY, _SCIPY} - sys.modules.keys()
    if not absent or any(name in os.environ for name in _SETTINGS):
        return load()
    try:
        os.environ[_SETTINGS[0]] = "1"
        loaded = load()
    finally:
        os.environ.pop(_SETTINGS[0], None)
    for module in absent & sys.modules.keys():
        _library(module).unlimited = processors
        if module == _NUMPY:
            _own_count = processors  # They start with the first limit or kernel.
    return loaded


def limit(count: int) -> None:
    """For the whole process, from now on. 0 takes a limit back."""
    global _own_count
    with _lock:
        for module in (_NUMPY, _SCIPY):
            if module in sys.modules and count != _limits.get(module, 0):
                library, _limits[module] = _library(module), count
                threads = min(count or library.unlimited, library.unlimited)
                if module == _NUMPY:
                    _own_count = threads
                    _adjust()
                else:
                    library.set(threads)


def matmul(x: Any, y: Any, out: Any = None) -> Any:
    """`np.matmul` of matrices or of batches of them. This module must load before NumPy does."""
    return call(x.shape[-2] * x.shape[-1] * y.shape[-1], sys.modules[_NUMPY].matmul, x, y, out)


def call(multiplications: int, run: Callable[..., _Result], *arguments: Any, **options: Any) -> _Result:
    """Run work whose calls of BLAS are each about this large."""
    if multiplications <= NEVER_THREADED or (thread := get_ident()) in _allowed:
        return run(*arguments, **options)
    most = _free_processors() if multiplications >= _WORTH_THREADS else 1
    try:
        _allowed[thread] = most
        _adjust()
        if most == 1 or (_own_count or _library(_NUMPY).get()) == 1:
            return run(*arguments, **options)
        with _using_threads:
            return run(*arguments, **options)
    finally:
        del _allowed[thread]
        _adjust()


def _free_processors() -> int:
    """A job in the background, such as compiling, takes one."""
    from tailrace.core.process import background

    if not background.is_busy():
        return cgroups.processors() or sys.maxsize
    return max(min(cgroups.processors() or sys.maxsize, _library(_NUMPY).unlimited) - 1, 1)


def _adjust() -> None:
    global _own_count
    library = _library(_NUMPY)
    with _lock:
        present = library.get()
        own = _own_count = _own_count or present
        if (wanted := min([own, *_allowed.values()])) != present:
            library.set(wanted)
        if wanted == own:
            _own_count = 0


def _forget_other_threads() -> None:
    for thread in _allowed.keys() - {get_ident()}:
        del _allowed[thread]
        _adjust()


after_fork_in_child(_forget_other_threads)
