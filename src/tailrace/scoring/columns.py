"""Columns as wholes: their nesting, and joining them."""

from collections.abc import Sequence

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.ops.common.numpy_extras import splits_of
from tailrace.scoring.blocks import Column, joined


def count_rows(column: Column) -> int:
    return column.values.shape[0] if column.splits is None else len(column.splits) - 1


def row_shapes(column: Column) -> Array:
    """The shape of each row's value."""
    if column.shapes is not None:
        return column.shapes
    rows, *shape = column.values.shape
    return np.broadcast_to(np.array(shape, np.int64), (rows, len(shape)))


def row_splits(column: Column) -> Array:
    """Where each row starts among the flat values."""
    if column.splits is not None:
        return column.splits
    rows = count_rows(column)
    return np.arange(rows + 1) * (column.values.size // max(rows, 1))


def nested_splits(column: Column) -> list[Array]:
    """Those that make lists of lists of the flat values, the outermost first."""
    shapes = row_shapes(column)
    return [splits_of(np.repeat(shapes[:, k], shapes[:, :k].prod(1))) for k in range(shapes.shape[1])]


def varying(column: Column) -> Column:
    """In the form that lets rows differ in shape."""
    if column.splits is not None:
        return column
    flat = column.values.reshape((column.values.size,))
    return column._replace(values=flat, splits=row_splits(column), shapes=row_shapes(column))


def concatenate(parts: Sequence[Column]) -> Column:
    """They have one dtype, and no missing values. Rows of a lower rank gain leading axes of length 1."""
    if len(parts) == 1:
        return parts[0]
    rows, row_shape = sum(map(count_rows, parts)), parts[0].values.shape[1:]
    is_literal = None if parts[0].is_literal is None else np.ones(rows, np.bool_)
    if all(x.splits is None and x.values.shape[1:] == row_shape for x in parts):
        return Column(joined([x.values for x in parts]).reshape((rows, *row_shape)), is_literal=is_literal)
    own = list(map(row_shapes, parts))
    rank = max(x.shape[1] for x in own)
    shapes = np.concatenate([np.hstack([np.ones((len(x), rank - x.shape[1]), np.int64), x]) for x in own])
    return Column(joined([x.values for x in parts]), splits_of(shapes.prod(1)), shapes)
