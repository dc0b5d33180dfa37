"""Quantizing and dequantizing, by the ops' own formulas. The elementwise FakeQuant ops need no rule."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.reductions import reduce_axes
from tailrace.compiler.lowering.retyping import as_declared
from tailrace.compiler.lowering.rules import Gain, held_shape, integers, lowers
from tailrace.compiler.lowering.views import View
from tailrace.core import expr
from tailrace.core.errors import OpError
from tailrace.core.expr import Expr
from tailrace.core.formulas import EXPR_OPS
from tailrace.graph.nodes import Node
from tailrace.ops.quantization import fake_quantize, quantize


def _has_a_kernel(node: Node) -> bool:
    """The interpreter reports attributes that do not go together."""
    try:
        node.op.instantiate(node.attrs)
    except OpError:
        return False
    return True


def _has_ranges(node: Node) -> bool:
    """One for the whole tensor, or one for each slice of the axis."""
    shape, axis = held_shape(node.inputs[0].static) or (), node.attrs.get("axis", -1)
    if not -1 <= axis < len(shape) or 0 in shape:
        return False
    ends = node.inputs[1:3] if node.attrs.get("range_given", True) else ()
    if axis == -1 and "range_given" not in node.attrs:
        return all(set(held_shape(x.static) or ()) <= {1} for x in ends)
    return all(held_shape(x.static) == (() if axis == -1 else (shape[axis],)) for x in ends)


def _aligned(node: Node, x: View, ends: Sequence[View]) -> list[View]:
    axis = node.attrs.get("axis", -1)
    return [end.reshape([n if a == axis else 1 for a, n in enumerate(x.shape)]) for end in ends]


def _require_order(b: Builder, low: View, high: View) -> None:
    b.require(low.shape, lambda i: low.at(i) <= high.at(i))


@lowers("QuantizeV2", when=_has_a_kernel, fits=_has_ranges, gain=Gain.WHEN_LARGE)
def to_levels(b: Builder, node: Node, x: View, *ends: View) -> list[View]:
    attrs, (low, high) = as_declared(node).attrs, _aligned(node, x, ends)
    _require_order(b, low, high)
    grid = [pointwise(b, lambda *given: quantize.grid_for(attrs, *given)[k], low, high) for k in range(3)]  # noqa: B023
    levels = pointwise(
        b, lambda *given: expr.cast(quantize.to_levels(attrs, *given), node.dtypes[0]), x, *grid
    )
    return [levels, *(end.reshape([end.size] * (attrs["axis"] != -1)) for end in grid[:2])]


@lowers("Dequantize", when=_has_a_kernel, fits=_has_ranges, gain=Gain.WHEN_LARGE)
def from_levels(b: Builder, node: Node, levels: View, *ends: View) -> View:
    formula = partial(quantize.from_levels, as_declared(node).attrs)
    return pointwise(b, formula, levels.cast(node.dtypes[0]), *_aligned(node, levels, ends))


def _bits(node: Node) -> int:
    return node.attrs["num_bits"] if "num_bits" in node.attrs else integers(node, 3)[0]


def _is_round_trip(node: Node) -> bool:
    has_one_count = all(x.static.shape == () for x in node.inputs[3:])
    return has_one_count and _has_ranges(node) and _bits(node) in quantize.allowed_bits(node.attrs)


@lowers("QuantizeAndDequantizeV3", constants=("num_bits",), fits=_is_round_trip, gain=Gain.WHEN_LARGE)
@lowers(
    "QuantizeAndDequantize",
    "QuantizeAndDequantizeV2",
    "QuantizeAndDequantizeV4",
    fits=_is_round_trip,
    gain=Gain.WHEN_LARGE,
)
def round_trip(b: Builder, node: Node, x: View, *given: View) -> View:
    attrs = node.attrs
    if attrs["range_given"]:
        fixed = (
            View.full((), np.float32(attrs[name]).item(), x.dtype) for name in ("input_min", "input_max")
        )
        low, high = _aligned(node, x, given[:2] or list(fixed))
        _require_order(b, low, high)
    else:
        others = [axis for axis in range(x.rank) if axis != attrs.get("axis", -1)]
        low, high = _negated(_largest(b, _negated(x), others)), _largest(b, x, others)
    return pointwise(b, partial(quantize.nearest_level, attrs, _bits(node)), x, low, high)


def _negated(x: View) -> View:
    return View(x.dtype, x.shape, lambda i: -x.at(i), None, x.layers + 1)


def _largest(b: Builder, x: View, axes: Sequence[int]) -> View:
    """It passes over NaN."""
    numbers = pointwise(b, lambda v: expr.select(expr.equal(v, v), v, -np.inf), x)
    return reduce_axes(b, "max", numbers, axes)


@lowers("QuantizeAndDequantizeV4Grad", gain=Gain.WHEN_LARGE)
def round_trip_gradient(b: Builder, node: Node, dy: View, x: View, *ends: View) -> list[View]:
    def passed(grad: Expr, v: Expr, low: Expr, high: Expr) -> Expr:
        return grad * expr.cast((v >= low) & (v <= high), v.dtype)

    zeros = [View.full(end.shape, 0, end.dtype) for end in ends]
    return [pointwise(b, passed, dy, x, *_aligned(node, x, ends)), *zeros]


@lowers(
    "FakeQuantWithMinMaxVarsGradient",
    "FakeQuantWithMinMaxVarsPerChannelGradient",
    when=_has_a_kernel,
    gain=Gain.WHEN_LARGE,
)
def range_gradient(b: Builder, node: Node, dy: View, x: View, *ends: View) -> list[View]:
    levels, axes = (
        fake_quantize.level_range(node.attrs["num_bits"], node.attrs["narrow_range"]),
        range(x.rank - ends[0].rank),
    )

    def share(k: int, grad: Expr, v: Expr, low: Expr, high: Expr) -> Expr:
        grid = fake_quantize.Grid(low, high, levels, EXPR_OPS)
        taken = grad * expr.cast((grid.holds(v) | grid.unset, v < grid.low, v > grid.high)[k], v.dtype)
        return expr.select(grid.unset, 0, taken) if k else taken

    dx, *sides = (pointwise(b, partial(share, k), dy, x, *ends) for k in range(3))
    return [dx, *(reduce_axes(b, "add", side, axes).reshape(ends[0].shape) for side in sides)]
