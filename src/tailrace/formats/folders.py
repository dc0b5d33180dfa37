"""What only a local filesystem offers, with which a whole folder is replaced in one step."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tailrace.core import errors
from tailrace.formats.files import discard, discard_folder, failing_to, is_folder, sync_folder, walk

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # macOS's RENAME_SWAP is 2 as well.


def is_mount(path: Path) -> bool:
    return os.path.ismount(path)


def is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK)


def inode(path: Path) -> int:
    """That of the entry itself, even if it is a symbolic link."""
    with failing_to("read", path):
        return os.lstat(path).st_ino


@contextmanager
def locked(folder: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Hold an advisory lock on the folder that has this name, or had it once the lock was granted.

    Yields False, and holds none, if there is no such folder, if the system has no such locks, or if
    another has the lock and `wait` is false. A process that dies gives its locks up.
    """
    with ExitStack() as stack:
        is_held = False
        with suppress(OSError, ImportError):
            import fcntl

            while not is_held:
                stack.close()
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
                fcntl.flock(
                    descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB * (not wait)
                )
                is_held = os.path.samestat(os.fstat(descriptor), os.stat(folder))
        yield is_held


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
