"""Read and write a sorted table in LevelDB's layout: the container of a V2 index and of a V1 checkpoint.

The file is a run of blocks of sorted keys and values, then an index block with an upper bound for
the keys of each, then a footer that locates the index block. Each block has its own checksum.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from tailrace.core.errors import DataLossError, OpError
from tailrace.formats import files, varints
from tailrace.formats.checkpoint import checksums, snappy
from tailrace.formats.files import AnyPath

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5  # After each block: how it is compressed, and its checksum.
_PLAIN, _SNAPPY = 0, 1
_LARGEST_KEPT = 1 << 16
# Writers spell out every 16th key in full, which bounds what shared prefixes can expand to.
_MOST_KEY_EXPANSION = 64
_ENTRIES_PER_BLOCK = 1024


def is_table(path: AnyPath) -> bool:
    try:
        with files.open_file(path) as file:
            _read_footer(file)
    except files.OUTAGES:
        raise
    except OpError:
        return False
    return True


class SortedTable:
    """Holds the index block and the small values last read, and opens the file again for each use."""

    def __init__(self, path: AnyPath) -> None:
        self.path = path
        self._bounds: list[bytes] = []
        self._blocks: list[tuple[int, int]] = []
        with files.open_file(path) as file:
            (_, _, offset, size), _ = varints.read_many(_read_footer(file), 0, 4)
            index = _read_block(file, offset, size)
        end = 0
        for bound, handle in _entries(index):
            (offset, size), _ = varints.read_many(handle, 0, 2)
            if offset < end:
                raise DataLossError(f"the blocks of {path} overlap")
            end = offset + size + _TRAILER_BYTES
            self._bounds.append(bound)
            self._blocks.append((offset, size))
        self._recent: dict[bytes, bytes] = {}

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        with files.open_file(self.path) as file:
            file.expect(0, file.size)
            blocks = [_read_block(file, *block) for block in self._blocks]
        return (entry for block in blocks for entry in _entries(block))

    def span(self, key: bytes) -> tuple[int, int]:
        """The offset and size of what `get` reads."""
        if (position := bisect_left(self._bounds, key)) == len(self._blocks):
            return 0, 0
        offset, size = self._blocks[position]
        return offset, size + _TRAILER_BYTES

    def get(self, key: bytes) -> bytes | None:
        position = bisect_left(self._bounds, key)
        if position == len(self._blocks):
            return None
        if key in (recent := self._recent):
            return recent[key]
        with files.open_file(self.path) as file:
            entries = dict(_entries(_read_block(file, *self._blocks[position])))
        # Neighbouring keys tend to be read together, and a block can hold thousands.
        self._recent = {name: value for name, value in entries.items() if len(value) <= _LARGEST_KEPT}
        return entries.get(key)


def _read_footer(file: files.File) -> bytes:
    footer = file.read(file.size - _FOOTER_BYTES, _FOOTER_BYTES) if file.size >= _FOOTER_BYTES else b""
    if not footer.endswith(_MAGIC):
        raise DataLossError(
            f"{file.path} does not end as a checkpoint does: it is truncated, or another kind of file",
            fix="give the checkpoint's prefix or folder, or copy it again",
        )
    return footer


def _read_block(file: files.File, offset: int, size: int) -> bytes:
    file.expect(offset, size + _TRAILER_BYTES)
    block, trailer = file.read(offset, size), file.read(offset + size, _TRAILER_BYTES)
    crc = checksums.extend(checksums.extend(0, block), trailer[:1])
    checksums.verify(crc, int.from_bytes(trailer[1:], "little"), f"the block at byte {offset} of {file.path}")
    if trailer[0] not in (_PLAIN, _SNAPPY):
        raise DataLossError(f"a block of {file.path} has the unknown compression {trailer[0]}")
    return snappy.decompress(block) if trailer[0] == _SNAPPY else block


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key is stored as what it adds to a prefix of the one before."""
    # The block ends with a counted list of offsets for binary search, which a scan does not need.
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    at, key, budget = 0, b"", _MOST_KEY_EXPANSION * len(block)
    while at < end:
        is_first = at == 0
        (shared, added, size), at = varints.read_many(block, at, 3)
        previous, key = key, key[:shared] + block[at : at + added]
        at += added + size
        budget -= len(key)
        if shared > len(previous) or at > end or budget < 0 or not (is_first or key > previous):
            raise DataLossError("a block of the index has a malformed entry")
        yield key, block[at - size : at]
    if end < 0:
        raise DataLossError("a block of the index is cut short")


def encode(records: Mapping[bytes, bytes]) -> bytes:
    data = bytearray()

    def add_block(entries: Sequence[tuple[bytes, bytes]]) -> bytes:
        block = _encode_block(entries) + bytes([_PLAIN])
        handle = varints.encode([len(data), len(block) - 1])
        data.extend(block + checksums.mask(checksums.extend(0, block)).to_bytes(4, "little"))
        return handle

    entries = sorted(records.items())
    blocks = [
        entries[start : start + _ENTRIES_PER_BLOCK] for start in range(0, len(entries), _ENTRIES_PER_BLOCK)
    ]
    index = [(block[-1][0], add_block(block)) for block in blocks]
    handles = add_block([]) + add_block(index)  # The first is for metadata, of which there is none.
    return bytes(data) + handles.ljust(_FOOTER_BYTES - len(_MAGIC), b"\0") + _MAGIC


def _encode_block(entries: Sequence[tuple[bytes, bytes]]) -> bytes:
    """Every key is spelled out, so a search may start at any entry."""
    parts = [varints.encode([0, len(key), len(value)]) + key + value for key, value in entries]
    starts = list(accumulate(map(len, parts[:-1]), initial=0))
    return b"".join(parts) + b"".join(number.to_bytes(4, "little") for number in (*starts, len(starts)))
