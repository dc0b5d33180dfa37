"""Count values into bins, and give only the bins that were hit, as a sparse tensor."""

from typing import Any

import numpy as np

from tailrace.core import shapes
from tailrace.core.attrs import INDEX, Attr
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs
from tailrace.core.registry import op
from tailrace.core.shapes import Dim, Shape
from tailrace.core.static import Static
from tailrace.ops.common.elementwise import FULL_FLOATS
from tailrace.ops.common.grouping import check_range
from tailrace.ops.common.summation import combine_at
from tailrace.ops.ragged import row_partitions
from tailrace.ops.sparse import layout

_OUTPUTS = "output_indices: int64, output_values: output_type, output_dense_shape: int64"
_ATTRS: dict[str, Any] = {
    "T": INDEX,
    "minlength": Attr("int", -1, minimum=-1),
    "maxlength": Attr("int", -1, minimum=-1),
    "binary_output": bool,
    "output_type": FULL_FLOATS | INDEX,
}


def _count(values: Array, weights: Array, rows: Array | None, height: int, attrs: Attrs) -> tuple[Array, ...]:
    """Without `rows`, the result is a vector. Empty weights are all 1."""
    if weights.size:
        shapes.merge(values.shape, weights.shape, "the shapes of the values and of their weights")
    width = max(check_range(values, None, "values") + 1, attrs["minlength"], 1)
    width = width if attrs["maxlength"] < 0 else attrs["maxlength"]
    places = np.column_stack([values.ravel()] if rows is None else [rows, values.ravel()]).astype(np.int64)
    terms = weights.ravel() if weights.size else np.ones(values.size, weights.dtype)
    is_kept = values.ravel() < width
    places, terms = layout.in_order(places[is_kept], terms[is_kept])
    is_first = np.ones(len(places), bool)
    is_first[1:] = (places[1:] != places[:-1]).any(1)
    counts = np.full(is_first.sum(), attrs["binary_output"], weights.dtype)
    if not attrs["binary_output"]:
        combine_at(np.add, counts, is_first.cumsum() - 1, terms)
    return places[is_first], counts, np.array([width] if rows is None else [height, width], np.int64)


def _shapes(rank: Dim) -> tuple[Shape, ...]:
    return layout.part_shapes(None, rank and min(rank, 2))


@op(f"values: T, weights: output_type -> {_OUTPUTS}", **_ATTRS)
class DenseCountSparseOutput:
    @staticmethod
    def shape(values: Static, weights: Static) -> tuple[Shape, ...]:
        return _shapes(values.rank)

    @staticmethod
    def compute(values: Array, weights: Array, *, attrs: Attrs) -> tuple[Array, ...]:
        if values.ndim not in (1, 2) or 0 in values.shape[:-1]:
            raise InvalidArgumentError(
                f"the values must be a vector, or a matrix with rows, not {shapes.show(values.shape)}"
            )
        rows = np.arange(len(values)).repeat(values.shape[1]) if values.ndim == 2 else None
        return _count(values, weights, rows, len(values), attrs)


@op(f"indices: int64, values: T, dense_shape: int64, weights: output_type -> {_OUTPUTS}", **_ATTRS)
class SparseCountSparseOutput:
    @staticmethod
    def shape(indices: Static, values: Static, shape: Static, weights: Static) -> tuple[Shape, ...]:
        return _shapes(layout.measure(indices, values, shape)[1])

    @staticmethod
    def compute(indices: Array, values: Array, shape: Array, weights: Array, *, attrs: Attrs) -> Any:
        layout.measure(indices, values, shape)
        height = layout.first_length(shape)
        layout.check_inside(indices, shape.tolist())
        return _count(values, weights, indices[:, 0] if len(shape) > 1 else None, height, attrs)


@op(f"splits: int64, values: T, weights: output_type -> {_OUTPUTS}", **_ATTRS)
class RaggedCountSparseOutput:
    @staticmethod
    def shape(splits: Static, values: Static, weights: Static) -> tuple[Shape, ...]:
        return _shapes(2)

    @staticmethod
    def compute(splits: Array, values: Array, weights: Array, *, attrs: Attrs) -> tuple[Array, ...]:
        if not len(lengths := row_partitions.row_lengths(splits, values.size)):
            raise InvalidArgumentError("the ragged tensor has no rows")
        return _count(values, weights, row_partitions.row_ids(lengths), len(lengths), attrs)
