"""Sparse tensors boxed as three strings or variants, which is how `map_fn` takes them row by row."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tailrace.core import dtypes, protos, shapes
from tailrace.core.attrs import ANY, Types
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.formats import varints
from tailrace.formats.tensors import decode_tensor, encode_tensor
from tailrace.ops import also_op
from tailrace.ops.common.grouping import row_keys
from tailrace.ops.lists import variants
from tailrace.ops.sparse import layout

_BOXES = Types(dtypes.string, dtypes.variant).default(dtypes.string)
_SERIALIZE = "sparse_indices: int64, sparse_values: T, sparse_shape: int64 -> serialized_sparse: out_type"
_PARTS = "sparse_indices: int64, sparse_values: dtype, sparse_shape: int64"


@dataclass(frozen=True, eq=False)
class SparsePart:
    array: Array
    dtype: DType


def _part_types(values: DType) -> tuple[DType, ...]:
    return dtypes.int64, values, dtypes.int64


def _box(x: Array, dtype: DType, box: DType) -> SparsePart | bytes:
    if box is dtypes.variant:
        return SparsePart(x.copy(), dtype)
    proto = encode_tensor(x, dtype)
    if texts := list(proto.string_val):  # These ops pack strings, which SerializeTensor lists.
        proto.ClearField("string_val")
        proto.tensor_content = varints.encode(map(len, texts)) + b"".join(texts)
    return proto.SerializeToString()


def _unbox(box: Any, dtype: DType) -> Array:
    if isinstance(box, bytes):
        proto = protos.parse(protos.TensorProto, box, "a serialized sparse tensor")
        part = SparsePart(decode_tensor(proto), dtypes.from_enum(proto.dtype))
    else:
        part = variants.expect(box, SparsePart)
    if part.dtype is not dtype:
        raise InvalidArgumentError(f"a part of the sparse tensor is {part.dtype}, but should be {dtype}")
    return part.array


@op(_SERIALIZE, T=ANY, out_type=_BOXES)
class SerializeSparse:
    @staticmethod
    def shape(*parts: Static) -> Shape:
        return (3,)

    @staticmethod
    def compute(*parts: Array, T: DType, out_type: DType) -> Array:
        for name, x, rank in zip(("indices", "values", "shape"), parts, (2, 1, 1), strict=True):
            shapes.with_rank(x.shape, rank, f"a sparse tensor's {name}")
        return np.array([*map(_box, parts, _part_types(T), [out_type] * 3)], object)


@op(_SERIALIZE, T=ANY, out_type=_BOXES)
class SerializeManySparse:
    @staticmethod
    def shape(indices: Static, values: Static, shape: Static) -> Shape:
        return layout.first_length(shape), 3

    @staticmethod
    def kernel(T: DType, out_type: DType) -> Kernel:
        serialize = partial(SerializeSparse.compute, T=T, out_type=out_type)

        def serialize_rows(indices: Array, values: Array, shape: Array) -> Array:
            if (rank := layout.measure(indices, values, shape)[1]) < 2:
                raise InvalidArgumentError(f"the sparse tensor must have rank 2 or more, but has {rank}")
            lengths = layout.dense_shape(shape)
            layout.check_inside(indices, lengths)
            layout.check_canonical(indices, row_keys(indices))
            boxes = np.tile(serialize(indices[:0, 1:], values[:0], shape[1:]), (lengths[0], 1))
            rows, starts = np.unique(indices[:, 0], return_index=True)
            for row, (start, stop) in zip(rows, pairwise([*starts, len(values)]), strict=True):
                boxes[row] = serialize(indices[start:stop, 1:], values[start:stop], shape[1:])
            return boxes

        return serialize_rows


def _deserialize(boxes: Array, dtype: DType) -> tuple[Array, ...]:
    """The boxes' leading axes become the sparse tensor's, and the others are as long as the longest."""
    if boxes.shape[-1:] != (3,) or not boxes.size:
        raise InvalidArgumentError(
            f"expected one or more rows of 3 parts, but the shape is {shapes.show(boxes.shape)}"
        )
    tensors = [tuple(map(_unbox, row, _part_types(dtype))) for row in boxes.reshape(-1, 3)]
    ranks = {layout.measure(*parts)[1] for parts in tensors}
    if len(ranks) > 1:
        raise InvalidArgumentError(f"the sparse tensors must have one rank, but have {sorted(ranks)}")
    if not (leading := boxes.shape[:-1]):
        return tensors[0]
    indices, values, lengths = zip(*tensors, strict=True)
    owners = np.repeat(np.arange(math.prod(leading)), [len(x) for x in values])
    return (
        np.column_stack([*np.unravel_index(owners, leading), np.concatenate(indices)]),
        np.concatenate(values),
        np.array([*leading, *np.max(lengths, 0)], np.int64),
    )


@also_op("DeserializeManySparse", f"serialized_sparse: string -> {_PARTS}", dtype=ANY)
@op(f"serialized_sparse: Tserialized -> {_PARTS}", dtype=ANY, Tserialized=_BOXES)
class DeserializeSparse:
    """TensorFlow runs the same kernel for both."""

    @staticmethod
    def shape(boxes: Static) -> layout.Shapes:
        return layout.part_shapes(None, None)

    @staticmethod
    def kernel(dtype: DType) -> Kernel:
        return lambda boxes: _deserialize(boxes, dtype)
