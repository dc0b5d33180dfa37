"""Files that are read or written from start to end, plain or compressed as GZIP or ZLIB.

Reading holds one block at a time, however well the file was compressed. Positions count the
bytes of the contents, so starting late in a compressed file inflates all that comes before.
"""

import os
import weakref
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tailrace.core.errors import DataLossError, FailedPreconditionError, InvalidArgumentError
from tailrace.core.paths.urls import Url
from tailrace.core.process.locks import after_fork_in_child
from tailrace.core.process.signals import uninterrupted
from tailrace.formats import files
from tailrace.formats.files import AnyPath

# What zlib adds to a window's size to choose the header and trailer.
_FRAMING = {"ZLIB": 0, "GZIP": 16}
# Blocks double from the first size, so that a look at a file's start is quick.
_FIRST_BLOCK_BYTES, _BLOCK_BYTES, _REMOTE_BLOCK_BYTES = 1 << 16, 1 << 18, 1 << 24
_FLUSH_MARK = b"\0\0\xff\xff"


class Unfinished(DataLossError):
    """Compressed data stops before its trailer."""


class Deflation(NamedTuple):
    """The arguments of `zlib.compressobj`."""

    level: int = zlib.Z_DEFAULT_COMPRESSION
    method: int = zlib.DEFLATED
    window_bits: int = zlib.MAX_WBITS
    memory_level: int = 9
    strategy: int = zlib.Z_DEFAULT_STRATEGY


def checked_compression(name: str | bytes) -> str:
    text = name.decode(errors="replace") if isinstance(name, bytes) else name
    if text and text not in _FRAMING:
        raise InvalidArgumentError(f"compression_type is {text!r}, but must be 'GZIP', 'ZLIB' or ''")
    return text


def apparent_compression(start: bytes) -> str:
    """By the first bytes. Other data can look compressed, so this serves only to explain a failure."""
    if start.startswith(b"\x1f\x8b\x08"):
        return "GZIP"
    is_zlib = len(start) > 1 and start[0] & 0x8F == zlib.DEFLATED and int.from_bytes(start[:2]) % 31 == 0
    return "ZLIB" if is_zlib else ""


def wrong_compression(what: object, given: str, apparent: str) -> DataLossError:
    found = f"compressed with {apparent}" if apparent else "not compressed"
    return DataLossError(
        f"{what} seems to be {found}, but compression_type is {given!r}",
        fix=f"pass compression_type={apparent!r}",
    )


def _stored_blocks(path: AnyPath, offset: int) -> Iterator[bytes]:
    size, most = _FIRST_BLOCK_BYTES, _REMOTE_BLOCK_BYTES if isinstance(path, Url) else _BLOCK_BYTES
    with files.open_file(path) as file:
        file.require(offset, 0)
        while offset < file.size:
            yield (block := file.read(offset, min(size, file.size - offset)))
            offset, size = offset + len(block), min(2 * size, most)


def inflated(blocks: Iterable[bytes], compression: str, what: object) -> Iterator[bytes]:
    """GZIP may have several members, and zeros after them. Data that was flushed needs no trailer."""
    window = zlib.MAX_WBITS + _FRAMING[compression]
    inflater, start, end, count = zlib.decompressobj(window), b"", b"", 0
    for data in blocks:
        start, end, count = start or data[:3], (end + data[-4:])[-4:], count + len(data)
        while True:
            if inflater.eof:
                if not (data := data.lstrip(b"\0")):
                    break
                inflater = zlib.decompressobj(window)
            try:
                block = inflater.decompress(data, _BLOCK_BYTES)
            except zlib.error as error:
                if (apparent := apparent_compression(start)) != compression:
                    raise wrong_compression(what, compression, apparent) from None
                reason = str(error).rpartition(": ")[2]
                raise DataLossError(
                    f"the {compression} data of {what} is damaged before offset {count}: {reason}",
                    fix="copy or download it again",
                ) from None
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if block:
                yield block
            elif not data:
                break
    if count and not inflater.eof and end != _FLUSH_MARK:
        raise Unfinished(
            f"the {compression} data of {what} is truncated at offset {count}",
            fix="close its writer first, or copy it again",
        )


def read_blocks(path: AnyPath, compression: str = "", position: int = 0) -> Iterator[bytes]:
    """The contents from this position on, in blocks that are never empty."""
    if not compression:
        yield from _stored_blocks(path, position)
        return
    to_skip = position
    for block in inflated(_stored_blocks(path, 0), compression, path):
        if to_skip < len(block):
            yield block[to_skip:]
        to_skip = max(to_skip - len(block), 0)
    if to_skip:
        raise DataLossError(f"{path} holds {position - to_skip} bytes, so it has no offset {position}")


class _Sink:
    """All that is needed to finish a file once its OutputStream has gone.

    A forked child has a copy. It leaves what was pending to the parent, and never ends the file.
    """

    def __init__(self, path: AnyPath, deflater: Any) -> None:
        from tailrace.storage import filesystem_for

        self._handle = filesystem_for(name := os.fspath(path)).open_writer(name)
        self._path, self._deflater, self._is_inherited = path, deflater, False
        self._pending = bytearray()
        _sinks.add(weakref.ref(self, _sinks.discard))

    def inherit(self) -> None:
        self._pending, self._is_inherited = bytearray(), True

    def write(self, data: bytes) -> None:
        if self._is_inherited and (self._deflater or isinstance(self._path, Url)):
            raise FailedPreconditionError(
                f"{self._path} is compressed or remote, so only the process that opened it can write to it",
                fix="give each process a writer and a file of its own",
            )
        self._pending += data
        # A child may end with `os._exit`, as those of `multiprocessing` do, so it keeps nothing waiting.
        if self._is_inherited or len(self._pending) >= _FIRST_BLOCK_BYTES:
            self._drain(zlib.Z_NO_FLUSH)

    @uninterrupted
    def _drain(self, mode: int) -> None:
        data, self._pending = self._pending, bytearray()
        if self._deflater:
            data = self._deflater.compress(data) + self._deflater.flush(mode)
        self._handle.append(bytes(data))
        if not isinstance(self._path, Url):  # A child would write the handle's buffer a second time.
            self._handle.flush()

    def flush(self) -> None:
        if not self._is_inherited:
            self._drain(zlib.Z_SYNC_FLUSH)
            self._handle.flush()

    def finish(self) -> None:
        if self._is_inherited:
            self._handle.abandon()
            return
        with self._handle:
            self._drain(zlib.Z_FINISH)


_sinks: set[weakref.ref[_Sink]] = set()


def _inherit_sinks() -> None:
    for reference in list(_sinks):
        if sink := reference():
            sink.inherit()


after_fork_in_child(_inherit_sinks)


class OutputStream:
    """A new file. It is closed when it is dropped, or at exit. Only then does an object store show it all."""

    def __init__(self, path: AnyPath, compression: str = "", deflation: Deflation | None = None) -> None:
        self.path, deflater = path, None
        if compression:
            level, method, window, memory, strategy = deflation = deflation or Deflation()
            window += _FRAMING[compression] if 0 < window <= zlib.MAX_WBITS else 0
            try:
                deflater = zlib.compressobj(level, method, window, memory, strategy)
            except (ValueError, TypeError, OverflowError, zlib.error):
                raise InvalidArgumentError(f"zlib refuses the options {deflation._asdict()}") from None
        self._sink = _Sink(path, deflater)
        self._finish, self._is_closed = weakref.finalize(self, self._sink.finish), False

    def _closed(self) -> FailedPreconditionError:
        return FailedPreconditionError(f"the writer of {self.path} is closed")

    def write(self, data: bytes) -> None:
        if self._is_closed:
            raise self._closed()
        self._sink.write(data)

    def flush(self) -> None:
        """Let readers see all that has been written."""
        if self._is_closed:
            raise self._closed()
        self._sink.flush()

    def close(self) -> None:
        self._is_closed = True
        if self._finish.detach():
            self._sink.finish()
