"""Ops that read at positions that other tensors hold."""

from collections.abc import Callable, Sequence

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import gives_plain_tensors, integers, lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.graph.nodes import Node


def gather(b: Builder, table: View, indices: View, axis: int, batch_dims: int = 0) -> View:
    b.require_below(indices, table.shape[axis])
    return gather_unchecked(b, table, indices, axis, batch_dims)


def gather_unchecked(b: Builder, table: View, indices: View, axis: int, batch_dims: int = 0) -> View:
    end = axis + indices.rank - batch_dims
    shape = table.shape[:axis] + indices.shape[batch_dims:] + table.shape[axis + 1 :]
    indices = b.stored(indices) if indices.layers else indices  # Keeps chains of gathers from nesting.

    def source(i: Indices) -> Indices:
        return [
            *i[:axis],
            scalar.clamped(indices.at([*i[:batch_dims], *i[axis:end]]), table.shape[axis]),
            *i[end:],
        ]

    return table.remap(shape, source)


@lowers("Gather", "ResourceGather", when=gives_plain_tensors, takes_empty=True)
@lowers("GatherV2", constants=("axis",), when=gives_plain_tensors, takes_empty=True)
def gather_axis(b: Builder, node: Node, table: View, indices: View, *_: View) -> View:
    batch_dims = node.attrs.get("batch_dims", 0)
    batch_dims += indices.rank if batch_dims < 0 else 0
    axis = integers(node, 2)[0] % table.rank if node.op_name == "GatherV2" else batch_dims
    return gather(b, table, indices, axis, batch_dims)


def points(b: Builder, indices: View, shape: Sequence[int]) -> Callable[[Indices], Indices]:
    """From a place among the slices that rows of coordinates name, to that in a tensor of this shape."""
    indices, outer = b.stored(indices), indices.rank - 1
    columns = [(indices.take(outer, ZERO + k), shape[k]) for k in range(indices.shape[-1])]
    for column, limit in columns:
        b.require_below(column, limit)
    return lambda i: [*(scalar.clamped(column.at(i[:outer]), limit) for column, limit in columns), *i[outer:]]


@lowers("GatherNd", "ResourceGatherNd", when=gives_plain_tensors, moves=True, takes_empty=True)
def gather_nd(b: Builder, node: Node, table: View, indices: View) -> View:
    return table.remap(result_shape(node), points(b, indices, table.shape))
