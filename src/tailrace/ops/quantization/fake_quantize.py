"""Round floats to the values that they would have if quantized, as quantization-aware training does.

The range is first nudged so that zero is exactly a level. The formulas serve both arrays and the
compiler's expressions, and keep TensorFlow's order of operations: one rounding can choose another level.
"""

from typing import Any, Generic

import numpy as np

from tailrace.core import expr, shapes
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.expr import Expr
from tailrace.core.formulas import EXPR_OPS, NUMPY_OPS, Ops, Value
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import (
    Grads,
    no_gradient,
)
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.common.summation import total

_LEVELS: dict[str, Any] = {"num_bits": 8, "narrow_range": False}
_ALMOST_HALF = 0.5 - 2**-25


def _floor(x: Value) -> Value:
    return expr.call("floor", x) if isinstance(x, Expr) else np.floor(x)


def level_range(num_bits: int, narrow_range: bool) -> tuple[int, int]:
    if not 2 <= num_bits <= 16:
        raise InvalidArgumentError(f"num_bits must be between 2 and 16, but is {num_bits}")
    return int(narrow_range), 2**num_bits - 1


class Grid(Generic[Value]):
    """The levels of a nudged range."""

    def __init__(self, low: Value, high: Value, levels: tuple[int, int], ops: Ops) -> None:
        first, last = levels
        self.ops = ops
        self.step: Value = (high - low) / (last - first)
        self.scale: Value = (last - first) / (high - low)
        zero = _floor(ops.minimum(ops.maximum(first - low / self.step, first), last) + _ALMOST_HALF)
        self.low: Value = (first - zero) * self.step
        self.high: Value = (last - zero) * self.step
        # Ranges start out as (0, 0) in training, and then give zeros and let every gradient pass.
        self.unset: Value = ops.equal(low, 0) & ops.equal(high, 0)

    def snap(self, x: Value, *, divide: bool = False) -> Value:
        shifted = self.ops.maximum(self.ops.minimum(x, self.high), self.low) - self.low
        level = shifted / self.step if divide else shifted * self.scale
        return _floor(level - _floor(0.5 - self.low * self.scale) + 0.5) * self.step

    def holds(self, x: Value) -> Value:
        return (x >= self.low) & (x <= self.high)


def _fixed_grid(low: float, high: float, num_bits: int, narrow_range: bool) -> Grid[Array]:
    ends = np.array(low, np.float32), np.array(high, np.float32)
    if not ends[0] < ends[1]:
        raise InvalidArgumentError(f"min must be below max, but they are {low} and {high}")
    with np.errstate(all="ignore"):
        return Grid(*ends, level_range(num_bits, narrow_range), NUMPY_OPS)


def _fixed_expr_grid(x: Expr, low: float, high: float, num_bits: int, narrow_range: bool) -> Grid[Expr]:
    _fixed_grid(low, high, num_bits, narrow_range)
    return Grid(expr.like(x, low), expr.like(x, high), level_range(num_bits, narrow_range), EXPR_OPS)


def _gradient_shape(grads: Array | Static, x: Array | Static) -> Shape:
    return shapes.merge(grads.shape, x.shape, "the shapes of the gradients and the inputs")


@op("inputs: float32 -> outputs: float32", min=-6.0, max=6.0, **_LEVELS)
class FakeQuantWithMinMaxArgs:
    shape = same_shape

    @staticmethod
    def kernel(min: float, max: float, num_bits: int, narrow_range: bool) -> Kernel:
        return _fixed_grid(min, max, num_bits, narrow_range).snap

    @staticmethod
    def expr(x: Expr, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Expr:
        return _fixed_expr_grid(x, min, max, num_bits, narrow_range).snap(x)

    @staticmethod
    def grad(dy: Tensor, x: Tensor, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Grads:
        return raw.FakeQuantWithMinMaxArgsGradient(
            dy, x, min=min, max=max, num_bits=num_bits, narrow_range=narrow_range
        )


@op("gradients: float32, inputs: float32 -> backprops: float32", min=-6.0, max=6.0, **_LEVELS)
class FakeQuantWithMinMaxArgsGradient:
    shape = _gradient_shape
    grad = no_gradient

    @staticmethod
    def kernel(min: float, max: float, num_bits: int, narrow_range: bool) -> Kernel:
        grid = _fixed_grid(min, max, num_bits, narrow_range)

        def gradient(grads: Array, x: Array) -> Array:
            _gradient_shape(grads, x)
            return grads * grid.holds(x)

        return gradient

    @staticmethod
    def expr(grads: Expr, x: Expr, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Expr:
        return grads * expr.cast(_fixed_expr_grid(x, min, max, num_bits, narrow_range).holds(x), x.dtype)


def _declare_with_variable_range(name: str, per_channel: bool) -> None:
    """Declare an op whose range is a pair of inputs, and its gradient."""

    def range_shape(x: Shape, low: Array | Static, high: Array | Static) -> Shape:
        shapes.with_rank_at_least(x, int(per_channel))
        wanted = (x[-1] if x else None,) if per_channel else ()
        ends = shapes.merge(low.shape, high.shape, "the shapes of min and max")
        return shapes.merge(ends, wanted, "the shape of the range and the one that the inputs need")

    def shape(x: Array | Static, low: Array | Static, high: Array | Static) -> Shape:
        range_shape(x.shape, low, high)
        return x.shape

    def kernel(num_bits: int, narrow_range: bool) -> Kernel:
        levels = level_range(num_bits, narrow_range)

        def snap(x: Array, low: Array, high: Array) -> Array:
            shape(x, low, high)
            grid = Grid(low[()], high[()], levels, NUMPY_OPS)
            snapped = grid.snap(x, divide=not per_channel)
            return np.where(grid.unset, 0, snapped) if grid.unset.any() else snapped

        return snap

    def snap_expr(x: Expr, low: Expr, high: Expr, *, num_bits: int, narrow_range: bool) -> Expr:
        grid = Grid(low, high, level_range(num_bits, narrow_range), EXPR_OPS)
        return expr.select(grid.unset, 0, grid.snap(x, divide=not per_channel))

    def gradient_shape(
        grads: Array | Static, x: Array | Static, low: Array | Static, high: Array | Static
    ) -> tuple[Shape, Shape, Shape]:
        merged = _gradient_shape(grads, x)
        ends = range_shape(merged, low, high)
        return merged, ends, ends

    def gradient_kernel(num_bits: int, narrow_range: bool) -> Kernel:
        levels = level_range(num_bits, narrow_range)

        def gradient(grads: Array, x: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
            gradient_shape(grads, x, low, high)
            grid = Grid(low[()], high[()], levels, NUMPY_OPS)
            axes = tuple(range(x.ndim - per_channel))
            below, above = (
                np.where(grid.unset, 0, total(grads * side, axes)) for side in (x < grid.low, x > grid.high)
            )
            return grads * (grid.holds(x) | grid.unset), below, above

        return gradient

    def grad(dy: Tensor, *inputs: Tensor, num_bits: int, narrow_range: bool) -> Grads:
        return getattr(raw, f"{name}Gradient")(dy, *inputs, num_bits=num_bits, narrow_range=narrow_range)

    inputs = "inputs: float32, min: float32, max: float32"
    backprops = "backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32"
    declare(
        name, f"{inputs} -> outputs: float32", _LEVELS, kernel=kernel, shape=shape, expr=snap_expr, grad=grad
    )
    signature = f"gradients: float32, {inputs} -> {backprops}"
    declare(
        f"{name}Gradient", signature, _LEVELS, kernel=gradient_kernel, shape=gradient_shape, grad=no_gradient
    )


_declare_with_variable_range("FakeQuantWithMinMaxVars", per_channel=False)
_declare_with_variable_range("FakeQuantWithMinMaxVarsPerChannel", per_channel=True)
