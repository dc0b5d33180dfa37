"""Ops that reverse or rotate the elements along axes."""

import itertools
import math

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.joining import concatenate
from tailrace.compiler.lowering.rules import gives_plain_tensors, integers, lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.sizes import is_symbolic, sliced, span, typical
from tailrace.graph.nodes import Node

_LONG_ROW = 16


def _has_a_flag_for_each_axis(node: Node) -> bool:
    return 0 not in result_shape(node) and node.inputs[1].static.shape == (len(result_shape(node)),)


@lowers("Reverse", lengths=("dims",), fits=_has_a_flag_for_each_axis)
@lowers("ReverseV2", constants=("axis",), when=gives_plain_tensors, takes_empty=True)
def reverse(b: Builder, node: Node, x: View, _: View) -> View:
    given = integers(node, 1) if x.rank else []
    named = itertools.compress(range(x.rank), given) if node.op_name == "Reverse" else given
    axes = {axis % x.rank for axis in named}
    return x.slice(
        [sliced(n, slice(None, None, -1 if axis in axes else 1)) for axis, n in enumerate(x.shape)]
    )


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


def _has_a_shift_for_each_axis(node: Node) -> bool:
    rank, (shift, axis) = len(result_shape(node)), (x.static.shape for x in node.inputs[1:])
    return (
        rank > 0
        and shift == axis
        and len(axis or ()) < 2
        and all(-rank <= a < rank for a in integers(node, 2))
    )


@lowers("Roll", constants=("axis",), when=gives_plain_tensors, fits=_has_a_shift_for_each_axis)
def roll(b: Builder, node: Node, x: View, shifts: View, _: View) -> View:
    for k, axis in enumerate(integers(node, 2) if x.size else ()):
        x = _rolled(b, x, axis % x.rank, shifts.reshape([shifts.size]).at([ZERO + k]))
    return x


def _rolled(b: Builder, x: View, axis: int, shift: expr.Expr) -> View:
    """Where the axis is among the innermost, wrapping its index would make each load a gather."""
    n, has_long_rows = x.shape[axis], typical(math.prod(x.shape[axis + 1 :])) >= _LONG_ROW
    if shift.op == "const" and not is_symbolic(n):
        start = ZERO + (cut := -shift.value % n)
        if not (cut and has_long_rows):
            return concatenate(b, [x.along(axis, span(cut, n)), x.along(axis, span(cut))], axis)
    else:
        rest = expr.remainder(expr.cast(shift, dtypes.int64), n)
        start = scalar.clamped(expr.select(rest > 0, n - rest, -rest), n)
    if has_long_rows:
        return x.remap(x.shape, lambda i: [*i[:axis], (i[axis] + start) % n, *i[axis + 1 :]])
    return concatenate(b, [x, x], axis).remap(x.shape, lambda i: [*i[:axis], i[axis] + start, *i[axis + 1 :]])
