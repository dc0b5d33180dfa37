"""All of this package's access to files, with failures as OpErrors that name the path.

A local path goes straight to the system, for its links, locks and syncs. A URL goes to `remote`.
"""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import wraps
from io import FileIO
from pathlib import Path
from types import ModuleType
from typing import BinaryIO, Concatenate, ParamSpec, TypeAlias, TypeVar

from tailrace.core import errors
from tailrace.core.paths import urls
from tailrace.core.paths.urls import Url
from tailrace.formats.file_types import AnyPath as AnyPath
from tailrace.formats.file_types import File as File
from tailrace.formats.file_types import Revision, Span

PathLike: TypeAlias = str | os.PathLike[str]
_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")
_Either = TypeVar("_Either", bound=AnyPath)

# These say nothing about a file, so a search for files must not pass over them.
OUTAGES = (
    errors.UnavailableError,
    errors.DeadlineExceededError,
    errors.UnauthenticatedError,
    errors.AbortedError,
)

_LFS_POINTER = b"version https://git-lfs"
_COPY_BYTES = 1 << 22
_SCRATCH = re.compile(r"\.(.+)\.[0-9a-f]{16}\.tmp", re.DOTALL)
_MOST_NAME_BYTES = 255
_scratch_in_use: set[str] = set()
_ERRORS: dict[int | None, type[errors.OpError]] = {
    **dict.fromkeys((errno.ENOENT, errno.ENOTDIR), errors.NotFoundError),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), errors.PermissionDeniedError),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), errors.ResourceExhaustedError),
    **dict.fromkeys((errno.EEXIST, errno.EISDIR), errors.FailedPreconditionError),
}


def _remote() -> ModuleType:
    from tailrace.formats import remote

    return remote


def _or_remote(
    local: Callable[Concatenate[Path, _Rest], _Result],
) -> Callable[Concatenate[AnyPath, _Rest], _Result]:
    """For a URL, call the function of the same name in `remote` instead."""

    @wraps(local)
    def either(path: AnyPath, /, *arguments: _Rest.args, **keywords: _Rest.kwargs) -> _Result:
        if isinstance(path, Url):
            return getattr(_remote(), local.__name__)(path, *arguments, **keywords)
        return local(path, *arguments, **keywords)

    return either


def as_path(path: PathLike) -> AnyPath:
    """A URL or an absolute path, since files are read later, perhaps from another working directory."""
    if isinstance(path, Url):
        return path
    try:
        text = os.fsdecode(path)
    except TypeError:
        raise errors.InvalidArgumentError(f"expected a path, but got a {type(path).__name__}") from None
    if not text or "\0" in text:
        raise errors.InvalidArgumentError(f"{text!r} is not a path")
    return Url.parse(text) if urls.is_remote(text) else Path(urls.local_path(text)).absolute()


def with_ending(path: AnyPath, ending: str) -> AnyPath:
    return path.with_name(path.name + ending) if isinstance(path, Url) else Path(f"{path}{ending}")


def require_unchanged(path: AnyPath) -> None:
    """Raise AbortedError if any file that was seen by way of this URL has changed since."""
    if isinstance(path, Url):
        _remote().require_unchanged(path)


def first_found(*searches: Callable[[], _Result | None]) -> _Result | None:
    """Without the right to list, a bucket refuses to say that a file is missing.

    So a refusal does not end the search, and is raised only if nothing is found.
    """
    refusal = None
    for search in searches:
        try:
            if found := search():
                return found
        except errors.PermissionDeniedError as error:
            refusal = refusal or error
    if refusal:
        raise refusal
    return None


def reading_ahead(spans: Iterable[Span]) -> AbstractContextManager[None]:
    """Fetch these parts of remote files all at once, for the reads that this thread makes in the block."""
    return _remote().reading_ahead(spans)


@_or_remote
def is_file(path: Path) -> bool:
    return os.path.isfile(path)


@_or_remote
def is_folder(path: Path) -> bool:
    return os.path.isdir(path)


@_or_remote
def exists(path: Path) -> bool:
    return os.path.exists(path)


@_or_remote
def is_link(path: Path) -> bool:
    return os.path.islink(path)


def scratch_for(name: str) -> str | None:
    """The name beside which `scratch_beside` gave this one, if it did."""
    return match[1] if (match := _SCRATCH.fullmatch(name)) else None


def follow_links(path: _Either) -> _Either:
    return path if isinstance(path, Url) else Path(os.path.realpath(path))  # type: ignore[return-value]


def identity(path: Path) -> tuple[int, ...] | None:
    """Equal for two names of one file, until that is written to. None if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def changed_at(path: Path) -> int:
    """In nanoseconds: when the file was last written, renamed or given other rights. 0 if there is none."""
    with suppress(OSError):
        return os.stat(path).st_ctime_ns
    return 0


@_or_remote
def revision(path: Path) -> Revision | None:
    """As it is now, whatever is cached. It changes when the file does, and is None if there is none."""
    with failing_to("read", path), suppress(FileNotFoundError, NotADirectoryError):
        with suppress(PermissionError):
            os.close(_open_at_once(str(path), os.O_RDONLY))  # This makes NFS ask its server.
        status = os.stat(path)
        return Revision(status.st_mtime_ns, (status.st_ino, status.st_size))
    return None


@_or_remote
def names_in(folder: Path) -> list[str]:
    """Sorted, and empty for a folder that cannot be listed."""
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


@_or_remote
def all_names_in(folder: Path) -> list[str]:
    """Unsorted. A name that was missed would cost data, so a folder that cannot be listed is an error."""
    with failing_to("list", folder):
        return os.listdir(folder)


@contextmanager
def failing_to(verb: str, path: AnyPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = _ERRORS.get(error.errno, errors.UnknownError)
        raise kind(f"cannot {verb} {path}: {error.strerror}") from None
    except MemoryError:
        raise errors.ResourceExhaustedError(f"there is not enough memory to {verb} {path}") from None


def _require_regular(path: Path, status: os.stat_result) -> None:
    """A pipe can block, and a device can have no end."""
    if not stat.S_ISREG(status.st_mode):
        raise errors.FailedPreconditionError(f"{path} is not a regular file")


def _open_at_once(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o666)


@_or_remote
@contextmanager
def _open_regular(path: Path) -> Iterator[File]:
    with failing_to("read", path):
        _require_regular(path, os.stat(path))
        with FileIO(path, opener=_open_at_once) as stream:
            _require_regular(path, os.fstat(stream.fileno()))  # It may have been swapped meanwhile.
            yield File(path, stream)


@contextmanager
def open_file(path: AnyPath) -> Iterator[File]:
    with _open_regular(path) as file:
        if file.size < 1024 and file.read(0, file.size).startswith(_LFS_POINTER):
            raise errors.DataLossError(
                f"{path} is a Git LFS pointer, not the file itself",
                fix="run `git lfs pull` in its repository",
            )
        yield file


def read_bytes(path: AnyPath, *, verbatim: bool = False) -> bytes:
    """With `verbatim`, a Git LFS pointer is a file like any other."""
    with (_open_regular if verbatim else open_file)(path) as file:
        return file.read(0, file.size)


@_or_remote
def make_folder(folder: Path) -> None:
    """And those above it, if they are missing."""
    with failing_to("create", folder):
        os.makedirs(folder, exist_ok=True)


@_or_remote
def discard(path: Path) -> None:
    """Remove a file if that can be done."""
    with suppress(OSError):
        os.unlink(path)


@_or_remote
def discard_folder(folder: Path) -> None:
    """Remove a folder if it is empty."""
    with suppress(OSError):
        os.rmdir(folder)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """An unused name in the same folder. Whatever has that name in the end is removed."""
    ending = f".{os.urandom(8).hex()}.tmp"
    stem = os.fsencode(f".{path.name}")[: _MOST_NAME_BYTES - len(ending)].decode(errors="ignore")
    scratch = path.with_name(stem + ending)
    _scratch_in_use.add(scratch.name)
    try:
        yield scratch
    finally:
        _scratch_in_use.remove(scratch.name)
        discard(scratch)


def discard_scratch(folder: AnyPath, beside: re.Pattern[str]) -> None:
    """Remove what `scratch_beside` left, in a process that was killed, beside files with such names."""
    for name in names_in(folder):
        if (helped := scratch_for(name)) and beside.fullmatch(helped) and name not in _scratch_in_use:
            discard(folder / name)


@contextmanager
def create_file(path: Path) -> Iterator[BinaryIO]:
    """A file that did not exist, and that is on the disk when the block ends."""
    with failing_to("write", path), open(path, "xb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


@_or_remote
@contextmanager
def draft(path: Path, write: Callable[[BinaryIO], object]) -> Iterator[Path]:
    """A local file that `write` has filled, to `duplicate` into the path's folder before the block ends."""
    with scratch_beside(path) as scratch:
        with create_file(scratch) as stream:
            write(stream)
        yield scratch


@_or_remote
def is_replaceable(path: Path) -> bool:
    """Not so for a read-only file, which a rename would overwrite regardless, nor in a read-only folder."""
    return not exists(path) or (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


@_or_remote
def replace(path: Path, write: Callable[[BinaryIO], object], *, beside: AnyPath | None = None) -> None:
    """Whenever this fails or is interrupted, the path holds all of the old contents or all of the new.

    `beside` is another file of the folder, after which to name the scratch file.
    """
    with failing_to("write", path), scratch_beside(path.with_name((beside or path).name)) as scratch:
        with create_file(scratch) as stream:
            if exists(path):
                _require_regular(path, status := os.stat(path))
                with suppress(OSError):  # Not every file system has permissions.
                    os.chmod(scratch, stat.S_IMODE(status.st_mode) & 0o777)
            write(stream)
        _rename_durably(scratch, path)


def replace_bytes(path: AnyPath, data: bytes, *, beside: AnyPath | None = None) -> None:
    replace(path, lambda stream: stream.write(data), beside=beside)


@_or_remote
def overwrite_bytes(path: Path, data: bytes) -> None:
    """Write in place, for when no other file may be created in the folder."""
    with failing_to("write", path):
        if exists(path):
            _require_regular(path, os.stat(path))
        with open(path, "wb", opener=_open_at_once) as stream:
            stream.write(data)


def duplicate(source: AnyPath, path: AnyPath) -> None:
    """Give a file's contents a second name, in one step: by a hard link where there are any."""
    if isinstance(path, Url):
        _remote().duplicate(source, path)
        return
    with _open_regular(source), failing_to("write", path), scratch_beside(path) as scratch:
        if isinstance(source, Path):
            with suppress(OSError):
                os.link(follow_links(source), scratch)
        if not exists(scratch):
            copy(source, scratch)
        _rename_durably(scratch, path)


def _rename_durably(source: Path, path: Path) -> None:
    os.replace(source, path)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Not every system lets a folder be opened or synced.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def rename(source: Path, path: Path) -> None:
    with failing_to("write", path):
        _rename_durably(source, path)


def copy(source: AnyPath, path: AnyPath) -> None:
    def write(stream: BinaryIO) -> None:
        for start in range(0, file.size, _COPY_BYTES):
            stream.write(file.read(start, min(_COPY_BYTES, file.size - start)))

    with _open_regular(source) as file:
        if isinstance(path, Url):
            with draft(path, write) as local:
                duplicate(local, path)
        else:
            with create_file(path) as stream:
                write(stream)


@_or_remote
def remove(path: Path) -> None:
    """Unlike `discard`, it fails if the file stays."""
    with failing_to("remove", path), suppress(FileNotFoundError):
        os.unlink(path)


@_or_remote
def walk(folder: Path) -> list[tuple[Path, bool]]:
    """Each place below the folder, outer first, and whether it is a folder. No link is followed."""
    found = [(Path(), True)]
    with failing_to("list", folder):
        device = os.stat(folder).st_dev
        for above, is_open in found:  # It grows meanwhile.
            for name in sorted(os.listdir(folder / above)) if is_open else ():
                status = os.lstat(folder / above / name)
                if stat.S_ISDIR(status.st_mode) and status.st_dev != device:
                    raise errors.FailedPreconditionError(f"{folder / above / name} is a mount point")
                found.append((above / name, stat.S_ISDIR(status.st_mode)))
    return found[1:]
