"""`tr.io.gfile.GFile`."""

import io
import os
from typing import Any, NoReturn, Self, TypeAlias

from tailrace.core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    UnimplementedError,
    invalid,
)
from tailrace.storage import filesystem_for
from tailrace.storage.handles import ReadHandle, WriteHandle

AnyPath: TypeAlias = str | bytes | os.PathLike[str]

_MODES = ("r", "w", "a", "r+", "w+", "a+")
# Reading ahead starts small after each seek, and doubles while the reads follow one another.
_LEAST_BUFFER_BYTES, _MOST_BUFFER_BYTES = 1 << 16, 1 << 23


def as_text(path: Any) -> str:
    try:
        return os.fsdecode(path.numpy() if hasattr(path, "numpy") else path)
    except TypeError:
        raise invalid(f"expected a path, but got a {type(path).__name__}", also=TypeError) from None


class GFile:
    """As in TensorFlow, it is opened on first use, positions count bytes, and lines lose any `\\r`."""

    def __init__(self, name: AnyPath, mode: str = "r", encoding: str = "utf-8") -> None:
        self.name, self.mode, self.closed = name, mode, False
        self._path, self._access, self._encoding = as_text(name), mode.replace("b", ""), encoding
        if self._access not in _MODES:
            raise InvalidArgumentError(
                f"{mode!r} is not a mode", fix=f"use {', '.join(_MODES)}, perhaps with b"
            )
        self._reader: ReadHandle | None = None
        self._writer: WriteHandle | None = None
        self._position = self._buffer_start = 0
        self._buffer, self._buffer_bytes = b"", _LEAST_BUFFER_BYTES

    def readable(self) -> bool:
        return self._access not in ("w", "a")

    def writable(self) -> bool:
        return self._access != "r"

    def seekable(self) -> bool:
        return True

    def _require(self, is_allowed: bool, doing: str) -> None:
        if self.closed:
            raise FailedPreconditionError(f"{self._path} is closed").also(ValueError)
        if not is_allowed:
            raise PermissionDeniedError(f"{self._path} is not open for {doing}: its mode is {self.mode!r}")

    def _reading(self) -> ReadHandle:
        if self._reader is None:
            self._require(self.readable(), "reading")
            self._reader = filesystem_for(self._path).open_reader(self._path)
        return self._reader

    def _writing(self) -> WriteHandle:
        if self._writer is None:
            self._require(self.writable(), "writing")
            mount = filesystem_for(self._path)
            self._writer = (mount.open_appender if "a" in self._access else mount.open_writer)(self._path)
        return self._writer

    def size(self) -> int:
        return filesystem_for(self._path).stat(self._path).length

    def _fill(self, least: int) -> bool:
        """Buffer what lies at the position, and say whether there is anything."""
        if 0 <= self._position - self._buffer_start < len(self._buffer):
            return True
        follows = self._buffer and self._position == self._buffer_start + len(self._buffer)
        self._buffer_bytes = (
            min(2 * self._buffer_bytes, _MOST_BUFFER_BYTES) if follows else _LEAST_BUFFER_BYTES
        )
        self._buffer = self._reading().read_up_to(self._position, max(least, self._buffer_bytes))
        self._buffer_start = self._position
        return bool(self._buffer)

    def _take(self, size: int) -> bytes:
        start = self._position - self._buffer_start
        data = self._buffer[start : start + size]
        self._position += len(data)
        if len(data) > _MOST_BUFFER_BYTES:
            self._buffer = b""
        return data

    def _decoded(self, data: bytes) -> Any:
        return data if "b" in self.mode else data.decode(self._encoding)

    def read(self, n: int | None = -1) -> Any:
        self._reading()
        if n is not None and n < -1:
            raise InvalidArgumentError(f"cannot read {n} bytes of {self._path}")
        parts: list[bytes] = []
        if n is None or n == -1:
            while self._fill(0 if parts[1:] else self._remaining()):
                parts.append(self._take(len(self._buffer)))
        else:
            while n and self._fill(n):
                parts.append(self._take(n))
                n -= len(parts[-1])
        return self._decoded(b"".join(parts))

    def _remaining(self) -> int:
        """A hint: the file that is open may no longer have this name."""
        try:
            return self.size() - self._position
        except (NotFoundError, UnimplementedError):
            return 0

    def readline(self) -> Any:
        self._reading()
        parts: list[bytes] = []
        while not (parts and parts[-1].endswith(b"\n")) and self._fill(0):
            start = self._position - self._buffer_start
            parts.append(self._take((self._buffer.find(b"\n", start) + 1 or len(self._buffer)) - start))
        return self._decoded(b"".join(parts).replace(b"\r", b""))

    def readlines(self) -> list[Any]:
        return list(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__

    def seek(self, offset: int | None = None, whence: int = 0, position: int | None = None) -> int:
        """`position` is an old name for `offset`."""
        reader = self._reading()
        if (distance := position if offset is None else offset) is None or None not in (offset, position):
            raise invalid("seek takes one offset", also=TypeError)
        if whence not in (0, 1, 2):
            raise InvalidArgumentError(f"whence is {whence}, but must be 0, 1 or 2")
        target = distance + (self.size() if whence == 2 else self._position * whence)
        if target < 0:
            raise InvalidArgumentError(f"cannot seek to {target} in {self._path}")
        is_known = target <= max(self._position, self._buffer_start + len(self._buffer))
        if not (is_known or target - self._position <= self._remaining() or reader.read_up_to(target - 1, 1)):
            self._position += max(self._remaining(), 0)
            raise OutOfRangeError(f"cannot seek to {target} in {self._path}, which ends before that")
        self._position = target
        return target

    def tell(self) -> int:
        if not self.readable():
            return self._writing().tell()
        self._reading()
        return self._position

    def write(self, file_content: str | bytes | bytearray | memoryview) -> int:
        writer = self._writing()
        try:
            data = (
                file_content.encode(self._encoding)
                if isinstance(file_content, str)
                else memoryview(file_content).tobytes()
            )
        except TypeError:
            raise invalid(
                f"expected text or bytes to write, but got a {type(file_content).__name__}", also=TypeError
            ) from None
        writer.append(data)
        return len(file_content if isinstance(file_content, str) else data)

    def flush(self) -> None:
        if self._writer:
            self._writer.flush()

    def close(self) -> None:
        """On an object store this is when the file is uploaded, and so where an error shows."""
        try:
            if not self.closed and (self._writer or self._access[0] != "r"):
                self._writing().close()
        finally:
            if self._reader:
                self._reader.close()
            self._reader = self._writer = None
            self.closed, self._buffer = True, b""

    def fileno(self) -> NoReturn:
        raise io.UnsupportedOperation("a GFile has no file descriptor")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
