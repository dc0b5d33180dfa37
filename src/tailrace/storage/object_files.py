"""Open files on an object store, where an object can only be replaced whole."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import google_crc32c

from tailrace.core.errors import InvalidArgumentError
from tailrace.core.process.locks import new_lock
from tailrace.storage import transfers
from tailrace.storage.local import Spool
from tailrace.storage.plugin import Reader, Region, Stat, Writer

_STEP_BYTES = 1 << 26


class Versions(Protocol):
    def stat_file(self, path: str) -> Stat | None: ...

    def read_version(self, path: str, version: Stat, offset: int, size: int) -> bytes: ...


class ObjectReader(Reader):
    """Reads the version that it opened.

    Asked again for bytes past the end, it moves on to a longer version, but only to one that holds
    everything which it has given out. So it follows a log, and never mixes two objects.
    """

    def __init__(self, objects: Versions, path: str, url: str, version: Stat) -> None:
        self._objects, self._path, self._url = objects, path, url
        self._version = self._newest = version
        self._lock = new_lock()
        self._given: dict[int, dict[int, int]] = {}  # The CRC of each run of bytes, by its end and start.
        self._digest = transfers.Digest(url, version)
        self._has_ended = False

    @property
    def length(self) -> int:
        return self._version.length

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            if offset + size > self._version.length:
                if self._has_ended:
                    self._follow_growth()
                self._has_ended = True
            version = self._version
        data = self._fetch(version, offset, max(min(size, version.length - offset), 0))
        with self._lock:
            if version is self._version:
                self._note(offset, data)
                return data
        return self.read(offset, size)

    def _fetch(self, version: Stat, offset: int, size: int) -> bytes:
        fetch = partial(self._objects.read_version, self._path, version)
        return transfers.fetch_span(self._url, fetch, offset, size)

    def _note(self, offset: int, data: bytes) -> None:
        if not data:
            return
        end = offset + len(data)
        runs = self._given.pop(offset, {})
        start, crc = runs.popitem() if runs else (offset, 0)
        if runs:
            self._given[offset] = runs
        self._given.setdefault(end, {})[start] = google_crc32c.extend(crc, data)
        self._digest.add(offset, data)

    def _follow_growth(self) -> None:
        newest = self._objects.stat_file(self._path)
        if not newest or newest == self._newest or newest.length <= self._version.length:
            return
        runs = [(start, end, crc) for end, starts in self._given.items() for start, crc in starts.items()]
        digest = transfers.Digest(self._url, newest)
        for start, end, expected in sorted(runs):
            crc = 0
            for at in range(start, end, _STEP_BYTES):
                crc = google_crc32c.extend(crc, data := self._fetch(newest, at, min(_STEP_BYTES, end - at)))
                digest.add(at, data)
            if crc != expected:
                break
        else:
            self._version, self._digest = newest, digest
        self._newest = newest


class ObjectWriter(Writer):
    """Collects what is written in a local file, which a flush uploads if it has changed.

    With `extend`, a flush of an object that exists sends only the new bytes.
    """

    def __init__(self, upload: Callable[[str], None], extend: Callable[[str], None] | None = None) -> None:
        self._upload, self._extend = upload, extend
        self._spool = Spool()
        self._length, self._exists, self._has_changed = 0, False, True

    def continue_from(self, reader: ObjectReader) -> None:
        if not self._extend:
            for at in range(0, reader.length, _STEP_BYTES):
                self.append(reader.read(at, min(_STEP_BYTES, reader.length - at)))
        self._length, self._exists, self._has_changed = reader.length, True, False

    def append(self, data: bytes) -> None:
        count = self._spool.stream.write(data)
        self._length += count
        self._has_changed |= count > 0

    def tell(self) -> int:
        return self._length

    def flush(self) -> None:
        if self._has_changed:
            self._spool.stream.flush()
            (self._extend if self._extend and self._exists else self._upload)(self._spool.path)
            self._exists, self._has_changed = True, False
            if self._extend:
                self._spool.stream.truncate(0)
                self._spool.stream.seek(0)

    sync = close = flush

    def cleanup(self) -> None:
        self._spool.close()


class ObjectRegion(Region):
    def __init__(self, reader: ObjectReader, url: str) -> None:
        if not reader.length:
            raise InvalidArgumentError(f"cannot map {url}, which is empty")
        self._data = reader.read(0, reader.length)

    def data(self) -> bytes:
        return self._data

    def length(self) -> int:
        return len(self._data)
