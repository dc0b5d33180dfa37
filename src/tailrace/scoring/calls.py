"""Call a model on batches of rows: its arguments, the size of a batch, and the outputs of each row."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from tailrace.api.values.composite import components
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import shapes
from tailrace.core.dtypes import Array
from tailrace.core.errors import OpError
from tailrace.core.paths.file_policy import strings_are_callers
from tailrace.core.process.with_blocks import call_with
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.strings import unpacked
from tailrace.graph.inference import Deferred, infer_or_defer
from tailrace.graph.nodes import interpret
from tailrace.graph.passes.row_independence import why_rows_mix
from tailrace.ops.text.string_arrays import sparse_rows
from tailrace.runtime.jit.tiering import updates_state
from tailrace.saving.load.signatures import Signature
from tailrace.scoring import columns
from tailrace.scoring.binding import Feed
from tailrace.scoring.blocks import Column, RowShape
from tailrace.scoring.outputs import Output

_MOST_ROWS = 2048
_LARGEST_TENSOR_BYTES = 8 << 20
_GUESSED_LENGTH = 64  # Of an axis that depends on the data.
_TELLTALE_BATCH = 7  # A length that an axis is unlikely to have for any other reason.


class LostBatchAxisError(Exception):
    """An output has turned out not to have a value for each row. The call is to be made again."""


class Calls:
    """For one way of feeding a signature."""

    def __init__(self, signature: Signature, feeds: Sequence[Feed], constants: Mapping[str, Any]) -> None:
        self._signature, self.feeds = signature, feeds
        self._constants = {key: value for key, value in constants.items() if key in signature.inputs}
        # Any other input has a default, or is never read.
        keys = [key for feed in feeds for key in feed.parts or [feed.key]]
        self._executable = signature.executable([*keys, *self._constants])
        self._has_batch_axis = any(feed.has_batch_axis for feed in feeds)
        firsts = [
            (signature.inputs[x.key].shape.lengths or [None])[0] if x.has_batch_axis else 1 for x in feeds
        ]
        self.fixed_batch = min((length for length in firsts if length), default=None)
        self._batch = self.fixed_batch or _TELLTALE_BATCH
        results, row_bytes = self._infer(row_shapes := [feed.row_shape for feed in feeds])
        self._row_bytes = {self._size_class(row_shapes): row_bytes}
        self.outputs = []
        for key, spec in signature.outputs.items():
            own, results = results[0], results[len(components(spec)) :]
            shape = spec.shape.lengths
            if isinstance(spec, TensorSpec):
                shape = shapes.merge(own, shape, key) if shapes.compatible(own, shape) else own
            self.outputs.append(Output(key, spec, shape, self._batch if self._has_batch_axis else None))

    @property
    def updates_state(self) -> bool:
        return updates_state(self._executable.function.nodes)

    @cached_property
    def keeps_rows_apart(self) -> bool:
        """Whether there is a proof of it."""
        specs = self._executable.specs
        row_shapes = {x.key: x.row_shape for x in self.feeds if x.kind == "dense"}
        if any(spec.label not in row_shapes for spec in specs):
            return False
        batch_shapes = [(self.fixed_batch, *row_shapes[spec.label]) for spec in specs]
        return why_rows_mix(self._executable.function, batch_shapes) is None

    def good_batch(self, row_shapes: Sequence[RowShape]) -> int:
        """As many rows as keep the model's largest tensor small, rounded down to a power of two."""
        if (size_class := self._size_class(row_shapes)) not in self._row_bytes:
            self._row_bytes[size_class] = self._infer(row_shapes)[1]
        rows = min(max(_LARGEST_TENSOR_BYTES // self._row_bytes[size_class], 1), _MOST_ROWS)
        return 1 << rows.bit_length() - 1

    @staticmethod
    def _size_class(row_shapes: Sequence[RowShape]) -> int:
        return sum(map(_guessed_size, row_shapes)).bit_length()

    def _infer(self, row_shapes: Sequence[RowShape]) -> tuple[list[Shape], int]:
        """The shapes of the results, and a row's share of the largest tensor that depends on the rows."""
        function, batch = self._executable.function, self._batch
        known: dict[str, Shape] = {
            feed.key: (batch, *shape) if feed.has_batch_axis else shape
            for feed, shape in zip(self.feeds, row_shapes, strict=True)
            if feed.kind == "dense"
        }
        params = zip(function.params, self._executable.specs, strict=True)
        statics = {x: Static(spec.dtype, known.get(spec.label, spec.shape)) for x, spec in params}
        varying = set(function.params)
        try:
            interpret(
                function.nodes, statics, lambda x, xs: infer_or_defer(x.op, x.attrs, xs, Deferred.BAD_SHAPES)
            )
        except OpError:  # A call reports it.
            return [None] * len(function.results), _LARGEST_TENSOR_BYTES
        for node in function.nodes:
            if not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
        largest = max(_guessed_size(statics[x].shape, batch) * x.dtype.numpy.itemsize for x in varying)
        return [statics[x].shape for x in function.results], max(largest // batch, 1)

    def __call__(self, fed: Sequence[Column], rows: Array) -> dict[str, Column]:
        """`fed` has a column for each feed. In each that is dense, these rows have the same shape."""
        batch = self.fixed_batch or len(rows)
        # A batch of a fixed size is filled up with its last row.
        taken = rows if batch == len(rows) else np.pad(rows, (0, batch - len(rows)), "edge")
        inputs = {key: self._constant(key, value, batch) for key, value in self._constants.items()}
        for feed, column in zip(self.feeds, fed, strict=True):
            inputs |= self._arguments(feed, column.take(taken))
        results = call_with(strings_are_callers, False, partial(self._signature, **inputs))
        outputs: dict[str, Column] = {}
        for output in self.outputs:
            own = output.split(results[output.key], batch)
            if own is None and len(rows) > 1:
                raise LostBatchAxisError
            own = own or output.split(results[output.key], batch) or {}
            is_padded = output.has_batch_axis and batch > len(rows)
            outputs |= {name: x.take(np.arange(len(rows))) for name, x in own.items()} if is_padded else own
        return outputs

    def _arguments(self, feed: Feed, column: Column) -> dict[str, Any]:
        values, row_shapes = unpacked(column.values), columns.row_shapes(column)
        if feed.kind == "dense":
            batch = values.reshape(len(row_shapes), *row_shapes[0])
            return {feed.key: batch if feed.has_batch_axis else batch[0, ...]}
        splits = columns.nested_splits(column)[0]
        if feed.kind == "ragged":
            flat = values.reshape(splits[-1], *row_shapes[row_shapes[:, 0].argmax(), 1:])
            parts, whole = [flat, splits], SimpleNamespace(flat_values=flat, nested_row_splits=[splits])
        else:
            indices, shape = sparse_rows(splits)
            declared = None if feed.parts else self._signature.inputs[feed.key].shape.lengths
            shape[1] = max(shape[1], (declared and declared[1]) or 0)
            parts = [indices, values, shape]
            whole = SimpleNamespace(indices=indices, values=values, dense_shape=shape)
        return dict(zip(feed.parts, parts, strict=True)) if feed.parts else {feed.key: whole}

    def _constant(self, key: str, value: Any, batch: int) -> Any:
        """One row's value is repeated, if the input has a batch axis."""
        spec = self._signature.inputs[key]
        if not isinstance(spec, TensorSpec) or not (shape := spec.shape.lengths) or not self._has_batch_axis:
            return value
        is_one_row = value.ndim < len(shape) or value.shape[0] == 1
        if shape[0] != self.fixed_batch or not is_one_row:
            return value
        return np.repeat(value.reshape((1,) * (len(shape) - value.ndim) + value.shape), batch, 0)


def _guessed_size(shape: Shape, batch: int = 1) -> int:
    """An unknown first length is taken for that of the batch's values, end to end."""
    if shape is None:
        return batch * _GUESSED_LENGTH
    size = math.prod(length if isinstance(length, int) else _GUESSED_LENGTH for length in shape)
    return size * batch if shape[:1] == (None,) else size
