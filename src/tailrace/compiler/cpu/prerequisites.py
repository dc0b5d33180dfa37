"""What compiling needs of the process. Each is checked first, since LLVM would abort or crash without it."""

import ctypes
import mmap
import os
from functools import cache
from typing import Any

from tailrace.core.errors import FailedPreconditionError, ResourceExhaustedError
from tailrace.core.locks import awaited_by_fork

_LLVM_BYTES = 224 << 20  # its library, mapped, and what that allocates as it starts
_OR_INTERPRET = "or unset TAILRACE_JIT to let the interpreter answer"


@cache
def llvm() -> Any:
    """llvmlite's `binding` module."""
    require_room(_LLVM_BYTES)
    try:
        from llvmlite import binding
    except (ImportError, OSError) as error:
        raise FailedPreconditionError(
            f"LLVM cannot be loaded ({error})", fix=f"run: pip install llvmlite; {_OR_INTERPRET}"
        ) from None
    # Every call into LLVM holds this. Ctrl-C inside llvmlite could leave it held, or free an object twice.
    awaited_by_fork.append(binding.ffi.lib._lock)
    return binding


def require_room(size: int) -> None:
    """The pages are not touched, so this costs nothing, but they count against the process's limits."""
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
    except OSError:
        raise ResourceExhaustedError(
            f"LLVM needs {size >> 20} MiB of address space, which the process cannot get",
            fix=f"raise its memory limit, {_OR_INTERPRET}",
        ) from None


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
