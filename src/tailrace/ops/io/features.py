"""Parse records into sparse, dense and ragged tensors.

Every parsing op is a `Parser` with some of its outputs left out. One record on its own is read as a
batch of one, whose outputs have no batch axis.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailrace.core import shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.shapes import Dims, Shape
from tailrace.core.strings import Strings, unpacked
from tailrace.formats.examples import KINDS, Key, Kind, encode_feature, key_table
from tailrace.ops.common import operands
from tailrace.ops.common.numpy_extras import zeros
from tailrace.ops.io.feature_columns import BLOCK, TOTALS, Column, Layout, Plan, fill, measure
from tailrace.ops.text.string_arrays import check_room, quote

Keys: TypeAlias = Sequence[Sequence[bytes]]  # Of the sparse, the dense and the ragged features.

# The arrays that come first in the lists given to `fill`, for the columns that have none of a type.
_NO_FLOATS: Array = np.empty(0, np.uint32)
_NO_INTEGERS: Array = np.empty(0, np.int64)
_NO_TEXT: Array = np.empty(0, np.uint8)
# Where the outputs of each layout start among the kinds of output: for features, and for lists.
_FIRST_OUTPUT = {Layout.SPARSE: (0, 6), Layout.FIXED: (3, 9), Layout.PADDED: (3, 9), Layout.RAGGED: (4, 11)}
_OUTPUT_KINDS = 14


@dataclass(frozen=True)
class Group:
    """The features to take from the records, or the feature lists."""

    sparse_count: int
    sparse_types: Sequence[DType]
    dense_types: Sequence[DType]
    dense_shapes: Sequence[Shape]
    ragged_types: Sequence[DType] = ()
    split_types: Sequence[DType] = ()

    def __post_init__(self) -> None:
        shapes.merge_dim(
            self.sparse_count, len(self.sparse_types), "the numbers of sparse features and types"
        )
        shapes.merge_dim(
            len(self.dense_types), len(self.dense_shapes), "the numbers of dense types and shapes"
        )
        shapes.merge_dim(
            len(self.ragged_types), len(self.split_types), "the numbers of ragged and split types"
        )
        for shape in self.dense_shapes:
            if shape is None or None in shape[1:]:
                raise InvalidArgumentError(
                    f"only a feature's first length may be unknown: {shapes.show(shape)}"
                )

    def check_fixed(self, dense_count: int) -> None:
        """What the ops for sequences also require."""
        shapes.merge_dim(dense_count, len(self.dense_types), "the numbers of dense features and types")
        for shape in self.dense_shapes:
            if not shapes.is_known(shape):
                raise InvalidArgumentError(f"a feature's shape must be known, but is {shapes.show(shape)}")

    def wanted(self, keys: Keys, is_list: bool) -> list["Wanted"]:
        for names, types in zip(keys, (self.sparse_types, self.dense_types, self.ragged_types), strict=True):
            shapes.merge_dim(len(names), len(types), "the numbers of keys and of their types")
        sparse, dense, ragged = keys
        wanted = [Wanted(*x, Layout.SPARSE, is_list) for x in zip(sparse, self.sparse_types, strict=True)]
        for key, dtype, shape in zip(dense, self.dense_types, self.dense_shapes, strict=True):
            dims = tuple(length for length in shape or () if length is not None)
            wanted.append(Wanted(key, dtype, Layout.FIXED if dims == shape else Layout.PADDED, is_list, dims))
        for key, dtype, splits in zip(ragged, self.ragged_types, self.split_types, strict=True):
            wanted.append(Wanted(key, dtype, Layout.RAGGED, is_list, splits=splits.numpy))
        return wanted


class Wanted(NamedTuple):
    key: bytes
    dtype: DType
    layout: Layout
    is_list: bool
    dims: tuple[int, ...] = ()  # Of a dense feature, without any that varies.
    splits: Any = None


def output_shapes(
    batch: Shape, sparse: int, dense: Sequence[Shape], ragged: int, steps: Dims = ()
) -> list[list[Shape]]:
    """Of the sparse indices, values and shapes, the dense values, and the ragged values and splits."""
    rank = None if batch is None else len(batch) + len(steps) + 1
    return [
        [(None, rank)] * sparse,
        [(None,)] * sparse,
        [(rank,)] * sparse,
        [shapes.concatenate(batch, steps, shape) for shape in dense],
        [(None,)] * ragged,
        [(operands.add(shapes.size(batch), 1),)] * ragged,
    ]


class Parser:
    def __init__(self, features: Group, lists: Group | None = None) -> None:
        """With `lists` the records are SequenceExamples."""
        self._features, self._lists = features, lists
        self._last: tuple[Any, Request] | None = None

    def __call__(
        self,
        serialized: Strings,
        keys: Keys,
        defaults: Sequence[Any],
        list_keys: Keys = (),
        optional_lists: Collection[bytes] = (),
    ) -> list[list[Any]]:
        """The six kinds of output that `output_shapes` names, and then eight for the lists."""
        shapes.with_rank_at_most(serialized.shape, 1, "serialized")
        # The keys and defaults are inputs, but they hardly ever change.
        contents = [x.objects().tolist() if type(x) is Strings else x.tobytes() for x in defaults]
        given = serialized.ndim, keys, list_keys, optional_lists, contents, [x.shape for x in defaults]
        if (last := self._last) is None or last[0] != given:
            wanted = self._features.wanted(keys, False)
            wanted += self._lists.wanted(list_keys, True) if self._lists else []
            self._last = last = (
                given,
                Request(wanted, defaults, optional_lists, bool(self._lists), serialized.ndim),
            )
        return last[1].parse(serialized)


def _default(feature: Wanted, given: Array) -> Array:
    if feature.layout is Layout.PADDED and given.size != 1:
        raise InvalidArgumentError(
            f"feature {quote(feature.key)} varies in length, so its default must be one value to pad with, "
            f"but has shape {shapes.show(given.shape)}"
        )
    if feature.layout is Layout.FIXED and given.size:
        shapes.merge(
            given.shape, feature.dims, f"the shapes of feature {quote(feature.key)} and of its default"
        )
    return given


class Request:
    """What to take from the records, in the form that the routines read."""

    def __init__(
        self,
        wanted: list[Wanted],
        defaults: Sequence[Any],
        optional: Collection[bytes],
        has_lists: bool,
        rank: int,
    ) -> None:
        given = map(unpacked, defaults)
        slots: dict[tuple[bytes, bool], int] = {}
        keys: list[Key] = []
        columns: list[Column] = []
        text, floats, integers, texts = bytearray(), 0, 0, 0
        self.outputs: list[tuple[Any, ...]] = []
        for feature in wanted:
            key, dtype, layout, is_list, dims, splits = feature
            kind, is_dense = KINDS[dtype], layout <= Layout.PADDED
            if (slot := slots.setdefault((key, is_list), len(keys))) == len(keys):
                keys.append(Key(key, is_list, keeps_earlier=(is_dense or not rank) and not has_lists))
            default = _default(feature, next(given)) if is_dense and not is_list else zeros((1,), dtype.numpy)
            is_required = is_dense and (key not in optional if is_list else not default.size)
            start = len(text)
            text += key + encode_feature(kind, default)
            floats += kind is Kind.FLOAT
            integers += kind is not Kind.FLOAT
            texts += kind is Kind.BYTES
            values = integers
            positions = (is_list or not is_dense) + (is_list and layout is Layout.RAGGED)
            size = math.prod(dims)
            form = slot, kind, layout, is_list, size, is_required, start, start + len(key), len(text)
            columns.append(Column(*form, floats, values, texts, values + bool(positions)))
            integers += positions
            default_size = sum(map(len, default.flat)) if kind is Kind.BYTES else 0
            first = _FIRST_OUTPUT[layout][is_list]
            self.outputs.append((kind, layout, is_list, dims, size, default_size, splits, first))
        table = np.array(columns, np.int64).ravel()
        self.plan = Plan(key_table(keys), table, np.frombuffer(bytes(text), np.uint8), has_lists)
        self.slots = len(keys)

    def parse(self, serialized: Strings) -> list[list[Any]]:
        (offsets, data), rows, batch = serialized.packed(), serialized.size, serialized.shape
        places, sums = (
            np.zeros(rows * self.slots, np.int32),
            np.zeros((len(self.outputs), TOTALS), np.int64),
        )
        measure(data, offsets, self.plan, places, sums, (0, -(-rows // BLOCK)))
        floats, integers, texts = [_NO_FLOATS], [_NO_INTEGERS], [_NO_TEXT]
        outputs: list[list[Any]] = [[] for _ in range(_OUTPUT_KINDS)]
        narrowed: list[tuple[list[Any], int, Any]] = []
        fixed, padded, sparse, _ = Layout
        as_bytes, as_float, _ = Kind
        for output, (count, text_size, steps, widest, longest) in zip(
            self.outputs, sums.tolist(), strict=True
        ):
            kind, layout, is_list, dims, size, default_size, splits, first = output
            if layout is fixed:
                shape = (*batch, longest, *dims) if is_list else batch + dims
                count = rows * size * (longest if is_list else 1)
                text_size += (rows - steps) * default_size
            elif layout is padded:
                shape = (*batch, widest // max(size, 1), *dims)
                text_size += (rows * widest - count) * default_size
                count = rows * widest
            else:
                shape = (count,)
            values: Any
            if kind is as_bytes:
                if default_size:
                    check_room(text_size, "a feature's strings")
                integers.append(ends := np.empty(count + 1, np.int64))
                texts.append(text := np.empty(text_size, np.uint8))
                values = Strings(ends, text, shape)
            elif kind is as_float:
                floats.append((values := np.empty(shape, np.float32)).view(np.uint32))
            else:
                integers.append(values := np.empty(shape, np.int64))
            if layout is sparse:
                extent = (*batch, longest, widest) if is_list else (*batch, widest)
                integers.append(indices := np.empty((count, len(extent)), np.int64))
                outputs[first].append(indices)
                outputs[first + 1].append(values)
                outputs[first + 2].append(np.array(extent, np.int64))
                continue
            outputs[first].append(values)
            if splits is not None:
                for level, length in enumerate((rows, steps) if is_list else (rows,), first + 1):
                    integers.append(np.zeros(length + 1, np.int64))
                    narrowed.append((outputs[level], len(integers) - 1, splits))
            elif is_list:
                integers.append(lengths := np.empty(batch, np.int64))
                outputs[first + 1].append(lengths)
        fill(data, offsets, self.plan, places, sums, len(batch), floats, integers, texts, (0, len(sums)))
        for results, index, dtype in narrowed:
            results.append(integers[index].astype(dtype, copy=False))
        return outputs
