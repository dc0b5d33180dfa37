"""Ops whose results are as long as the data says: they count, measure, and then fill."""

from collections.abc import Sequence

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import unflatten
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.gathering import gather_unchecked
from tailrace.compiler.lowering.joining import concatenate
from tailrace.compiler.lowering.reductions import reduce_axes
from tailrace.compiler.lowering.rules import gives_plain_tensors, lowers, new_lengths, result_shape
from tailrace.compiler.lowering.scattering import measure_reach, scatter
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.sizes import assume, span
from tailrace.graph.nodes import Node

_MOST_PARTITIONS = 16  # Each takes a pass over the ids.


def true_positions(b: Builder, mask: View, count: int) -> View:
    """Where a vector is true, in order. This measures `count`."""
    if not mask.size:
        b.measure(count, expr.constant(0, dtypes.int64))
        return View.full([count], 0, dtypes.int32)
    assume(2**31 - 2 - mask.size)
    ones = b.stored(pointwise(b, lambda is_true: expr.cast(is_true, dtypes.int32), mask))
    b.measure(count, reduce_axes(b, "add", ones, [0]).item())
    ranks = View.full(mask.shape, 0, dtypes.int32)
    if mask.size != 1:
        totals = b.tiles.scan(b, ones.reshape([1, mask.size, 1]), "add", exclusive=True, reverse=False)
        ranks = totals.reshape(mask.shape)
    # No branch is needed: the next true position overwrites a false one, and the last go to a spare place.
    places = View(dtypes.int32, mask.shape, lambda i: expr.cast(scalar.index_value(i[0]), dtypes.int32))
    room = View.full([count + 1], 0, dtypes.int32)
    found = scatter(b, room, places, lambda i: [scalar.clamped(ranks.at(i), count + 1)], "replace")
    return found.along(0, span(count))


@lowers("Where", measures=new_lengths, takes_empty=True)
def where(b: Builder, node: Node, x: View) -> View:
    flat, (count, _) = x.reshape([x.size]), result_shape(node)
    mask = View(dtypes.bool_, flat.shape, lambda i: expr.not_equal(flat.at(i), 0))
    positions = true_positions(b, mask, count)

    def coordinate(axis: int) -> View:
        def element(i: Indices) -> expr.Expr:
            return scalar.index_value(unflatten(scalar.clamped(positions.at(i[:1]), x.size), x.shape)[axis])

        return View(dtypes.int64, (count, 1), element) if x.size else View.full((count, 1), 0, dtypes.int64)

    return concatenate(b, [coordinate(axis) for axis in range(x.rank)], 1)


@lowers(
    "DynamicPartition",
    when=lambda node: gives_plain_tensors(node) and len(node.dtypes) <= _MOST_PARTITIONS,
    moves=True,
    measures=new_lengths,
    takes_empty=True,
)
def partition(b: Builder, node: Node, data: View, ids: View) -> list[View]:
    rows, ids = data.reshape([ids.size, *data.shape[ids.rank :]]), b.stored(ids.reshape([ids.size]))
    b.require_below(ids, len(node.dtypes))

    def part(number: int) -> View:
        mask = View(dtypes.bool_, ids.shape, lambda i: expr.equal(ids.at(i), number))
        return gather_unchecked(b, rows, true_positions(b, mask, result_shape(node, number)[0]), 0)

    return [part(number) for number in range(len(node.dtypes))]


@lowers(
    "DynamicStitch",
    "ParallelDynamicStitch",
    when=gives_plain_tensors,
    measures=new_lengths,
    takes_empty=True,
)
def stitch(b: Builder, node: Node, *inputs: View) -> View:
    count, *row = result_shape(node)
    indices = [b.stored(ids.reshape([ids.size])) for ids in inputs[: len(inputs) // 2]]
    ids = b.stored(concatenate(b, indices, 0))
    parts: Sequence[View] = [
        x.reshape([own.size, *row]) for own, x in zip(indices, inputs[len(indices) :], strict=True)
    ]
    measure_reach(b, count, ids)
    b.require_below(ids, count)
    zeros, rows = View.full([count, *row], 0, node.dtypes[0]), concatenate(b, parts, 0)
    return scatter(b, zeros, rows, lambda i: [scalar.clamped(ids.at(i[:1]), count), *i[1:]], "replace")
