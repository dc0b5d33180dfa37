"""Datasets that read files: TFRecords, lines, records of one length, and CSV. One op writes TFRecords.

Each reads a block of the file at a time, whatever its `buffer_size`, which is only a hint. Its position is a
file, an offset in that, and the elements that are left of the last block. After a file has failed, it goes
on with the next.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import CancelledError, DataLossError, InvalidArgumentError, OpError
from tailrace.core.opdef import Effect, Kernel
from tailrace.core.registry import op
from tailrace.core.resources import KernelContext
from tailrace.core.strings import unpacked
from tailrace.formats import files, streams, tfrecords
from tailrace.formats.files import AnyPath
from tailrace.ops.common import operands
from tailrace.ops.data.cursors import Block, BlockCursor, Cursor
from tailrace.ops.data.datasets import SHAPES, Dataset, check_positive, dataset_in, dataset_op, only_scalar
from tailrace.ops.io import csv
from tailrace.ops.io.csv_files import Progress, read_rows
from tailrace.ops.text.decimals import new_scratch
from tailrace.ops.text.string_arrays import quote

# Some elements or none, or an error that stands for one; and the offset in the file that follows them.
_Piece: TypeAlias = tuple[Block | OpError, int]

_FILES = "filenames: string, compression_type: string, buffer_size: int64"
_MOST_CSV_ROWS = 4096


def _column(records: Sequence[bytes]) -> Block:
    return [np.fromiter(records, object, len(records))]


def _check_not_negative(**numbers: int) -> None:
    for name, value in numbers.items():
        if value < 0:
            raise InvalidArgumentError(f"{name} is {value}, but must not be negative")


@dataclass(eq=False, repr=False, kw_only=True)
class _Files(Dataset):
    filenames: Array
    compression_type: bytes
    buffer_size: int
    context: KernelContext

    def __post_init__(self) -> None:
        shapes.with_rank_at_most(self.filenames.shape, 1, "filenames")
        _check_not_negative(buffer_size=0 if self.buffer_size == -1 else self.buffer_size)
        self.compression = streams.checked_compression(self.compression_type)
        # Now, while the call that may have fed these names is in progress.
        self.paths = [self.context.files.for_reading(name) for name in self.filenames.flat]

    def first_offset(self, index: int) -> int:
        return 0

    def pieces(self, path: AnyPath, offset: int) -> Iterator[_Piece]:
        raise NotImplementedError

    def open(self) -> Cursor:
        return _Reader(self)


class _Reader(BlockCursor):
    saved = ("index", "offset", "unread")

    def __init__(self, dataset: _Files) -> None:
        self._dataset, self.index = dataset, 0
        self.offset: int | None = None
        self._pieces: Iterator[_Piece] | None = None

    def refill(self) -> Block | None:
        dataset = self._dataset
        if self.index >= len(dataset.paths):
            return None
        pieces, self._pieces = self._pieces, None  # After Ctrl-C, the file is opened again at the offset.
        try:
            offset = dataset.first_offset(self.index) if self.offset is None else self.offset
            pieces = pieces or dataset.pieces(files.as_path(dataset.paths[self.index]), offset)
            found, self.offset = next(pieces, ((), None))
        except CancelledError:
            raise
        except OpError:
            self.index, self.offset = self.index + 1, None
            raise
        if self.offset is None:
            self.index += 1
        else:
            self._pieces = pieces
        if isinstance(found, OpError):
            raise found
        return found


@dataset_op(f"{_FILES}, byte_offsets: int64", name="TFRecordDatasetV2", is_stateful=True, metadata="")
@dataset_op(_FILES, is_stateful=True, metadata="")
class TFRecordDataset(_Files):
    byte_offsets: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.byte_offsets is not None:
            shapes.merge_dim(self.byte_offsets.size, len(self.paths), "the numbers of offsets and of files")
            _check_not_negative(byte_offsets=self.byte_offsets.min(initial=0))

    def first_offset(self, index: int) -> int:
        return 0 if self.byte_offsets is None else self.byte_offsets.item(index)

    def pieces(self, path: AnyPath, offset: int) -> Iterator[_Piece]:
        for records in tfrecords.record_blocks(path, self.compression, offset):
            offset += sum(map(len, records)) + len(records) * tfrecords.FRAME_BYTES
            yield _column(records), offset


@dataset_op(_FILES, is_stateful=True, metadata="")
class TextLineDataset(_Files):
    """As in TensorFlow, a line loses every carriage return."""

    def pieces(self, path: AnyPath, offset: int) -> Iterator[_Piece]:
        begun: list[bytes] = []
        for block in streams.read_blocks(path, self.compression, offset):
            whole, has_end, rest = block.rpartition(b"\n")
            if has_end:
                text, begun = b"".join([*begun, whole]), []
                offset += len(text) + 1
                yield _column(text.replace(b"\r", b"").split(b"\n")), offset
            begun.append(rest)
        if last := (text := b"".join(begun)).replace(b"\r", b""):
            yield _column([last]), offset + len(text)


_FIXED = (
    "filenames: string, header_bytes: int64, record_bytes: int64, footer_bytes: int64, buffer_size: int64"
)


@dataset_op(
    f"{_FIXED}, compression_type: string", name="FixedLengthRecordDatasetV2", is_stateful=True, metadata=""
)
@dataset_op(_FIXED, is_stateful=True, metadata="")
class FixedLengthRecordDataset(_Files):
    header_bytes: int
    record_bytes: int
    footer_bytes: int
    compression_type: bytes = b""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("record_bytes", self.record_bytes)
        _check_not_negative(header_bytes=self.header_bytes, footer_bytes=self.footer_bytes)

    def first_offset(self, index: int) -> int:
        return self.header_bytes

    def _require_whole_records(self, path: AnyPath, size: int, error: type[OpError]) -> None:
        if (body := size - self.header_bytes - self.footer_bytes) < 0 or body % self.record_bytes:
            raise error(
                f"{path} holds {size} bytes, which are not a header of {self.header_bytes}, records of "
                f"{self.record_bytes} and a footer of {self.footer_bytes}"
            )

    def pieces(self, path: AnyPath, offset: int) -> Iterator[_Piece]:
        if not self.compression:
            with files.open_file(path) as file:
                self._require_whole_records(path, file.size, InvalidArgumentError)
        held, size = bytearray(), self.record_bytes
        for block in streams.read_blocks(path, self.compression, offset):
            held += block
            if (usable := (len(held) - self.footer_bytes) // size * size) > 0:
                data, offset = bytes(held[:usable]), offset + usable
                del held[:usable]
                yield _column([data[at : at + size] for at in range(0, usable, size)]), offset
        self._require_whole_records(path, offset + len(held), DataLossError)


_CSV = (
    f"{_FILES}, header: bool, field_delim: string, use_quote_delim: bool, na_value: string, "
    "select_cols: int64, record_defaults: output_types"
)
_CSV_ATTRS: dict[str, Any] = {"output_types": csv.COLUMN_TYPES, "output_shapes": SHAPES}


@dataset_op(f"{_CSV}, exclude_cols: int64", name="CSVDatasetV2", is_stateful=True, **_CSV_ATTRS)
@dataset_op(_CSV, is_stateful=True, **_CSV_ATTRS)
class CSVDataset(_Files):
    """A malformed record is one error, after which the same file goes on."""

    header: bool
    field_delim: bytes
    use_quote_delim: bool
    na_value: bytes
    select_cols: Array
    record_defaults: list[Array]
    output_types: tuple[DType, ...]
    exclude_cols: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        selected = self.select_cols.ravel().tolist()
        texts = {x: getattr(self, x).decode(errors="surrogateescape") for x in ("field_delim", "na_value")}
        self._dialect = csv.dialect_of(
            {**vars(self), "OUT_TYPE": self.output_types, "select_cols": selected} | texts
        )
        self._excluded = np.zeros(0, np.int64) if self.exclude_cols is None else self.exclude_cols.flatten()
        if len(self._excluded) and (selected or (np.diff(self._excluded, prepend=-1) <= 0).any()):
            raise InvalidArgumentError(
                f"exclude_cols is {self._excluded.tolist()}, but must be rising column numbers, "
                "and cannot go with select_cols"
            )
        csv.new_columns(self.output_types, self.record_defaults, 0)  # It checks the defaults.

    def _rows(self, data: bytes, start: int, is_last: bool, most: int) -> tuple[Block | OpError, int]:
        """The records from `start` up to a malformed one, or else the error of that; and where they end."""
        columns = csv.new_columns(self.output_types, self.record_defaults, most)
        fields, progress = np.empty(3 * len(columns), np.int64), np.array([0, start, start], np.int64)
        try:
            read_rows(
                data, is_last, most, self._dialect, self._excluded, columns, fields, new_scratch(), progress
            )
        except InvalidArgumentError as error:
            if not progress[Progress.ROWS]:
                return error, progress.item(Progress.FOLLOWING)
        shape = (min(progress.item(Progress.ROWS), most),)
        pairs = zip(columns, self.output_types, strict=True)
        return [unpacked(csv.values_in(*pair, data, shape)) for pair in pairs], progress.item(Progress.START)

    def pieces(self, path: AnyPath, offset: int) -> Iterator[_Piece]:
        held: list[bytes] = []
        tried = 0  # A long record is looked at again only once twice as much of it is there.
        for block in chain(streams.read_blocks(path, self.compression, offset), [b""]):
            held.append(block)
            if block and sum(map(len, held)) < 2 * tried:
                continue
            data, start = b"".join(held), 0
            while start < len(data):
                found, stop = self._rows(
                    data, start, not block, _MOST_CSV_ROWS * bool(offset or not self.header)
                )
                if stop == start:
                    break
                if isinstance(found, OpError):
                    found = found.at(f"the line {quote(data[start:stop])} at offset {offset} of {path}")
                offset, start = offset + stop - start, stop
                yield found, offset
            held, tried = [data[start:]], len(data) - start
        if self.header and not offset:
            raise InvalidArgumentError(f"{path} is empty, so it has no header")


@op("input_dataset: variant, filename: string, compression_type: string ->")
class DatasetToTFRecord:
    effect = Effect.WRITES

    @staticmethod
    def kernel(context: KernelContext) -> Kernel:
        def write(handle: Array, filename: Array, compression: Array) -> None:
            operands.check_scalar(filename, "filename")
            operands.check_scalar(compression, "compression_type")
            path = files.as_path(context.files.for_writing(filename.item()))
            following = dataset_in(handle).open().next
            stream = streams.OutputStream(path, streams.checked_compression(compression.item()))
            for element in iter(following, None):
                check_cancelled()
                stream.write(tfrecords.framed(only_scalar(element, dtypes.string, "the dataset")))
            stream.close()

        return write
