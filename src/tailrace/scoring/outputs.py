"""Cut what a model gives for a batch into a value for each row."""

import math
from typing import Any

import numpy as np

from tailrace.api.values.composite import RaggedTensorSpec, SparseTensorSpec, Spec
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.errors import UnimplementedError
from tailrace.core.shapes import Shape
from tailrace.core.strings import Strings
from tailrace.ops.common.numpy_extras import splits_of
from tailrace.scoring import columns
from tailrace.scoring.blocks import Column, Values
from tailrace.scoring.writers.text import json_lists


def column_names(key: str, spec: Spec) -> list[str]:
    if isinstance(spec, SparseTensorSpec):
        return [f"{key}.indices", f"{key}.values"]
    if not isinstance(spec, TensorSpec | RaggedTensorSpec) or spec.dtype in (dtypes.resource, dtypes.variant):
        raise UnimplementedError(
            f"output {key!r} is of a kind that no file can hold", fix="choose the others with --select"
        )
    return [key]


class Output:
    """`shape` is what is known of it for a batch of `batch` rows, which is None if there is no batch axis."""

    def __init__(self, key: str, spec: Spec, shape: Shape, batch: int | None) -> None:
        self.key, self._spec, self._shape = key, spec, shape
        self.names = column_names(key, spec)
        # Where there is only ever one row, an unknown length more probably counts something else.
        is_open = shape is None or (shape[:1] == (None,) and (batch != 1 or not isinstance(spec, TensorSpec)))
        self.has_batch_axis = batch is not None and (is_open or (shape or ())[:1] == (batch,))

    @property
    def row_shape(self) -> Shape:
        return self._shape[1:] if self._shape and self.has_batch_axis else self._shape

    def empty(self) -> dict[str, Column]:
        shape = self.row_shape or ()
        values = np.empty((0, *(length or 0 for length in shape)), self._spec.dtype.numpy)
        return dict.fromkeys(self.names, self._dense(values))

    def split(self, value: Any, batch: int) -> dict[str, Column] | None:
        """None if the value turns out to have no batch axis. From then on, it is taken whole."""
        if isinstance(self._spec, SparseTensorSpec):
            found = self._sparse(*(np.asarray(x) for x in (value.indices, value.values, value.dense_shape)))
        elif hasattr(value, "nested_row_splits"):
            found = [
                self._ragged(np.asarray(value.flat_values), list(map(np.asarray, value.nested_row_splits)))
            ]
        else:
            array = np.asarray(value)
            is_squeezed = batch == 1 and (not array.ndim or array.shape == self.row_shape)
            found = [
                self._dense(array if self.has_batch_axis and array.ndim and not is_squeezed else array[None])
            ]
        if self.has_batch_axis and columns.count_rows(found[0]) != batch:
            self.has_batch_axis, self._shape = False, None
            return None
        return dict(zip(self.names, found, strict=True))

    def _dense(self, rows: Array) -> Column:
        column = Column(plain(rows))
        return column if rows.ndim == 1 or rows.shape[1:] == self.row_shape else columns.varying(column)

    def _ragged(self, flat: Array, nested_splits: list[Array]) -> Column:
        values = plain(flat)
        nested = [splits.astype(np.int64) for splits in nested_splits]
        nested = nested if self.has_batch_axis else [np.array([0, len(nested[0]) - 1]), *nested]
        if len(nested) == 1:
            return _lists(values, nested[0])
        texts = json_lists(values, [*nested, *columns.nested_splits(Column(values))])
        return Column(texts, is_literal=np.ones(texts.size, np.bool_))

    def _sparse(self, indices: Array, values: Array, shape: Array) -> list[Column]:
        splits = np.array([0, len(values)])
        if self.has_batch_axis:
            order = np.argsort(indices[:, 0], kind="stable")
            splits = splits_of(np.bincount(indices[:, 0], minlength=shape[0]))
            indices, values = indices[order, 1:], values[order]
        return [
            _lists(indices[:, 0] if indices.shape[1] == 1 else indices, splits),
            _lists(plain(values), splits),
        ]


def _lists(values: Values, splits: Array) -> Column:
    inner = values.shape[1:]
    row_shapes = np.empty((len(splits) - 1, 1 + len(inner)), np.int64)
    row_shapes[:, 0], row_shapes[:, 1:] = np.diff(splits), inner
    return Column(values.reshape((values.size,)), splits * math.prod(inner), row_shapes)


def plain(array: Array) -> Values:
    """In a type that every writer has. A complex number becomes a pair."""
    if array.dtype.hasobject:
        return Strings.of(array)
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], -1)
    if array.dtype == np.float16 or array.dtype.isbuiltin == 2:  # bfloat16 and the like
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array
