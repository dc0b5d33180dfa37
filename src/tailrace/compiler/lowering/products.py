"""Matrix products and Einsum, as contractions that the back end tiles."""

import math
from collections.abc import Sequence
from typing import Any

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Dynamic, Var, extents_of, indices_of, unflatten
from tailrace.compiler.ir.scalar import Substitution, consecutive_run
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.joining import Joined, concatenate
from tailrace.compiler.lowering.reductions import over_window, reduce_axes
from tailrace.compiler.lowering.rules import (
    Gain,
    lowers,
    result_shape,
)
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import shapes
from tailrace.core.expr import Expr
from tailrace.core.sizes import assume, is_symbolic, measured_in, typical
from tailrace.graph.nodes import Node
from tailrace.ops.linalg.products import multiplies, parse_einsum

_MOST_HOISTED = 1 << 22  # elements; a larger result would leave the cache before the loop read it
_LEAST_READ_BY_PARTS = 4096  # elements
_FEW_USES = 8  # of each element, as where several heads share their keys


def contract(b: Builder, axes: Sequence[Var], depth: Sequence[Var], x: Expr, y: Expr) -> View:
    """The sum of x * y over the depth variables, for each setting of the axes."""
    shape = extents_of(axes)
    for length in filter(is_symbolic, extents_of(depth)):  # A tile adds at least one term.
        assume(length - 1)
    if axes and axes[-1] in scalar.free(x):
        x, y = y, x
    if hoisted := _for_all_turns(b, axes, depth, x, y):
        return hoisted
    if axes and axes[-1] not in scalar.free(x) and (tiled := b.tiles.contract(b, axes, depth, x, y)):
        return tiled
    if runs := _as_dot_products(b, axes, depth, x, y):
        return runs
    variables = [*axes, *depth]

    def term(i: Indices) -> Expr:
        return Substitution(dict(zip(variables, i, strict=True)))(x * y)

    terms = View(x.dtype, extents_of(variables), term)
    return reduce_axes(b, "add", terms, range(len(axes), len(variables))).reshape(shape)


def _for_all_turns(b: Builder, axes: Sequence[Var], depth: Sequence[Var], x: Expr, y: Expr) -> View | None:
    """Where each turn of a loop multiplies the next rows of one tensor, multiply them all before the loop."""
    if x.op != "load" or x.data[0].block.depth >= b.block.depth or not b.is_invariant(y):
        return None
    buffer, address = x.data
    if measured_in(*extents_of([*axes, *depth])):  # They may differ from turn to turn.
        return None
    computed = [atom for atom in address.atoms if isinstance(atom, Dynamic)]
    stride = dict(address.terms).get(computed[0]) if len(computed) == 1 else None
    if stride is None or (row := computed[0]).free or not b.follows_the_turns(row.value):
        return None
    turn = Var(row.high + 1)
    if typical(math.prod(extents_of([turn, *axes]))) > _MOST_HOISTED:
        return None
    every_row = scalar.load(buffer, address + (turn.index - row.index) * stride)
    return contract(b, [turn, *axes], depth, every_row, y).take(0, row.index)


def _as_dot_products(b: Builder, axes: Sequence[Var], depth: Sequence[Var], x: Expr, y: Expr) -> View | None:
    """Where x is read in consecutive runs, lay y out to match, so that vectors go along the runs."""
    others, run = consecutive_run(x, depth)
    if not others or not run:
        return None
    y = b.tabulate(y, [*axes, *others, *run])

    def element(i: Indices) -> Expr:
        def term(at: Indices) -> Expr:
            places = [*i, *at[1:], *unflatten(at[0], extents_of(run))]
            return Substitution(dict(zip([*axes, *others, *run], places, strict=True)))(x * y)

        return over_window("add", x.dtype, [math.prod(extents_of(run)), *extents_of(others)], term)

    return b.compute(x.dtype, extents_of(axes), element)


def _one_type(node: Node) -> bool:
    return all(x.dtype is node.dtypes[0] for x in node.inputs) and not node.dtypes[0].is_bool


@lowers("MatMul", "BatchMatMul", "BatchMatMulV2", gain=Gain.ALWAYS, takes_empty=True)
@lowers(
    "BatchMatMulV3",
    when=lambda node: multiplies(*(x.dtype for x in (*node.inputs, *node.outputs))),
    gain=Gain.ALWAYS,
    takes_empty=True,
)
def matmul(b: Builder, node: Node, x: View, y: View) -> View:
    attrs, x, y = node.attrs, x.cast(node.dtypes[0]), y.cast(node.dtypes[0])
    x = x.move_axis(-2, -1) if attrs.get("transpose_a") or attrs.get("adj_x") else x
    y = y.move_axis(-2, -1) if attrs.get("transpose_b") or attrs.get("adj_y") else y
    return multiply(b, x, y)


def _is_read_by_parts(b: Builder, y: Joined, terms: int) -> bool:
    """Whether joining the parts on each turn of a loop would cost about as much as the product itself."""
    if measured_in(y.size):  # A part may turn out to be empty.
        return False
    is_large = is_symbolic(y.size) or y.size >= _LEAST_READ_BY_PARTS
    changes = b.block is not b.call and not b.is_invariant(y.at([Var(n).index for n in y.shape]))
    return is_large and changes and len(y.parts) == 2 and typical(terms) <= _FEW_USES * typical(y.size)


def _total(b: Builder, products: Sequence[View]) -> View:
    return pointwise(b, lambda *terms: scalar.fold("add", terms), *products)


def multiply(b: Builder, x: View, y: View) -> View:
    """Matrices, with any leading axes broadcast."""
    batch_shape: Any = shapes.broadcast(x.shape[:-2], y.shape[:-2])
    shape = (*batch_shape, x.shape[-2], y.shape[-1])
    if not (x.size and y.size):
        return View.full(shape, 0, x.dtype)
    if (
        isinstance(y, Joined)
        and y.axis >= y.rank - 2
        and _is_read_by_parts(b, y, math.prod(shape) * x.shape[-1])
    ):
        if y.axis == y.rank - 1:
            return concatenate(b, [multiply(b, x, part) for part in y.parts], -1)
        return _total(
            b,
            [multiply(b, x.along(x.rank - 1, own), part) for own, part in zip(y.spans, y.parts, strict=True)],
        )
    x, y = (side.broadcast(shape[:-2] + side.shape[-2:]) for side in (x, y))
    axes, k = [Var(n) for n in shape], Var(x.shape[-1])
    *batch, row, column = indices_of(axes)
    return contract(b, axes, [k], x.at([*batch, row, k.index]), y.at([*batch, k.index, column]))


def _distinct_outputs(node: Node) -> bool:
    result = node.attrs["equation"].partition("->")[2].replace(".", "")
    return len(set(result)) == len(result)


@lowers(
    "Einsum",
    when=lambda node: _one_type(node) and _distinct_outputs(node),
    gain=Gain.ALWAYS,
    takes_empty=True,
)
def einsum(b: Builder, node: Node, *inputs: View) -> View:
    labels, result = parse_einsum(node.attrs["equation"], [x.rank for x in inputs])
    if not all(x.size for x in inputs):
        return View.full(result_shape(node), 0, inputs[0].dtype)
    return _sum_of_products(b, labels, result, inputs)


def _sum_of_products(
    b: Builder, labels: Sequence[Sequence[str]], result: Sequence[str], inputs: Sequence[View]
) -> View:
    if len(inputs) == 2 and result and result[-1] not in labels[1]:  # Columns should be stored side by side.
        labels, inputs = labels[::-1], inputs[::-1]
    lengths: dict[str, int] = {}
    for names, x in zip(labels, inputs, strict=True):
        lengths |= {name: n for name, n in zip(names, x.shape, strict=True) if lengths.get(name, 1) == 1}
    if (
        len(inputs) == 2
        and isinstance(y := inputs[1], Joined)
        and _is_read_by_parts(b, y, math.prod(lengths.values()))
    ):
        name = labels[1][y.axis]
        if name in result and [*labels[0], *labels[1]].count(name) == 1:
            products = [_sum_of_products(b, labels, result, [inputs[0], part]) for part in y.parts]
            return concatenate(b, products, result.index(name))
        if name not in result and labels[0].count(name) == labels[1].count(name) == 1:
            x, axis = inputs[0].broadcast([lengths[n] for n in labels[0]]), labels[0].index(name)
            pairs = ([x.along(axis, own), part] for own, part in zip(y.spans, y.parts, strict=True))
            return _total(b, [_sum_of_products(b, labels, result, pair) for pair in pairs])
    variables = {name: Var(n) for name, n in lengths.items()}
    factors = [
        x.broadcast([lengths[name] for name in names]).at([variables[name].index for name in names])
        for names, x in zip(labels, inputs, strict=True)
    ]
    first, second = factors if len(factors) == 2 else (factors[0], scalar.neutral("mul", inputs[0].dtype))
    # The axes of the second operand alone become one long axis of columns.
    columns = [name for name in result if name not in labels[0]]
    rest = [name for name in result if name in labels[0]]
    column = Var(math.prod(lengths[name] for name in columns))
    digits = unflatten(column.index, [lengths[name] for name in columns])
    second = Substitution({variables[name]: k for name, k in zip(columns, digits, strict=True)})(second)
    depth = [variables[name] for name in lengths if name not in result]
    product = contract(b, [*(variables[name] for name in rest), column], depth, first, second)
    order = rest + columns
    return product.reshape([lengths[name] for name in order]).transpose(
        [order.index(name) for name in result]
    )


@lowers("Cross")
def cross(b: Builder, node: Node, x: View, y: View) -> View:
    def component(j: int, k: int) -> View:
        (xj, xk), (yj, yk) = ([v.along(v.rank - 1, range(a, a + 1)) for a in (j, k)] for v in (x, y))
        return View(x.dtype, xj.shape, lambda i: xj.at(i) * yk.at(i) - xk.at(i) * yj.at(i))

    return concatenate(b, [component(1, 2), component(2, 0), component(0, 1)], -1) if x.size else x
