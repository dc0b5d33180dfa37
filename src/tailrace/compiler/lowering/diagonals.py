"""Ops on diagonals. Those that pack a band of several into rows are left to the interpreter."""

import math
from collections.abc import Sequence

from tailrace.compiler.ir import scalar
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import (
    integers,
    lowers,
    result_shape,
)
from tailrace.compiler.lowering.scattering import scatter
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import expr
from tailrace.core.expr import Expr
from tailrace.core.sizes import maximum, wrapped
from tailrace.graph.nodes import Node


def _band(node: Node) -> list[int]:
    if not node.op_name.endswith(("V2", "V3")):
        return [0]
    return integers(node, 2 if node.op_name.startswith("MatrixSetDiag") else 1)


def _is_one_diagonal(node: Node) -> bool:
    return len(set(_band(node))) == 1


def _on_diagonal(i: Indices, k: int) -> Indices:
    return [*i[:-1], i[-1] + max(-k, 0), i[-1] + max(k, 0)]


def _with_diagonal(b: Builder, base: View, diagonal: View, k: int) -> View:
    if diagonal.size and diagonal.shape[-1] == base.shape[-2 if k >= 0 else -1]:
        # Every row, or every column, has an entry. As an expression it fuses with its readers.
        def element(i: Indices) -> Expr:
            is_on = expr.equal(scalar.index_value(i[-1] - i[-2]), k)
            return expr.select(is_on, diagonal.at([*i[:-2], i[-2 if k >= 0 else -1]]), base.at(i))

        return b.compute(base.dtype, base.shape, element)
    return scatter(b, base, diagonal, lambda i: _on_diagonal(i, k), None)


def _diagonal_of(x: View, shape: Sequence[int], k: int) -> View:
    return x.remap(shape, lambda i: _on_diagonal(i, k))


@lowers("MatrixDiag")
@lowers("MatrixDiagV2", "MatrixDiagV3", constants=("k", "num_rows", "num_cols"), fits=_is_one_diagonal)
def matrix_diag(b: Builder, node: Node, diagonal: View, *others: View) -> View:
    padding = others[-1] if others else View.full((), 0, diagonal.dtype)
    return _with_diagonal(b, padding.broadcast(result_shape(node)), diagonal, _band(node)[0])


@lowers("MatrixSetDiag")
@lowers("MatrixSetDiagV2", "MatrixSetDiagV3", constants=("k",), fits=_is_one_diagonal)
def matrix_set_diag(b: Builder, node: Node, x: View, diagonal: View, *_: View) -> View:
    return _with_diagonal(b, x, diagonal, _band(node)[0])


@lowers("MatrixDiagPart")
@lowers("MatrixDiagPartV2", "MatrixDiagPartV3", constants=("k",), fits=_is_one_diagonal)
def matrix_diag_part(b: Builder, node: Node, x: View, *_: View) -> View:
    return _diagonal_of(x, result_shape(node), _band(node)[0])


@lowers("Diag")
def diag(b: Builder, node: Node, x: View) -> View:
    square = _with_diagonal(b, View.full([x.size, x.size], 0, x.dtype), x.reshape([x.size]), 0)
    return square.reshape(result_shape(node))


@lowers("DiagPart")
def diag_part(b: Builder, node: Node, x: View) -> View:
    side = math.prod(result_shape(node))
    return _diagonal_of(x.reshape([side, side]), [side], 0).reshape(result_shape(node))


@lowers("MatrixBandPart", lengths=("num_lower", "num_upper"), is_signed=True)
def band_part(b: Builder, node: Node, x: View, *_: View) -> View:
    # A negative count keeps the whole triangle, and so does one that is too large.
    below, above = (
        wrapped(maximum(n, -1), sum(x.shape) + 1) for n in (*integers(node, 1), *integers(node, 2))
    )

    def element(i: Indices) -> Expr:
        offset = scalar.index_value(i[-1] - i[-2])
        return expr.select((offset >= -below) & (offset <= above), x.at(i), 0)

    return b.compute(x.dtype, x.shape, element)
