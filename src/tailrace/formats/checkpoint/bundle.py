"""The V2 format: PREFIX.index, a table of entries, beside shards that hold the raw values.

A sliced tensor has an entry under its name that lists the slices, and one more for each slice.
"""

from functools import partial
from typing import BinaryIO

import numpy as np

from tailrace.core import protos
from tailrace.core.dtypes import Array
from tailrace.core.errors import DataLossError, UnimplementedError
from tailrace.core.paths import urls
from tailrace.formats import files, tensors, varints
from tailrace.formats.checkpoint import checksums, slices
from tailrace.formats.checkpoint.stored import StoredPiece, StoredTensor, check_version, parse_record
from tailrace.formats.checkpoint.table import SortedTable
from tailrace.formats.files import AnyPath

_CHUNK_BYTES = 1 << 19  # Small enough to be checksummed while it is still in the cache.


def index_path(prefix: str) -> AnyPath:
    """A prefix is text, not a path: one that ends in a slash names files in that folder."""
    return files.as_path(urls.with_ending(prefix, ".index"))


def shard_path(index: AnyPath, shard: int, count: int) -> AnyPath:
    return index.with_name(f"{index.name.removesuffix('.index')}.data-{shard:05}-of-{count:05}")


def read_records(index: AnyPath) -> tuple[int, dict[bytes, bytes]]:
    """The number of shards, and the entries by key, unparsed."""
    records = dict(SortedTable(index).items())
    header = parse_record(protos.BundleHeaderProto, records.pop(b"", None), "the header")
    check_version(header.version)
    if header.endianness != protos.BundleHeaderProto.LITTLE:
        raise UnimplementedError("it was written on a big-endian machine")
    return header.num_shards, records


def shard_of(entry: protos.BundleEntryProto, index: AnyPath, count: int) -> AnyPath:
    if not 0 <= entry.shard_id < count:
        raise DataLossError(f"an entry lies in shard {entry.shard_id} of {count}")
    return shard_path(index, entry.shard_id, count)


def read_index(index: AnyPath) -> dict[str, StoredTensor]:
    count, records = read_records(index)

    def piece(entry: protos.BundleEntryProto, box: slices.Box) -> StoredPiece:
        shard = shard_of(entry, index, count)
        least = max(entry.size, slices.volume(box))
        return StoredPiece(shard, least, partial(_read_into, shard, entry), (entry.offset, entry.size))

    found = {}
    for key, record in records.items():
        if key.startswith(b"\0"):  # A slice, reached through its tensor's entry.
            continue
        name = key.decode(errors="surrogateescape")
        entry = parse_record(protos.BundleEntryProto, record, f"the entry of {name!r}")
        tensor = found[name] = StoredTensor(entry.dtype, tensors.decode_array_shape(entry.shape))
        if not entry.slices:
            tensor.add(box := slices.whole(tensor.shape), piece(entry, box))
        for part in entry.slices:
            box = slices.stored_box(part, tensor.shape)
            part_record = records.get(slices.stored_key(key, part))
            part_entry = parse_record(protos.BundleEntryProto, part_record, f"a slice of {name!r}")
            part_shape = tensors.decode_shape(part_entry.shape)
            if part_entry.dtype != entry.dtype or part_shape != slices.shape_of(box):
                raise DataLossError(f"a slice of {name!r} has the wrong dtype or shape")
            tensor.add(box, piece(part_entry, box))
    return found


def _read_into(shard: AnyPath, entry: protos.BundleEntryProto, array: Array) -> None:
    read = _read_strings if array.dtype.hasobject else _read_numbers
    with files.open_file(shard) as file:
        file.require(entry.offset, entry.size)
        file.expect(entry.offset, entry.size)
        crc = read(file, entry.offset, entry.size, array.reshape(-1))
    checksums.verify(crc, entry.crc32c, f"its bytes in {shard}")


def _read_numbers(file: files.File, offset: int, size: int, values: Array) -> int:
    if size != values.nbytes:
        raise DataLossError(f"its values take {values.nbytes} bytes, but the index says {size}")
    crc, raw = 0, values.view(np.uint8)
    for start in range(0, size, _CHUNK_BYTES):
        chunk = raw[start : start + _CHUNK_BYTES]
        file.read_into(offset + start, chunk.data)
        crc = checksums.extend(crc, chunk)  # Older google-crc32c takes arrays, but not memoryviews.
    return crc


def _read_strings(file: files.File, offset: int, size: int, values: Array) -> int:
    """The layout is every length, a 4-byte checksum of the lengths, and then every string."""
    data = file.read(offset, size)
    lengths, at = varints.read_many(data, 0, len(values))
    values[:] = varints.split(data, at + 4, lengths)
    return checksums.extend(_checksum_lengths(lengths), np.frombuffer(data, np.uint8)[at:])


def _checksum_lengths(lengths: list[int]) -> int:
    """They are checksummed as fixed-width integers, not as they are stored."""
    return checksums.extend(0, b"".join(n.to_bytes(4 if n < 2**32 else 8, "little") for n in lengths))


def write_values(stream: BinaryIO, array: Array) -> int:
    """Append a tensor to a shard, and give its checksum as the index stores it."""
    if array.dtype.hasobject:
        strings = array.ravel().tolist()
        lengths = list(map(len, strings))
        stream.write(varints.encode(lengths))
        crc = _checksum_lengths(lengths)
        raw = np.frombuffer(b"".join([checksums.mask(crc).to_bytes(4, "little"), *strings]), np.uint8)
    else:
        crc, raw = 0, array.ravel().view(np.uint8)
    for start in range(0, len(raw), _CHUNK_BYTES):
        chunk = raw[start : start + _CHUNK_BYTES]
        crc = checksums.extend(crc, chunk)
        stream.write(chunk.data)
    return checksums.mask(crc)
