"""Open files, as callers see them: a plugin's object behind its table. Each closes when it is dropped."""

import weakref
from typing import Any, Self

from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, OutOfRangeError
from tailrace.storage.plugin import CheckedTable


class EndOfFile(OutOfRangeError):
    data = b""  # What was obtained before it.


def _release(table: CheckedTable, file: object, path: str) -> None:
    try:
        if "close" in table:
            table.call(file, "close", path)
    finally:
        table.call(file, "cleanup", path)


class _FileHandle:
    def __init__(self, table: CheckedTable, file: object, path: str) -> None:
        self._table, self._file, self._path = table, file, path
        self._release = weakref.finalize(self, _release, table, file, path)

    def _call(self, name: str, *arguments: Any) -> Any:
        if not self._release.alive:
            raise FailedPreconditionError(f"{self._path} is closed")
        return self._table.call(self._file, name, self._path, *arguments)

    def close(self) -> None:
        self._release()

    def abandon(self) -> None:
        """Let go of it without closing, so that an object store never publishes what was written."""
        if self._release.detach():
            self._table.call(self._file, "cleanup", self._path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.abandon() if kind else self.close()


class ReadHandle(_FileHandle):
    def read_up_to(self, offset: int, size: int) -> bytes:
        if offset < 0 or size < 0:
            raise InvalidArgumentError(f"cannot read {size} bytes at offset {offset} of {self._path}")
        return bytes(self._call("read", offset, size)) if size else b""

    def read(self, offset: int, size: int) -> bytes:
        if len(data := self.read_up_to(offset, size)) < size:
            error = EndOfFile(f"{self._path} has only {len(data)} of the {size} bytes at offset {offset}")
            error.data = data
            raise error
        return data


class WriteHandle(_FileHandle):
    def append(self, data: bytes | memoryview) -> None:
        self._call("append", data)

    def tell(self) -> int:
        return self._call("tell")

    def flush(self) -> None:
        self._call_if_any("flush")

    def sync(self) -> None:
        self._call_if_any("sync")

    def _call_if_any(self, name: str) -> None:
        if name in self._table or not self._release.alive:
            self._call(name)


class RegionHandle(_FileHandle):
    def data(self) -> memoryview:
        return memoryview(self._call("data")).toreadonly()

    def length(self) -> int:
        return self._call("length")
