"""Tensor lists. A list is held as its elements stacked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.gathering import gather
from tailrace.compiler.lowering.rules import integers, lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr, shapes
from tailrace.core.expr import Expr
from tailrace.core.sizes import assume, maximum, minimum, span
from tailrace.core.static import Static
from tailrace.graph.nodes import Node
from tailrace.ops.lists.element_types import MAX_LENGTH, declared_shape


@lowers("TensorListFromTensor", takes_empty=True)
def from_tensor(b: Builder, node: Node, x: View, *_: View) -> View:
    return x


@lowers(
    "EmptyTensorList",
    constants=("max_num_elements",),
    lengths=("element_shape",),
    fits=lambda node: integers(node, 1) == [-1],
    takes_empty=True,
)
@lowers("TensorListReserve", lengths=("element_shape", "num_elements"), takes_empty=True)
def reserve(b: Builder, node: Node, *_: View) -> View:
    return View.full(result_shape(node), 0, node.attrs["element_dtype"])


def elements(node: Node, items: View, shape: tuple[int, ...]) -> View:
    """The list that is the node's first input. A blank one takes its element shape from its user."""
    static = node.inputs[0].static
    return View.full((static.length or 0, *shape), 0, items.dtype) if static.blank else items


@lowers("TensorListStack", takes_empty=True)
def stack(b: Builder, node: Node, items: View, _: View) -> View:
    return elements(node, items, result_shape(node)[1:])


@lowers("TensorListGetItem", "TensorListGather", takes_empty=True)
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


@dataclass(frozen=True, eq=False, kw_only=True)
class Resized(View):
    """A list with fewer elements, or with zeros after them. A loop that carries it copies none."""

    base: View


def _resized(b: Builder, items: View, length: int) -> View:
    if length == (old := items.shape[0]):
        return items
    kept = items.along(0, span(minimum(length, old)))
    pads = [(0, maximum(length - old, 0)), *[(0, 0)] * (items.rank - 1)]
    shape, view = (length, *items.shape[1:]), b.pad(kept, pads)
    return Resized(items.dtype, shape, view.at, None, view.layers, base=items)


@lowers("TensorListResize", lengths=("size",), takes_empty=True)
def resize(b: Builder, node: Node, items: View, _: View) -> View:
    if node.statics[0].blank:
        return View.full(result_shape(node), 0, items.dtype)
    return _resized(b, items, result_shape(node)[0])


@lowers("TensorListPushBack", takes_empty=True)
def push(b: Builder, node: Node, items: View, item: View) -> View:
    length = result_shape(node)[0]
    index = View.full((), length - 1, dtypes.int64)
    return _updated(_resized(b, elements(node, items, item.shape), length), index, item)


def _states_its_shape(node: Node) -> bool:
    """Otherwise popping an element that was never set is an error, and native code cannot tell those."""
    return shapes.is_known(declared_shape(node.inputs[1].static))


@lowers("TensorListPopBack", fits=_states_its_shape, takes_empty=True)
def pop(b: Builder, node: Node, items: View, _: View) -> list[View]:
    items = elements(node, items, result_shape(node, 1))
    assume(rest := items.shape[0] - 1)
    return [_resized(b, items, rest), items.take(0, ZERO + rest)]


def _grown(node: Node, new: Callable[[], Any]) -> list[Static]:
    index, length = node.inputs[1].static.integer(), node.inputs[0].static.length
    is_known = index is not None and index < MAX_LENGTH
    return [replace(node.statics[0], length=maximum(length, (index or 0) + 1) if is_known else new())]


@lowers("TensorListSetItem", measures=_grown, takes_empty=True)
def set_item(b: Builder, node: Node, items: View, index: View, item: View) -> View:
    items, length = elements(node, items, item.shape), result_shape(node)[0]
    if length != items.shape[0]:
        b.measure(length, expr.maximum(expr.cast(index.item(), dtypes.int64) + 1, items.shape[0]))
        assume(MAX_LENGTH - length)
    b.require_below(index, length)
    return _updated(_resized(b, items, length), index, item)


def _updated(items: View, index: View, item: View) -> View:
    def element(i: Indices) -> Expr:
        replaced = expr.equal(scalar.index_value(i[0]), expr.cast(index.item(), dtypes.int64))
        return expr.select(replaced, item.at(i[1:]), items.at(i))

    layers = max(items.layers, item.layers) + 1
    return Updated(item.dtype, items.shape, element, None, layers, base=items, index=index, new=item)
