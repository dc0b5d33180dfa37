"""Text files as UTF-8, cut between rows. A line ends with LF, CR LF or CR."""

import codecs
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeAlias

import numpy as np

from tailrace.core.errors import InvalidArgumentError, OpError, ResourceExhaustedError
from tailrace.scoring.blocks import Origin
from tailrace.scoring.readers.contents import Contents
from tailrace.scoring.readers.options import ReadOptions
from tailrace.scoring.readers.source import CHUNK_BYTES, CHUNK_ROWS, Chunk

# How many bytes at the start of some text, which may go on, are whole rows.
Cut: TypeAlias = Callable[[bytes], int]

_FEWEST_BYTES_FOR_NUMPY = 1 << 12
_ENCODING_FIX = (
    "save the file as UTF-8, or name its encoding, such as --encoding cp1252 for Windows in western Europe "
    'and America, or --encoding utf-16 for what Excel calls "Unicode Text"'
)


def wrong_encoding(error: UnicodeDecodeError) -> OpError:
    return InvalidArgumentError(
        f"the text is not {error.encoding.upper()}: it has the byte {error.object[error.start]:#04x}",
        fix=_ENCODING_FIX,
    )


def _occurrences(pattern: bytes, data: bytes) -> int:
    """Of one byte or two. NumPy counts five times as fast as `bytes` does, and without the GIL."""
    if len(data) < _FEWEST_BYTES_FOR_NUMPY:
        return data.count(pattern)
    size, code = len(pattern), int.from_bytes(pattern, "little")
    views = (np.frombuffer(data, f"<u{size}", (len(data) - at) // size, at) for at in range(size))
    return sum(int(np.count_nonzero(view == code)) for view in views)


def count_lines(data: bytes) -> int:
    """Those that have their end."""
    count = _occurrences(b"\n", data)
    return count + _occurrences(b"\r", data) - _occurrences(b"\r\n", data) if b"\r" in data else count


def whole_lines(data: bytes) -> int:
    """A CR at the very end may be half of a pair."""
    end = data.rfind(b"\n") + 1
    return max(end, data.rfind(b"\r", end, len(data) - 1) + 1)


def first_line(data: bytes) -> int:
    """Where it ends, or 0."""
    lines = data[: whole_lines(data)]
    end = min((at for at in (lines.find(b"\n"), lines.find(b"\r")) if at >= 0), default=-1)
    return end + 1 + lines.startswith(b"\r\n", end) if lines else 0


def too_long(what: str, limit: int) -> OpError:
    return ResourceExhaustedError(
        f"{what} is longer than the limit of {limit} bytes",
        fix="check the file's format, or raise --max-row-bytes",
    )


class Text:
    """`head` is the start of what has not been taken yet, and `line` is the number of its first line."""

    def __init__(self, contents: Contents, options: ReadOptions) -> None:
        self.origin, self.contents = Origin(contents.entry.name, "line"), contents
        self.limit = options.max_row_bytes
        self.head, self.line, self.has_ended = b"", 1, False
        self._pieces = self._recoded(options.encoding) if options.encoding else contents.pieces
        while codecs.BOM_UTF8.startswith(self.head) and self.read_on():
            pass
        self.head = self.head.removeprefix(codecs.BOM_UTF8)
        if self.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in self.head[:4]:
            error = InvalidArgumentError("the file is not UTF-8 text", fix=_ENCODING_FIX)
            raise error.at(self.origin.name)

    def _recoded(self, encoding: str) -> Iterator[bytes]:
        try:
            for text in codecs.iterdecode(self.contents.pieces, encoding):
                yield text.encode()
        except UnicodeError as error:
            raise InvalidArgumentError(f"the text is not {encoding}: {error}", fix=_ENCODING_FIX).at(
                self.origin.name
            ) from None

    def read_on(self) -> bool:
        """Add to the head, unless the file has ended. A long head doubles, since it is searched again."""
        parts, size = [self.head], 0
        for piece in chain(self._pieces, [b""]):
            parts.append(piece)
            self.has_ended, size = not piece, size + len(piece)
            if len(self.head) <= CHUNK_BYTES or size >= len(self.head) or size + len(self.head) > self.limit:
                break
        self.head = b"".join(parts)
        return size > 0

    def sample(self, lines: int) -> bytes:
        """Whole lines from the head: all that it has, and at least so many that are not blank."""
        while not self.has_ended:
            start = self.head[: whole_lines(self.head)]
            if count_lines(start.strip()) + bool(start.strip()) >= lines:
                if self.contents.entry.is_pipe or len(self.head) >= CHUNK_BYTES // 2:
                    return start
            elif len(self.head) > lines * self.limit:
                raise too_long("a line", self.limit).at(self.origin.name)
            self.read_on()
        return self.head

    def take(self, size: int) -> Chunk:
        chunk, self.head = Chunk(self.head[:size], self.line, self.contents.progress), self.head[size:]
        self.line += count_lines(chunk.data)
        return chunk

    def chunks(self, cut: Cut = whole_lines) -> Iterator[Chunk]:
        """A row of several lines that passes the limit loses its first line, which then fails on its own."""
        while self.head or not self.has_ended:
            window = self.head[: self.limit + 1]
            is_over = len(window) > self.limit
            shares = count_lines(window) // CHUNK_ROWS + 1
            if shares > 1 and (size := cut(window[: len(window) // shares])):
                yield self.take(size)
            elif self.has_ended and not is_over:
                yield self.take(len(window))
            elif size := cut(window) or (first_line(window) if is_over else 0):
                yield self.take(size)
                if not is_over:
                    self.read_on()
            elif is_over:
                raise too_long("the line", self.limit).at(self.origin.describe(self.line))
            else:
                self.read_on()
