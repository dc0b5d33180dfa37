"""Elementwise arithmetic on the parts of complex numbers. What is not finite is left to the interpreter."""

import math
from collections.abc import Callable

from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core.expr import Expr, call, equal, maximum, select
from tailrace.graph.nodes import Node


def _product(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, Expr]:
    return a * c - b * d, a * d + b * c


def _quotient(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, Expr]:
    scale = maximum(abs(c), abs(d))  # The divisor's own squares could overflow.
    c, d = c / scale, d / scale
    real, imag = _product(a / scale, b / scale, c, -d)
    return real / (c * c + d * d), imag / (c * c + d * d)


def _quotient_or_zero(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, Expr]:
    real, imag = _quotient(a, b, c, d)
    is_zero = equal(c, 0) & equal(d, 0)
    return select(is_zero, 0, real), select(is_zero, 0, imag)


_FORMULAS: dict[str, Callable[..., tuple[Expr, Expr]]] = {
    "Mul": _product,
    "Square": lambda a, b: _product(a, b, a, b),
    "Div": _quotient,
    "RealDiv": _quotient,
    "DivNoNan": _quotient_or_zero,
    "Exp": lambda a, b: (call("exp", a) * call("cos", b), call("exp", a) * call("sin", b)),
    "Conj": lambda a, b: (a, -b),
}


@lowers("_InParts")
def in_parts(b: Builder, node: Node, *inputs: View) -> list[View]:
    shape = result_shape(node)
    parts = [x.broadcast(shape) for x in inputs]
    if (formula := _FORMULAS.get(node.attrs["function"])) is None:
        return parts

    def part(k: int) -> Callable[[Indices], Expr]:
        return lambda i: formula(*(x.at(i) for x in parts))[k]

    real, imag = (b.compute(parts[0].dtype, shape, part(k)) for k in range(2))
    b.require(shape, lambda i: abs(real.at(i)) + abs(imag.at(i)) < math.inf)
    return [real, imag]
