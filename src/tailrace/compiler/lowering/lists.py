"""Tensor lists. A list is held as its elements stacked."""

from dataclasses import dataclass

from tailrace.compiler.ir import scalar
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.gathering import gather
from tailrace.compiler.lowering.rules import integers, lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.expr import Expr
from tailrace.graph.nodes import Node


@lowers("TensorListFromTensor", takes_empty=True)
def from_tensor(b: Builder, node: Node, x: View, *_: View) -> View:
    return x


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


@lowers("TensorListSetItem", takes_empty=True)
def set_item(b: Builder, node: Node, items: View, index: View, item: View) -> View:
    items = elements(node, items, item.shape)
    b.require_below(index, items.shape[0])

    def element(i: Indices) -> Expr:
        replaced = expr.equal(scalar.index_value(i[0]), expr.cast(index.item(), dtypes.int64))
        return expr.select(replaced, item.at(i[1:]), items.at(i))

    layers = max(items.layers, item.layers) + 1
    return Updated(item.dtype, items.shape, element, None, layers, base=items, index=index, new=item)
