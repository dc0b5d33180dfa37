"""Ragged tensors. The ops' own routines find where each value goes, and kernels move it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tailrace.compiler.ir import scalar
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.gathering import gather_unchecked
from tailrace.compiler.lowering.routines import blank, call
from tailrace.compiler.lowering.rules import gives_plain_tensors, lowers, new_lengths, result_shape
from tailrace.compiler.lowering.scattering import placed
from tailrace.compiler.lowering.views import View
from tailrace.core import expr
from tailrace.core.dtypes import int64
from tailrace.core.sizes import span, typical
from tailrace.graph.nodes import Node
from tailrace.ops.ragged import row_loops

_USUAL_ROW = 8  # members


@lowers("RaggedRange", when=lambda node: node.dtypes[1].is_integer, measures=new_lengths, takes_empty=True)
def ranges(b: Builder, node: Node, *bounds: View) -> list[View]:
    (length,), (total,), (splits_type, dtype) = result_shape(node), result_shape(node, 1), node.dtypes
    starts, limits, deltas = (b.stored(x.cast(int64).broadcast([length - 1])) for x in bounds)
    splits, most = blank(b, int64, length), int(np.iinfo(splits_type.numpy).max)
    b.measure(total, call(b, row_loops.count_ranges, splits, starts, limits, deltas, most))
    call(b, row_loops.fill_ranges[int64.numpy], values := blank(b, int64, total), splits, starts, deltas)
    return [View.of(splits, [length]).cast(splits_type), View.of(values, [total]).cast(dtype)]


def _gathered_shapes(node: Node, new: Callable[[], Any]) -> list[Any]:
    *nested, _, indices = node.inputs
    shape: Any = indices.static.shape or ()
    rows = [math.prod(shape[:axis]) for axis in range(1, len(shape))] + [math.prod(shape)]
    *rows, values = rows + [new() for _ in nested]
    kept = [(n + 1,) for n in rows[len(rows) - len(node.statics) + 1 :]]
    return [*kept, (values, *(node.statics[-1].shape or ())[1:])]


@lowers(
    "RaggedGather",
    when=gives_plain_tensors,
    moves=True,
    fits=lambda node: bool(node.inputs[-1].static.shape),
    measures=_gathered_shapes,
    takes_empty=True,
)
def gather_rows(b: Builder, node: Node, *inputs: View) -> list[View]:
    *nested, values, indices = inputs
    shapes = [result_shape(node, slot) for slot in range(len(node.dtypes))]
    gathered = [
        View(int64, shape, lambda i, step=step: scalar.index_value(i[0] * step))  # type: ignore[misc]
        for shape, step in zip(shapes, indices.shape[1:], strict=False)
    ]
    totals = [*(n - 1 for (n,) in shapes[indices.rank : -1]), shapes[-1][0]]
    counts = [*(splits.size - 1 for splits in nested[1:]), values.shape[0]]
    chosen = indices.reshape([indices.size])
    for splits, below, total in zip(nested, counts, totals, strict=True):
        chosen, splits = b.stored(chosen.cast(int64)), b.stored(splits.cast(int64))
        own = blank(b, int64, chosen.size + 1)
        b.measure(total, counted := call(b, row_loops.count_gathered, chosen, splits, below, own))
        b.require_that(counted >= 0)
        gathered.append(View.of(own, [chosen.size + 1]))
        call(b, row_loops.list_gathered, positions := blank(b, int64, total), chosen, splits)
        chosen = View.of(positions, [total])
    return [*(splits.cast(node.dtypes[0]) for splits in gathered), gather_unchecked(b, values, chosen, 0)]


@lowers(
    "RaggedTensorToTensor",
    lengths=("shape",),
    when=gives_plain_tensors,
    moves=True,
    measures=new_lengths,
    takes_empty=True,
)
def to_dense(b: Builder, node: Node, _: View, values: View, default: View, *partitions: View) -> View:
    kinds, shape = node.attrs["row_partition_types"], result_shape(node)
    has_height = kinds[0] == "FIRST_DIM_SIZE"
    height = (
        expr.cast(partitions[0].item(), int64) if has_height else expr.constant(partitions[0].size - 1, int64)
    )
    b.require_that(height >= 0)
    b.measure(shape[0], height)
    rows: Any = height
    places: Any = ()
    for depth, (kind, partition) in enumerate([*zip(kinds, partitions, strict=True)][has_height:], 1):
        partition, holds_splits = b.stored(partition.cast(int64)), kind == "ROW_SPLITS"
        count, longest = call(b, row_loops.measure_level, partition, holds_splits, rows)
        b.require_that(count >= 0)
        b.measure(shape[depth], longest)
        rows = b.measured(count, _USUAL_ROW * typical(partition.size)) if holds_splits else partition.size
        parents, places = places, blank(b, int64, rows)
        call(b, row_loops.place_level, places, partition, holds_splits, parents, shape[0], shape[depth])
    b.require_that(expr.constant(values.shape[0] - rows, int64) >= 0)
    size, inner = math.prod(shape[: depth + 1]), shape[depth + 1 :]
    dense = placed(b, default.broadcast([size + 1, *inner]), values.along(0, span(rows)), places, shift=1)
    return dense.along(0, span(1, size + 1)).reshape(shape)  # What is cut off lands in the spare row.
