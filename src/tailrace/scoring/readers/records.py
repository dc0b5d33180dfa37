"""TFRecord files: the records as they are, and the features of tf.Examples as columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from google.protobuf.message import DecodeError

from tailrace.core import dtypes, protos
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.strings import unpacked
from tailrace.formats import tfrecords
from tailrace.ops.io.feature_columns import Layout
from tailrace.ops.io.features import Request, Wanted
from tailrace.scoring.blocks import Block, Field, Origin, Refusal, strings_of
from tailrace.scoring.readers import conversion
from tailrace.scoring.readers.contents import Contents
from tailrace.scoring.readers.conversion import MISSING, Reading
from tailrace.scoring.readers.options import ReadOptions
from tailrace.scoring.readers.source import Chunk, ColumnType, Parser, Source

_SAMPLE_RECORDS = 100
_STORED_AS = {"bytes_list": dtypes.string, "float_list": dtypes.float32, "int64_list": dtypes.int64}
_RAGGED_VALUES = 4  # Among the outputs of a Request. The splits come next.


def _features_in(records: Sequence[bytes]) -> dict[str, ColumnType]:
    found: dict[str, ColumnType] = {}
    for record in records:
        try:
            features = protos.Example.FromString(record).features.feature
        except DecodeError:
            continue
        for name, feature in features.items():
            if kind := feature.WhichOneof("kind"):
                is_scalar = len(getattr(feature, kind).value) <= 1
                if name not in found or not is_scalar:
                    found[name] = ColumnType(_STORED_AS[kind], () if is_scalar else (None,))
    return dict(sorted(found.items()))


class RecordSource(Source):
    format, has_all_columns = "tfrecord", False

    def __init__(self, contents: Contents, options: ReadOptions) -> None:
        self.origin, self._contents = Origin(contents.entry.name, "record"), contents
        blocks = tfrecords.split_records(
            contents.pieces, self.origin.name, contents.compression, most_bytes=options.max_row_bytes
        )
        first = next(blocks, [])
        self._blocks, features = chain([first], blocks), _features_in(first[:_SAMPLE_RECORDS])
        name = "record"
        while name in features:
            name = f"serialized_{name}"
        self.main_column, self.columns = name, {name: ColumnType(dtypes.string, ()), **features}

    def close(self) -> None:
        self._contents.close()

    def chunks(self, fields: Sequence[Field]) -> Iterator[Chunk]:
        place = 1
        for records in self._blocks:
            yield Chunk(records, place, self._contents.progress)
            place += len(records)

    def parser(self, fields: Sequence[Field]) -> Parser:
        names, stored = self.typed_columns(fields), {}
        for field in fields:
            for name in field.parts or [field.name]:
                key = names.setdefault(name, name)
                if key != self.main_column:
                    stored[key] = self.columns.get(key, ColumnType()).dtype or _likely_kind(field.dtype)
        return _Parser(
            self.origin,
            list(fields),
            names,
            stored,
            {name for name, kind in self.columns.items() if kind.shape},
        )


def _likely_kind(dtype: DType | None) -> DType:
    """For a feature that the first records lack."""
    if dtype is None or dtype is dtypes.string:
        return dtypes.string
    return dtypes.float32 if dtype.is_floating else dtypes.int64


@dataclass(frozen=True)
class _Parser:
    origin: Origin
    fields: list[Field]
    names: dict[str, str]
    stored: dict[str, DType]  # The features that are needed.
    lists: set[str]  # Those that have several values in the first records.

    def __call__(self, chunk: Chunk) -> Block:
        records, places = strings_of(chunk.data), np.arange(len(chunk.data)) + chunk.place
        wanted = [
            Wanted(key.encode(), dtype, Layout.RAGGED, False, splits=np.dtype(np.int64))
            for key, dtype in self.stored.items()
        ]
        features, unread = {}, []
        if wanted:
            request = Request(wanted, [], (), False, 1)
            try:
                outputs = request.parse(records)
            except InvalidArgumentError:
                unread = list(_unparsable(request, chunk.data, chunk.place))
                kept = np.delete(places - chunk.place, [place - chunk.place for place, _ in unread])
                records, places = records.take(kept), places[kept]
                outputs = request.parse(records)
            pairs = zip(*outputs[_RAGGED_VALUES : _RAGGED_VALUES + 2], strict=True)
            features = dict(zip(self.stored, pairs, strict=True))

        def read(field: Field) -> Reading:
            if (key := self.names[field.name]) not in features:
                return conversion.evenly_shaped(field, records)
            values, splits = features[key]
            counts = np.diff(splits)
            if field.dtype is None and key in self.lists:
                return conversion.listed_keys(np.split(unpacked(values), splits[1:])[:-1])
            lengths, kinds = np.unique(counts, return_inverse=True)
            if field.is_optional or not field.varies:  # ParseExample tells no empty list from none.
                kinds[counts == 0] = MISSING
            return conversion.converted(
                field, conversion.shaped(field, values, [(x,) for x in lengths.tolist()], kinds)
            )

        readings = [conversion.read_field(field, read) for field in self.fields]
        return conversion.block_of(self.origin, places, self.fields, readings, unread=unread)


def _unparsable(request: Request, records: list[bytes], place: int) -> Iterator[Refusal]:
    try:
        request.parse(strings_of(records))
    except InvalidArgumentError as error:
        if half := len(records) // 2:
            yield from _unparsable(request, records[:half], place)
            yield from _unparsable(request, records[half:], place + half)
        else:
            cause = error.cause.replace("record 0", "the record")
            yield Refusal(place, InvalidArgumentError(cause, fix=error.fix))
