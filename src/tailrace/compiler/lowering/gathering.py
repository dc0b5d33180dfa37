"""Ops that read at computed positions: gathers, resizes, variables and tensor lists.

A variable is its current value. A list is its elements stacked.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Index
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import gives_plain_tensors, integers, lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.expr import Expr
from tailrace.core.sizes import is_symbolic
from tailrace.graph.nodes import Node
from tailrace.ops.image.resizing import bilinear_sources, nearest_sources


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


@lowers("Gather", "ResourceGather", when=gives_plain_tensors)
@lowers("GatherV2", constants=("axis",), when=gives_plain_tensors)
def gather_axis(b: Builder, node: Node, table: View, indices: View, *_: View) -> View:
    batch_dims = node.attrs.get("batch_dims", 0)
    batch_dims += indices.rank if batch_dims < 0 else 0
    axis = integers(node, 2)[0] % table.rank if node.op_name == "GatherV2" else batch_dims
    return gather(b, table, indices, axis, batch_dims)


@lowers("GatherNd", "ResourceGatherNd", when=gives_plain_tensors)
def gather_nd(b: Builder, node: Node, table: View, indices: View) -> View:
    outer = indices.rank - 1
    indices = b.stored(indices)
    columns = [
        indices.along(outer, range(k, k + 1)).reshape(indices.shape[:-1]) for k in range(indices.shape[-1])
    ]
    for column, limit in zip(columns, table.shape, strict=False):
        b.require_below(column, limit)

    def source(i: Indices) -> Indices:
        return [
            *(scalar.clamped(c.at(i[:outer]), n) for c, n in zip(columns, table.shape, strict=False)),
            *i[outer:],
        ]

    return table.remap(result_shape(node), source)


def _has_a_length_for_each_sequence(node: Node) -> bool:
    shape, axes = result_shape(node), {node.attrs["seq_dim"], node.attrs["batch_dim"]}
    is_valid = len(axes) == 2 and axes <= set(range(len(shape)))
    return is_valid and node.inputs[1].static.shape == (shape[node.attrs["batch_dim"]],)


@lowers("ReverseSequence", when=gives_plain_tensors, fits=_has_a_length_for_each_sequence)
def reverse_sequence(b: Builder, node: Node, x: View, lengths: View) -> View:
    axis, batch_axis = node.attrs["seq_dim"], node.attrs["batch_dim"]
    b.require_below(lengths, x.shape[axis] + 1)

    def source(i: Indices) -> Indices:
        time = scalar.index_value(i[axis])
        mirrored = expr.cast(lengths.at([i[batch_axis]]), dtypes.int64) - 1 - time
        return [
            *i[:axis],
            scalar.clamped(expr.select(mirrored < 0, time, mirrored), x.shape[axis]),
            *i[axis + 1 :],
        ]

    return x.remap(x.shape, source)


def _sources(
    node: Node, axis: int, find: Callable[..., Any], part: int | None = None
) -> Callable[[int], Any]:
    """From an input's length to where along this axis each output comes from."""
    settings = int(result_shape(node)[axis]), node.attrs["align_corners"], node.attrs["half_pixel_centers"]
    return lambda length: find(length, *settings) if part is None else find(length, *settings)[part]


@lowers("ResizeNearestNeighbor", lengths=("size",))
def resize_nearest(b: Builder, node: Node, image: View, _: View) -> View:
    for axis in (1, 2):
        image = gather_unchecked(
            b, image, b.table(_sources(node, axis, nearest_sources), image.shape[axis]), axis
        )
    return image


def _differ(a: Sequence[int], b: Sequence[int]) -> Expr:
    pairs = zip(a, b, strict=True)
    return scalar.fold("or", [expr.not_equal(expr.constant(m - n, dtypes.int64), 0) for m, n in pairs])


@lowers("ResizeBilinear", lengths=("size",))
def resize_bilinear(b: Builder, node: Node, image: View, _: View) -> View:
    if result_shape(node) == image.shape:  # Blending would turn an infinity into NaN.
        return b.compute(dtypes.float32, image.shape, lambda i: expr.cast(image.at(i), dtypes.float32))
    if is_symbolic(*image.shape[1:3]):
        b.require((), lambda _: _differ(result_shape(node)[1:3], image.shape[1:3]))
    rows, columns = (
        [b.table(_sources(node, axis, bilinear_sources, part), image.shape[axis]) for part in range(3)]
        for axis in (1, 2)
    )

    def blend(tables: list[View], k: Index, extent: int, sample: Callable[[Index], Expr]) -> Expr:
        low, high = (sample(scalar.clamped(table.at([k]), extent)) for table in tables[:2])
        return low + (high - low) * tables[2].at([k])

    def element(i: Indices) -> Expr:
        def across(y: Index) -> Expr:
            return blend(
                columns,
                i[2],
                image.shape[2],
                lambda x: expr.cast(image.at([i[0], y, x, i[3]]), dtypes.float32),
            )

        return blend(rows, i[1], image.shape[1], across)

    return b.compute(dtypes.float32, result_shape(node), element)


@lowers("ReadVariableOp", "TensorListFromTensor")
def same(b: Builder, node: Node, x: View, *_: View) -> View:
    return x


@lowers("TensorListReserve", lengths=("element_shape", "num_elements"))
def reserve(b: Builder, node: Node, *_: View) -> View:
    return View.full(result_shape(node), 0, node.attrs["element_dtype"])


def elements(node: Node, items: View, shape: tuple[int, ...]) -> View:
    """The list that is the node's first input. A blank one takes its element shape from its user."""
    static = node.inputs[0].static
    return View.full((static.length or 0, *shape), 0, items.dtype) if static.blank else items


@lowers("TensorListStack")
def stack(b: Builder, node: Node, items: View, _: View) -> View:
    return elements(node, items, result_shape(node)[1:])


@lowers("TensorListGetItem", "TensorListGather")
def get_items(b: Builder, node: Node, items: View, indices: View, _: View) -> View:
    return gather(b, elements(node, items, result_shape(node)[indices.rank :]), indices, 0)


def _fills_in_order(node: Node) -> bool:
    return integers(node, 2) == list(range(node.inputs[0].static.length or 0)) and len(integers(node, 2)) > 0


@lowers("TensorListScatterIntoExistingList", constants=("indices",), fits=_fills_in_order)
def scatter_all(b: Builder, node: Node, items: View, rows: View, _: View) -> View:
    return rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Updated(View):
    """A list with one element replaced. A loop that carries it writes only that element."""

    base: View
    index: View
    new: View


@lowers("TensorListSetItem")
def set_item(b: Builder, node: Node, items: View, index: View, item: View) -> View:
    items = elements(node, items, item.shape)
    b.require_below(index, items.shape[0])

    def element(i: Indices) -> Expr:
        replaced = expr.equal(scalar.index_value(i[0]), expr.cast(index.item(), dtypes.int64))
        return expr.select(replaced, item.at(i[1:]), items.at(i))

    layers = max(items.layers, item.layers) + 1
    return Updated(item.dtype, items.shape, element, None, layers, base=items, index=index, new=item)
