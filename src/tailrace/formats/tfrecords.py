"""TFRecord files: each record is its length, that length's checksum, its bytes and their checksum.

Every checksum is verified. The records before a damaged one are given, and then DataLossError is raised.
A length is never trusted with an allocation: a record is gathered from the blocks that really exist.
"""

import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

from tailrace.core.errors import DataLossError, ResourceExhaustedError
from tailrace.formats import streams
from tailrace.formats.checkpoint.checksums import extend, mask
from tailrace.formats.files import AnyPath

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
FRAME_BYTES = _HEADER.size + _FOOTER.size  # What a record takes besides its own bytes.
_MOST_KNOWN_HEADERS = 4096


@lru_cache(_MOST_KNOWN_HEADERS)
def _header_of(length: int) -> bytes:
    return _HEADER.pack(length, mask(extend(0, length.to_bytes(8, "little"))))


def framed(record: bytes) -> bytes:
    return b"".join((_header_of(len(record)), record, _FOOTER.pack(mask(extend(0, record)))))


def _split(data: bytes, lengths: dict[bytes, int]) -> tuple[list[bytes], int, int | None]:
    """The whole records at the start, where they end, and the size of the next, or None if it is damaged.

    `lengths` has the headers that have been verified, since most files repeat a few.
    """
    records: list[bytes] = []
    at, size, footer_at = 0, len(data), _FOOTER.unpack_from
    while (start := at + 12) <= size:
        if (length := lengths.get(header := data[at:start])) is None:
            if header != _header_of(length := int.from_bytes(header[:8], "little")):
                return records, at, None
            if len(lengths) < _MOST_KNOWN_HEADERS:
                lengths[header] = length
        if (stop := start + length) + 4 > size:
            return records, at, length + FRAME_BYTES
        if mask(extend(0, record := data[start:stop])) != footer_at(data, stop)[0]:
            return records, at, None
        records.append(record)
        at = stop + 4
    return records, at, _HEADER.size


def starts_with_record(data: bytes) -> bool:
    return data.startswith(_header_of(int.from_bytes(data[:8], "little")))


def _damaged(path: object, compression: str, offset: int, data: bytes, problem: str) -> DataLossError:
    if offset or starts_with_record(data):
        return DataLossError(
            f"the record at offset {offset} of {path} is {problem}",
            fix="close the file's writer first, or copy the file again",
        )
    if not compression and (apparent := streams.apparent_compression(data)):
        return streams.wrong_compression(path, compression, apparent)
    return DataLossError(
        f"{path} has no record at offset 0",
        fix="the file is damaged or of another kind; write it with TFRecordWriter",
    )


def record_blocks(path: AnyPath, compression: str = "", offset: int = 0) -> Iterator[list[bytes]]:
    """The records from this offset on, some at a time."""
    return split_records(streams.read_blocks(path, compression, offset), path, compression, offset)


def split_records(
    blocks: Iterable[bytes], path: object, compression: str, offset: int = 0, most_bytes: int | None = None
) -> Iterator[list[bytes]]:
    """The blocks are inflated, and start at this offset. `most_bytes` limits a record that spans several."""
    lengths: dict[bytes, int] = {}
    parts: list[bytes] = []
    held, needed = 0, _HEADER.size
    try:
        for block in blocks:
            parts.append(block)
            if (held := held + len(block)) < needed:
                continue
            records, end, following = _split(data := b"".join(parts), lengths)
            parts, held, offset = [data[end:]], held - end, offset + end
            if records:
                yield records
            if following is None:
                raise _damaged(path, compression, offset, parts[0], "corrupted: a checksum does not match")
            if most_bytes is not None and following - FRAME_BYTES > most_bytes:
                raise ResourceExhaustedError(
                    f"the record at offset {offset} of {path} is longer than the limit of {most_bytes} bytes"
                )
            needed = following
    except streams.Unfinished:
        if not offset:  # Otherwise the records vouch for themselves, as when a writer has only flushed.
            raise
    if held:
        raise _damaged(path, compression, offset, b"".join(parts), f"truncated after {held} bytes")


def records_in(path: AnyPath, compression: str = "", offset: int = 0) -> Iterator[bytes]:
    return chain.from_iterable(record_blocks(path, compression, offset))
