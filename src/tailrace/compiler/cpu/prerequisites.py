"""What compiling needs of the process. Each is checked first, since LLVM would abort or crash without it."""

import ctypes
import mmap
import os
import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from tailrace.core.errors import FailedPreconditionError, ResourceExhaustedError
from tailrace.core.process.locks import awaited_by_fork, new_lock
from tailrace.core.process.signals import uninterrupted

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_LLVM_BYTES = 224 << 20  # its library, mapped, and what that allocates as it starts
_STACK_BYTES = 120 << 10
_OR_INTERPRET = "or unset TAILRACE_JIT to let the interpreter answer"

awaited_by_fork.append(_in_llvm := new_lock())


@cache
def llvm() -> Any:
    """llvmlite's `binding` module."""
    require_room(_LLVM_BYTES)
    require_stack()
    try:
        from llvmlite import binding
    except (ImportError, OSError) as error:
        raise FailedPreconditionError(
            f"LLVM cannot be loaded ({error})", fix=f"run: pip install llvmlite; {_OR_INTERPRET}"
        ) from None
    return binding


def calls_llvm(run: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """A fork or Ctrl-C inside llvmlite could leave its lock held, or free an object twice, so both wait."""

    @wraps(run)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        with _in_llvm:
            return run(*arguments, **options)

    return uninterrupted(call)


def host_features() -> dict[str, bool]:
    return calls_llvm(llvm().get_host_cpu_features)()


def require_room(size: int) -> None:
    """The pages are not touched, so this costs nothing, but they count against the process's limits."""
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
    except OSError:
        raise ResourceExhaustedError(
            f"LLVM needs {size >> 20} MiB of address space, which the process cannot get",
            fix=f"raise its memory limit, {_OR_INTERPRET}",
        ) from None


def require_stack() -> None:
    """Where the C library tells a thread's size."""
    if hasattr(libc := _libc(), "pthread_getattr_np"):
        attributes, size = ctypes.create_string_buffer(128), ctypes.c_size_t(_STACK_BYTES)
        if not libc.pthread_getattr_np(ctypes.c_void_p(threading.get_ident()), attributes):
            libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
            libc.pthread_attr_destroy(attributes)
        if size.value < _STACK_BYTES:
            raise ResourceExhaustedError(
                f"LLVM needs a stack of {_STACK_BYTES >> 10} KiB, but this thread has {size.value >> 10}",
                fix=f"give the thread more, {_OR_INTERPRET}",
            )


def require_executable_memory() -> None:
    """A sandbox may forbid it at any moment, so the answer is not kept."""
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        failed = _libc().mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_EXEC)
    if failed:
        raise FailedPreconditionError(
            f"the process may not make memory executable ({os.strerror(ctypes.get_errno())})",
            fix=f"lift MemoryDenyWriteExecute or the SELinux rule for it, {_OR_INTERPRET}",
        )


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
