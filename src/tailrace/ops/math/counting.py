"""Count values into bins, and find the distinct ones."""

import math
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, REAL
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Dim, Shape
from tailrace.core.static import Static
from tailrace.core.strings import Strings, unpacked
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import FULL_FLOATS, widened
from tailrace.ops.common.grouping import FEW, check_range, row_keys
from tailrace.ops.common.operands import INDEX_32
from tailrace.ops.common.summation import combine_at
from tailrace.ops.math.distinct import first_seen
from tailrace.ops.ragged import row_partitions
from tailrace.ops.sparse import layout

_COUNTS = FULL_FLOATS | INDEX
_BINCOUNT_ATTRS = {"Tidx": INDEX, "T": _COUNTS, "binary_output": False}


def _count(
    values: Array, width: Array, weights: Array, binary: bool, rows: Any = None, height: int = 1
) -> Array:
    """A table of bins, with the row of each value given. Values of `width` or more are left out.

    Empty weights are all 1.
    """
    size = operands.count(width, "size")
    bins = np.zeros((height, size), weights.dtype)
    if weights.size:
        shapes.merge_dim(values.size, weights.size, "the numbers of values and of weights")
    highest = check_range(values, None, "values")
    slots = (values if rows is None else rows * size + values).ravel()
    terms = weights.ravel() if weights.size else None
    if highest >= size:
        kept = values.ravel() < size
        slots, terms = slots[kept], None if terms is None else terms[kept]
    if binary:
        bins.reshape(-1)[slots] = 1
    else:
        combine_at(np.add, bins.reshape(-1), slots, np.ones((), weights.dtype) if terms is None else terms)
    return bins


@op("arr: int32, size: int32, weights: T -> bins: T", T=_COUNTS)
class Bincount:
    @staticmethod
    def shape(values: Static, size: Static, weights: Static) -> Shape:
        return (operands.count(size, "size"),)

    @staticmethod
    def kernel() -> Kernel:
        return lambda values, size, weights: _count(values, size, weights, False)[0]


@op("input: Tidx, size: Tidx, weights: T -> output: T", **_BINCOUNT_ATTRS)
class DenseBincount:
    """Each row of a matrix is counted by itself."""

    @staticmethod
    def shape(values: Static, size: Static, weights: Static) -> Shape:
        rows = shapes.subshape(shapes.with_rank_at_most(values.shape, 2), None, -1)
        return shapes.concatenate(rows, (operands.count(size, "size"),))

    @staticmethod
    def compute(values: Array, size: Array, weights: Array, *, binary_output: bool) -> Array:
        shapes.with_rank_at_most(values.shape, 2)
        if weights.size:
            shapes.merge(values.shape, weights.shape, "the shapes of the values and of their weights")
        if values.ndim < 2:
            return _count(values, size, weights, binary_output)[0]
        rows = np.arange(len(values))[:, None] if values.size else None
        return _count(values, size, weights, binary_output, rows, len(values))


@op(
    "indices: int64, values: Tidx, dense_shape: int64, size: Tidx, weights: T -> output: T", **_BINCOUNT_ATTRS
)
class SparseBincount:
    @staticmethod
    def shape(indices: Static, values: Static, shape: Static, size: Static, weights: Static) -> Shape:
        _, rank = layout.measure(indices, values, shape)
        if rank is None:
            return None
        width = operands.count(size, "size")
        return (width,) if rank == 1 else (layout.first_length(shape), width)

    @staticmethod
    def compute(
        indices: Array, values: Array, shape: Array, size: Array, weights: Array, *, binary_output: bool
    ) -> Array:
        layout.measure(indices, values, shape)
        layout.check_inside(indices, shape.tolist())
        if len(shape) == 1:
            return _count(values, size, weights, binary_output)[0]
        height = layout.first_length(shape)
        return _count(values, size, weights, binary_output, indices[:, 0], height)


@op("splits: int64, values: Tidx, size: Tidx, weights: T -> output: T", **_BINCOUNT_ATTRS)
class RaggedBincount:
    @staticmethod
    def shape(splits: Static, values: Static, size: Static, weights: Static) -> Shape:
        return row_partitions.row_count(splits.shape), operands.count(size, "size")

    @staticmethod
    def compute(splits: Array, values: Array, size: Array, weights: Array, *, binary_output: bool) -> Array:
        lengths = row_partitions.row_lengths(splits, values.size)
        rows = row_partitions.row_ids(lengths)
        return _count(values.ravel(), size, weights, binary_output, rows, len(lengths))


@op("values: T, value_range: T, nbins: int32 -> out: dtype", T=_COUNTS, dtype=INDEX_32)
class HistogramFixedWidth:
    """Values outside the range fall into the first or the last bin."""

    @staticmethod
    def shape(values: Array | Static, value_range: Array | Static, nbins: Array | Static) -> Any:
        shapes.merge(value_range.shape, (2,), "the shape of value_range and that of a pair")
        return (operands.positive(nbins, "nbins"),)

    @staticmethod
    def compute(values: Array, value_range: Array, nbins: Array, *, dtype: DType) -> Array:
        (count,) = HistogramFixedWidth.shape(values, value_range, nbins)
        low, high = value_range.astype(np.float64).tolist()
        if not -math.inf < low < high < math.inf:
            raise InvalidArgumentError(f"value_range must be finite and rising, but is {[low, high]}")
        if np.isnan(values).any():
            raise InvalidArgumentError("NaN belongs in no bin of a histogram")
        places = np.maximum(values.ravel(), value_range[0], dtype=np.float64)
        places -= low
        places /= high / count - low / count
        bins = np.fmin(places, count - 1, out=places).astype(np.intp)
        return np.bincount(bins, minlength=count).astype(dtype.numpy)


def _unique_axis(x: Shape, axis: Any) -> Dim:
    """The axis along which slices are compared. With none named, x must be a vector."""
    named = () if axis is None else operands.vector(axis, "axis")
    if named is not None and len(named) > 1:
        raise InvalidArgumentError(f"axis can name at most one axis, but is {shapes.show(named)}")
    if named == ():
        shapes.with_rank(x, 1, "x")
        return 0
    return None if not named or named[0] is None or x is None else shapes.normalize_axis(named[0], len(x))


def _slice_keys(x: Array, axis: int) -> Array:
    """A vector whose entries are equal where the slices along an axis are."""
    slices = np.moveaxis(x, axis, 0)
    if x.size == len(slices):
        return slices.ravel()
    entries = slices if x.dtype.kind == "i" else first_seen(slices.ravel())[1]
    return row_keys(entries.reshape(len(slices), math.prod(slices.shape[1:])))


def _declare_unique(name: str, *, counts: bool, along_axis: bool) -> None:
    """The distinct values come in the order of their first appearance."""

    def shape(x: Static, axis: Static | None = None) -> tuple[Shape, ...]:
        along = _unique_axis(x.shape, axis)
        dims = x.shape if axis else x.shape or (None,)
        if along is None or dims is None:
            return (shapes.unknown(x.rank), (None,), (None,))[: 2 + counts]
        return (operands.replace(dims, along, None), (dims[along],), (None,))[: 2 + counts]

    def compute(x: Array | Strings, axis: Array | None = None, *, out_idx: DType) -> tuple[Any, ...]:
        along = _unique_axis(x.shape, axis) or 0
        firsts, numbers = first_seen(x if x.ndim == 1 else _slice_keys(unpacked(x), along))
        distinct = (
            x.take(x.positions().take(firsts, along)) if isinstance(x, Strings) else x.take(firsts, along)
        )
        found = distinct, numbers.astype(out_idx.numpy)
        return (*found, np.bincount(numbers).astype(out_idx.numpy)) if counts else found

    declare(
        name,
        f"x: T{', axis: Taxis' * along_axis} -> y: T, idx: out_idx{', count: out_idx' * counts}",
        {
            "T": REAL | dtypes.bool_ | dtypes.string,
            **({"Taxis": INDEX.default(dtypes.int64)} if along_axis else {}),
            "out_idx": INDEX_32,
        },
        compute=compute,
        shape=shape,
        takes_packed=True,
    )


_declare_unique("Unique", counts=False, along_axis=False)
_declare_unique("UniqueV2", counts=False, along_axis=True)
_declare_unique("UniqueWithCounts", counts=True, along_axis=False)
_declare_unique("UniqueWithCountsV2", counts=True, along_axis=True)


@op("x: T, y: T -> out: T, idx: out_idx", T=REAL | dtypes.string, out_idx=INDEX_32)
class ListDiff:
    """The entries of x that are not in y, repeats included, and their positions."""

    @staticmethod
    def shape(x: Array | Static, y: Array | Static) -> tuple[Shape, Shape]:
        shapes.with_rank(x.shape, 1, "x")
        shapes.with_rank(y.shape, 1, "y")
        return (None,), (None,)

    @staticmethod
    def compute(x: Array, y: Array, *, T: DType, out_idx: DType) -> tuple[Array, Array]:
        ListDiff.shape(x, y)
        if T is dtypes.string or len(x) + len(y) <= 4 * FEW:
            found = np.fromiter(map(set(y.tolist()).__contains__, x.tolist()), bool, len(x))
        else:
            found = widened(np.isin, T)(x, y)
        (kept,) = (~found).nonzero()
        return x[kept], kept.astype(out_idx.numpy)
