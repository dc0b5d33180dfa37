"""What only a local filesystem offers, with which a whole folder is replaced in one step."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from tailrace.core import errors
from tailrace.core.process.locks import after_fork_in_child
from tailrace.formats.files import discard, discard_folder, failing_to, is_folder, sync_folder, walk

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # macOS's RENAME_SWAP is 2 as well.
_Result = TypeVar("_Result")

_locks: dict[int, int] = {}  # The process that opened each descriptor.


def inode(path: Path) -> int:
    """That of the entry itself, even if it is a symbolic link."""
    with failing_to("read", path):
        return os.lstat(path).st_ino


def while_locked(folder: Path, action: Callable[[], _Result], *, shared: bool = False) -> _Result:
    """Call `action` under an advisory lock on the folder that has this name once the lock is granted.

    It is called without one if there is no such folder, or if the system has no such locks.
    """
    try:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except (OSError, ImportError):
        descriptor = None
    if descriptor is None:
        return action()
    process, is_current = os.getpid(), True
    try:
        _locks[descriptor] = process
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            is_current = os.path.samestat(os.fstat(descriptor), os.stat(folder))
        if is_current:
            return action()
    finally:
        if descriptor in _locks and _locks[descriptor] == process:  # No call, so no Ctrl-C, precedes these.
            del _locks[descriptor]
            try:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # A child that was just forked may share it yet.
            except OSError:
                pass
            finally:
                os.close(descriptor)
    return while_locked(folder, action, shared=shared)


def _leave_locks_to_parent() -> None:
    while _locks:
        os.close(_locks.popitem()[0])


after_fork_in_child(_leave_locks_to_parent)


def exchange(first: Path, second: Path) -> None:
    """Swap two folders in one step, which Linux and macOS can do on most local file systems."""
    with failing_to("exchange", second):
        _swap(os.fsencode(first), os.fsencode(second))
    sync_folder(second.parent)


def _swap(first: bytes, second: bytes) -> None:
    import ctypes

    library = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None
    if library and hasattr(library, "renameat2"):
        status = library.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE)
    elif library and hasattr(library, "renamex_np"):
        status = library.renamex_np(first, second, _RENAME_EXCHANGE)
    else:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if status:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))


def link(source: Path, path: Path) -> None:
    """A second name for the entry itself, even if that is a symbolic link."""
    with failing_to("link to", source):
        os.link(source, path, follow_symlinks=False)


def create_folder(folder: Path, like: Path) -> None:
    """One that did not exist. If there is a folder `like`, others may do no more in it than in that."""
    with failing_to("create", folder):
        os.mkdir(folder, stat.S_IMODE(os.stat(like).st_mode) | 0o700 if is_folder(like) else 0o777)


def discard_tree(folder: Path) -> None:
    """Remove a folder and all that is in it, as far as that can be done."""
    with suppress(errors.OpError):
        for place, is_open in reversed(walk(folder)):
            (discard_folder if is_open else discard)(folder / place)
    discard_folder(folder)
