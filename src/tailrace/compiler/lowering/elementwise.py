"""Ops that compute each element from the same place in their inputs."""

from collections.abc import Callable

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.scalar import Substitution
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.halves import widened
from tailrace.compiler.lowering.rules import (
    Gain,
    element_of,
    gives_plain_tensors,
    lowers,
    result_shape,
)
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.expr import NATIVE_TYPES, Expr
from tailrace.graph.nodes import Node

_MOST_ADDENDS = 16
_ROUNDED_INSIDE = "FloorDiv", "TruncateDiv", "LeakyRelu", "LeakyReluGrad"  # The quotient or slope is a half.


def pointwise(b: Builder, function: Callable[..., Expr], x: View, *others: View) -> View:
    """Apply a function to x and to views that broadcast to its shape."""
    views = [x, *(other.broadcast(x.shape) for other in others)]
    dtype = function(*(Expr("operand", view.dtype) for view in views)).dtype
    return b.compute(dtype, x.shape, lambda i: function(*(view.at(i) for view in views)))


def _operands(node: Node) -> list[Expr]:
    return [Expr("operand", x.dtype, data=slot) for slot, x in enumerate(node.inputs)]


def _formula(node: Node) -> Expr | None:
    """An op may have a better expression for a constant second operand, as Pow has."""
    operands, last = _operands(node), node.inputs[-1].static if len(node.inputs) == 2 else None
    if last and last.value is not None and last.value.size == 1 and last.dtype in NATIVE_TYPES:
        operands[1] = expr.constant(last.value.flat[0], last.dtype)
    return element_of(node, operands)


def _has_formula(node: Node) -> bool:
    """For its own types, and for those in which it is computed."""
    return all(_formula(form) is not None for form in {node, widened(node)})


@lowers(*_ROUNDED_INSIDE, gain=Gain.WHEN_LARGE, keeps_halves=True, takes_empty=True)
@lowers("elementwise", when=_has_formula, gain=Gain.WHEN_LARGE, takes_empty=True)
def elementwise(b: Builder, node: Node, *inputs: View) -> View:
    shape, formula, operands = result_shape(node), _formula(node), _operands(node)
    assert formula is not None
    views = [x.broadcast(shape) for x in inputs]

    def evaluate(part: Expr, i: Indices) -> Expr:
        return Substitution({}, {operand: x.at(i) for operand, x in zip(operands, views, strict=True)})(part)

    for part in scalar.walk(formula):
        if part.op in ("div", "rem") and part.dtype.is_integer:
            b.require(shape, lambda i: _is_not_zero(evaluate(part.args[1], i)))  # noqa: B023
    return b.compute(node.dtypes[0], shape, lambda i: evaluate(formula, i))


def _is_not_zero(x: Expr) -> Expr:
    return expr.constant(x.value != 0, dtypes.bool_) if x.op == "const" else expr.not_equal(x, 0)


@lowers("AddN", when=gives_plain_tensors, gain=Gain.WHEN_LARGE, takes_empty=True)
def add_n(b: Builder, node: Node, *inputs: View) -> View:
    def total(views: tuple[View, ...]) -> View:
        return b.compute(
            views[0].dtype, views[0].shape, lambda i: scalar.fold("add", [x.at(i) for x in views])
        )

    result = inputs[0]
    for start in range(1, len(inputs), _MOST_ADDENDS):
        result = total((result, *inputs[start : start + _MOST_ADDENDS]))
    return result


@lowers("BiasAdd", "BiasAddV1", gain=Gain.WHEN_LARGE, takes_empty=True)
def bias_add(b: Builder, node: Node, x: View, bias: View) -> View:
    axis = 1 if node.attrs.get("data_format") == "NCHW" else -1
    return b.compute(x.dtype, x.shape, lambda i: x.at(i) + bias.at([i[axis]]))


@lowers("Select", when=gives_plain_tensors, takes_empty=True)
def select_rows(b: Builder, node: Node, condition: View, x: View, y: View) -> View:
    return b.compute(
        x.dtype, x.shape, lambda i: expr.select(condition.at(i[: condition.rank]), x.at(i), y.at(i))
    )
