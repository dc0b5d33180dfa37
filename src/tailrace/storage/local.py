"""The local filesystem, as a plugin."""

import errno
import mmap
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.process.locks import new_lock
from tailrace.storage.plugin import FileSystem, Reader, Region, Stat, Writer, translating, with_undeleted

_MOST_READ_BYTES = 1 << 28  # A read allocates all that it is asked for, however short the file.
_OPEN_FILES = "/proc/self/fd"


class Spool:
    """A temporary file with a path. Where the system allows, it has no name for a kill to leave behind."""

    def __init__(self) -> None:
        is_nameless = os.path.isdir(_OPEN_FILES)
        make = tempfile.TemporaryFile if is_nameless else tempfile.NamedTemporaryFile
        self.stream: BinaryIO = translating("create", "a temporary file", make)
        self.path: str = f"{_OPEN_FILES}/{self.stream.fileno()}" if is_nameless else self.stream.name

    def close(self) -> None:
        """What is still buffered is dropped. In a forked child, it is the parent's to write."""
        with suppress(OSError):
            self.stream.raw.close()  # type: ignore[attr-defined]
        self.stream.close()


class LocalReader(Reader):
    def __init__(self, path: str) -> None:
        self._stream = open(path, "rb", buffering=0)  # noqa: SIM115
        self._lock = new_lock()

    def read(self, offset: int, size: int) -> bytes:
        parts = []
        with self._lock:
            self._stream.seek(offset)
            while size and (part := self._stream.read(min(size, _MOST_READ_BYTES))):
                parts.append(part)
                size -= len(part)
        return b"".join(parts)

    def cleanup(self) -> None:
        self._stream.close()


class LocalWriter(Writer):
    def __init__(self, path: str, mode: str) -> None:
        self._stream = open(path, mode)  # noqa: SIM115

    def append(self, data: bytes) -> None:
        self._stream.write(data)

    def tell(self) -> int:
        return self._stream.tell()

    def flush(self) -> None:
        self._stream.flush()

    def sync(self) -> None:
        self._stream.flush()
        os.fsync(self._stream.fileno())

    def close(self) -> None:
        self._stream.close()

    def cleanup(self) -> None:
        with suppress(OSError):
            self._stream.close()


class LocalRegion(Region):
    """The mapping lasts for as long as any view of it."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as stream:
            if not os.fstat(stream.fileno()).st_size:
                raise InvalidArgumentError(f"cannot map {path}, which is empty")
            self._mapping = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)

    def data(self) -> mmap.mmap:
        return self._mapping

    def length(self) -> int:
        return len(self._mapping)


class LocalFileSystem(FileSystem):
    open_reader, map_file = LocalReader, LocalRegion
    create_dir, delete_dir = staticmethod(os.mkdir), staticmethod(os.rmdir)
    get_children, rename_dir = staticmethod(os.listdir), staticmethod(os.replace)

    def open_writer(self, path: str) -> LocalWriter:
        return LocalWriter(path, "wb")

    def open_appender(self, path: str) -> LocalWriter:
        return LocalWriter(path, "ab")

    def stat(self, path: str) -> Stat:
        found = os.stat(path)
        return Stat(found.st_size, found.st_mtime_ns, stat.S_ISDIR(found.st_mode), str(found.st_ino))

    def delete_file(self, path: str) -> None:
        _refuse_directory(path)
        os.unlink(path)

    def rename_file(self, source: str, target: str) -> None:
        _refuse_directory(source)
        os.replace(source, target)

    def copy_file(self, source: str, target: str) -> None:
        """The target keeps its permissions and any link to it. A new one gets those of the source."""
        target = os.path.realpath(target)
        _refuse_directory(target)
        with open(source, "rb") as reading:
            if os.path.exists(target) and not os.path.isfile(target):  # A device is not to be replaced.
                with open(target, "wb") as writing:
                    shutil.copyfileobj(reading, writing)
                return
        if os.path.exists(target) and not os.access(target, os.W_OK):
            raise PermissionError
        scratch = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}.tmp")
        try:
            os.close(os.open(scratch, os.O_CREAT | os.O_EXCL, 0o600))
            shutil.copyfile(source, scratch)
            shutil.copymode(target if os.path.exists(target) else source, scratch)
            os.replace(scratch, target)
        finally:
            with suppress(OSError):
                os.unlink(scratch)

    def delete_recursively(self, path: str) -> None:
        """A link is removed, never followed."""
        os.lstat(path)
        failures: list[tuple[bool, OpError]] = []
        waiting = [(path, False)]
        while waiting:
            entry, is_emptied = waiting.pop()
            try:
                translating("delete", entry, partial(_delete_or_enter, entry, is_emptied, waiting))
            except OpError as error:
                failures.append((_is_directory(entry), error))
        if failures:
            folders = sum(is_folder for is_folder, _ in failures)
            raise with_undeleted(failures[0][1], len(failures) - folders, folders)


def _delete_or_enter(path: str, is_emptied: bool, waiting: list[tuple[str, bool]]) -> None:
    if is_emptied:
        os.rmdir(path)
    elif _is_directory(path):
        waiting += [(path, True), *((os.path.join(path, name), False) for name in os.listdir(path))]
    else:
        os.unlink(path)


def _is_directory(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _refuse_directory(path: str) -> None:
    if _is_directory(path):
        raise OSError(errno.EISDIR, path)
