"""What local files and those at a URL have in common."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from io import FileIO
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tailrace.core import errors
from tailrace.core.paths.urls import Url

AnyPath: TypeAlias = Path | Url
Span: TypeAlias = tuple[AnyPath, int, int]  # With an offset and a size.

# Under a lock file, this gives what a long write must call now and then, to stop if the lock is lost.
lock_checker: ContextVar[Callable[[], Callable[[], None] | None]] = ContextVar("lock", default=lambda: None)


class Revision(NamedTuple):
    modified: int  # In nanoseconds, by the clock of whatever stores the file, or 0 if that has none.
    tag: object


class File:
    """An open file. A read past its end raises DataLossError before anything is allocated."""

    def __init__(self, path: Path, stream: FileIO) -> None:
        self.path: AnyPath = path
        self.size = os.fstat(stream.fileno()).st_size
        self._stream = stream

    def require(self, offset: int, size: int) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise errors.DataLossError(
                f"{self.path} has {self.size} bytes, but {size} are needed at offset {offset}",
                fix="the file is truncated or damaged; copy or download it again",
            )

    def expect(self, offset: int, size: int) -> None:
        """Say that these bytes are about to be read, in however many parts."""

    def read(self, offset: int, size: int) -> bytes:
        self.require(offset, size)
        self._stream.seek(offset)
        parts = []
        while size:  # The system may return less than was asked for.
            parts.append(self._stream.read(size))
            size -= self._progress(len(parts[-1]))
        return b"".join(parts)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self.require(offset, len(buffer))
        self._stream.seek(offset)
        while buffer:
            buffer = buffer[self._progress(self._stream.readinto(buffer)) :]

    def _progress(self, count: int | None) -> int:
        if not count:
            raise errors.DataLossError(f"{self.path} shrank while it was read", fix="let its writer finish")
        return count
