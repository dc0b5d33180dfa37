"""The inputs of a TF1 graph, and values to feed them."""

from typing import Any

import numpy as np

import tailrace as tr
from tailrace.api.v1.session_values import value_of
from tailrace.compat.scopes import name_scope
from tailrace.core.dispatch import raw
from tailrace.core.errors import FailedPreconditionError
from tailrace.core.scope import PLAIN, current, entered
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    if current().graph is None:
        raise FailedPreconditionError(
            "a placeholder needs a graph",
            fix="call disable_eager_execution() first, or use `with Graph().as_default():`",
        ).also(RuntimeError)
    return raw.Placeholder(dtype=dtype, shape=TensorShape(shape), name=name)


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    return raw.PlaceholderWithDefault(input, shape=TensorShape(shape), name=name)


def sparse_placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Any:
    """It is fed a SparseTensorValue, or a tuple of the indices, the values and the dense shape."""
    rank = None if shape is None else len(shape)
    parts = ("indices", tr.int64, [None, rank]), ("values", dtype, [None]), ("shape", tr.int64, [rank])
    fed = tr.SparseTensor(*(placeholder(kind, dims, name and f"{name}/{part}") for part, kind, dims in parts))
    if shape is not None:
        fed.set_shape([None if n == -1 else n for n in shape])
    return fed


def ragged_placeholder(dtype: Any, ragged_rank: int, value_shape: Any = None, name: str | None = None) -> Any:
    """It is fed a RaggedTensorValue, or nested lists."""
    if not ragged_rank:
        return placeholder(dtype, value_shape, name)
    with name_scope(name, "RaggedPlaceholder"):
        values = placeholder(dtype, TensorShape([None]).concatenate(value_shape), "flat_values")
        splits = [placeholder(tr.int64, [None], f"row_splits_{k}") for k in range(ragged_rank)]
    return tr.RaggedTensor(values, splits)


def ragged_constant_value(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    row_splits_dtype: Any = "int64",
) -> Any:
    """Without a dtype, Python's numbers have 64 bits, as in NumPy."""
    if dtype is None and (numbers := np.array(tr.nest.flatten(pylist))).dtype.kind in "if":
        dtype = numbers.dtype
    with entered(PLAIN):
        ragged = tr.ragged.constant(pylist, dtype, ragged_rank, inner_shape, None, row_splits_dtype)
        parts = [x.numpy() for x in tr.nest.flatten(ragged, expand_composites=True)]
    return value_of(ragged, parts)
