"""Shape functions, and parts of them, that several families share."""

from functools import reduce
from typing import Any

from tailrace.core import shapes
from tailrace.core.dtypes import Array
from tailrace.core.shapes import Dim, Shape
from tailrace.core.static import Static


def same_shape(x: Static, *_: Any) -> Shape:
    """The shape of the first input."""
    return x.shape


def scalar_shape(*_: Any) -> Shape:
    return ()


def broadcast_shape(*inputs: Static) -> Shape:
    return reduce(shapes.broadcast, [x.shape for x in inputs])


def equal_or_scalar(*inputs: Array | Static) -> Shape:
    """The one shape of all the inputs that are not scalars."""
    shape = None
    for x in inputs:
        if x.shape:
            shape = shapes.merge(shape, x.shape, "the shapes of inputs that are not scalars")
    return () if all(x.shape == () for x in inputs) else shape


def split_matrices(shape: Shape, what: str = "the input") -> tuple[Shape, Dim, Dim]:
    """The batch shape, and the numbers of rows and columns."""
    shape = shapes.with_rank_at_least(shape, 2, what)
    return (None, None, None) if shape is None else (shape[:-2], shape[-2], shape[-1])


def row_shape(data: Shape, ids: Shape, what: str) -> Shape:
    """The shape of the slices of data, given one id for each: the ids' shape starts the data's."""
    if data is None or ids is None:
        return None
    if data[: len(ids)] != ids:
        shapes.merge(data[: len(ids)], ids, f"the first axes of data and the shape of {what}")
    return data[len(ids) :]
