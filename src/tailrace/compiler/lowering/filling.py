"""Constants, and ops that make simple patterns."""

import numpy as np

from tailrace.compiler.ir import scalar
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import (
    gives_plain_tensors,
    lowers,
    result_shape,
)
from tailrace.compiler.lowering.string_views import constant_strings
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.expr import NATIVE_TYPES, Expr
from tailrace.core.sizes import is_symbolic
from tailrace.graph.nodes import Node


@lowers("Const", takes_empty=True)
def constant(b: Builder, node: Node) -> View:
    if node.dtypes[0] is dtypes.string:
        return constant_strings(node.attrs["value"])
    if node.dtypes[0] not in NATIVE_TYPES:  # Only an assertion's message gets here, and nothing reads it.
        return View.full(result_shape(node), 0, dtypes.bool_)
    if entries := node.statics[0].partial:
        wide = View.of(b.lengths(entries), result_shape(node))
        if (dtype := node.dtypes[0]) is dtypes.int64:
            return wide
        limits = np.iinfo(dtype.numpy)
        if not all(int(limits.min) <= (n or 0) <= int(limits.max) for n in entries):  # This guards them too.
            raise OverflowError(f"a length does not fit in {dtype}")
        return View(dtype, wide.shape, lambda i: expr.cast(wide.at(i), dtype))
    return b.constant(node.attrs["value"])


@lowers("Fill", lengths=("dims",), takes_empty=True)
def fill(b: Builder, node: Node, dims: View, value: View) -> View:
    return value.reshape(()).broadcast(result_shape(node))


@lowers("ZerosLike", "OnesLike", when=gives_plain_tensors, takes_empty=True)
def fill_like(b: Builder, node: Node, x: View) -> View:
    return View.full(x.shape, node.op_name == "OnesLike", x.dtype)


def _counts_in_floats(node: Node) -> bool:
    return node.dtypes[0] in (dtypes.float32, dtypes.float64)


@lowers(
    "Range",
    constants=("delta",),
    lengths=lambda node: () if _counts_in_floats(node) else ("start", "limit"),
    is_signed=True,
    measures=lambda node, new: [(new() if _counts_in_floats(node) else None,)],
    keeps_halves=True,
    takes_empty=True,
)
def count(b: Builder, node: Node, start: View, limit: View, delta: View) -> View:
    if _counts_in_floats(node) and is_symbolic(length := result_shape(node)[0]):
        first, last, step = start.item(), limit.item(), delta.item()
        steps = (last - first) / step
        leads_there = ((step > 0) & (first <= last)) | ((step < 0) & (first >= last))
        b.require((), lambda _: leads_there & (steps < 2.0**62))
        b.measure(length, expr.call("ceil", steps))

    def element(i: Indices) -> Expr:
        return start.item() + expr.cast(scalar.index_value(i[0]), start.dtype) * delta.item()

    return View(start.dtype, result_shape(node), element)


@lowers("LinSpace", constants=("num",))
def evenly_spaced(b: Builder, node: Node, start: View, stop: View, _: View) -> View:
    (count,), first, last = result_shape(node), start.item(), stop.item()

    def element(i: Indices) -> Expr:
        k = scalar.index_value(i[0])
        inner = expr.cast(k, first.dtype) * ((last - first) / (count - 1)) + first
        return expr.select(k < 1, first, expr.select(k < count - 1, inner, last))

    return b.compute(first.dtype, [count], element)


@lowers("OneHot", lengths=("depth",), takes_empty=True)
def one_hot(b: Builder, node: Node, indices: View, depth: View, on: View, off: View) -> View:
    axis = node.attrs["axis"] % (indices.rank + 1)

    def element(i: Indices) -> Expr:
        wanted = expr.cast(indices.at([*i[:axis], *i[axis + 1 :]]), dtypes.int64)
        return expr.select(expr.equal(wanted, scalar.index_value(i[axis])), on.item(), off.item())

    return b.compute(on.dtype, result_shape(node), element)
