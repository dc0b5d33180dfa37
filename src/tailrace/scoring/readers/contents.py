"""The bytes of a file, a URL or a pipe, inflated, in pieces of about a chunk's size."""

import os
import select
import time
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path

from tailrace.core.errors import DataLossError
from tailrace.formats import files, streams, tfrecords
from tailrace.scoring.readers.inputs import Input
from tailrace.scoring.readers.source import CHUNK_BYTES

_MAGIC_BYTES = 3
# A pipe's piece ends when its writer pauses, or when its first byte has waited long enough.
_PAUSE_SECONDS, _MOST_WAIT_SECONDS = 0.002, 0.05


def _pipe_pieces(entry: Input) -> Iterator[bytes]:
    """With no buffered file, whose lock would stop Python from exiting while another thread waits here."""
    with files.failing_to("read", Path(entry.name)), ExitStack() as stack:
        descriptor = 0
        if entry.path is not None:
            stack.callback(os.close, descriptor := os.open(entry.path, os.O_RDONLY))
        parts: list[bytes] = []
        size, deadline = 0, 0.0
        while part := os.read(descriptor, CHUNK_BYTES - size):
            deadline = deadline if parts else time.monotonic() + _MOST_WAIT_SECONDS
            parts.append(part)
            size += len(part)
            if size == CHUNK_BYTES or time.monotonic() > deadline or not _has_more(descriptor):
                yield b"".join(parts)
                parts, size = [], 0
        if parts:
            yield b"".join(parts)


def _has_more(descriptor: int) -> bool:
    return os.name == "posix" and bool(select.select([descriptor], [], [], _PAUSE_SECONDS)[0])


def _regrouped(blocks: Iterable[bytes]) -> Iterator[bytes]:
    parts: list[bytes] = []
    size = 0
    for block in blocks:
        for start in range(0, len(block), CHUNK_BYTES):
            parts.append(block[start : start + CHUNK_BYTES])
            if (size := size + len(parts[-1])) >= CHUNK_BYTES:
                yield b"".join(parts)
                parts, size = [], 0
    if parts:
        yield b"".join(parts)


def _peek(pieces: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """The first pieces as one, with at least so many bytes if there are as many, and all the pieces."""
    start = b""
    while len(start) < size and (piece := next(pieces, None)) is not None:
        start += piece
    return start, chain([start] if start else [], pieces)


def _compression_of(start: bytes) -> str:
    """Text that starts with "80" has a ZLIB header, so that counts only if records follow."""
    compression = "" if tfrecords.starts_with_record(start) else streams.apparent_compression(start)
    if compression != "ZLIB":
        return compression
    with suppress(zlib.error):
        inflater = zlib.decompressobj()
        if tfrecords.starts_with_record(inflater.decompress(start, tfrecords.FRAME_BYTES)) or inflater.eof:
            return compression
    return ""


class Contents:
    """`start` is the first of the `pieces`."""

    def __init__(self, entry: Input) -> None:
        self.entry, self._done = entry, 0
        self._stored = self._stored_pieces()
        start, pieces = _peek(self._stored, _MAGIC_BYTES)
        self.compression = _compression_of(start)
        if self.compression:
            pieces = self._inflated(pieces)
        self.start, self.pieces = _peek(pieces if entry.is_pipe else _regrouped(pieces), 1)

    @property
    def progress(self) -> float | None:
        return min(self._done / self.entry.size, 1.0) if self.entry.size else None

    def close(self) -> None:
        self._stored.close()

    def _stored_pieces(self) -> Generator[bytes, None, None]:
        path = self.entry.path
        for piece in (
            _pipe_pieces(self.entry) if path is None or self.entry.is_pipe else streams.read_blocks(path)
        ):
            self._done += len(piece)
            yield piece

    def _inflated(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from streams.inflated(pieces, self.compression, self.entry.name)
        except streams.Unfinished as error:  # Which a reader of records would forgive.
            raise DataLossError(error.cause, fix=error.fix) from None
