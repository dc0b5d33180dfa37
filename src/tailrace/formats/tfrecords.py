"""Read a TFRecord file: each record is its length, that length's checksum, its bytes and their checksum."""

import struct
from collections.abc import Iterator

from tailrace.core.errors import DataLossError
from tailrace.formats.checkpoint import checksums
from tailrace.formats.file_types import File

_HEADER, _FOOTER = struct.Struct("<8sI"), struct.Struct("<I")


def records_in(file: File) -> Iterator[bytes]:
    offset = 0
    while offset < file.size:
        length, checksum = _HEADER.unpack(file.read(offset, _HEADER.size))
        if checksums.mask(checksums.extend(0, length)) != checksum:
            raise DataLossError(
                f"{file.path} has no record at offset {offset}",
                fix="the file is damaged, compressed or of another kind; write it with TFRecordWriter",
            )
        record = file.read(start := offset + _HEADER.size, int.from_bytes(length, "little"))
        (checksum,) = _FOOTER.unpack(file.read(start + len(record), _FOOTER.size))
        place = f"the record at offset {offset} of {file.path}"
        checksums.verify(checksums.extend(0, record), checksum, place)
        yield record
        offset = start + len(record) + _FOOTER.size
