"""Map floats to evenly spaced integer levels and back, with one range or one for each slice of an axis.

Every step is taken in TensorFlow's order and precision, since one rounding can choose another level.
The formulas serve both arrays and the compiler's expressions.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes, expr, shapes
from tailrace.core.attrs import FLOATS, Types, choice
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError
from tailrace.core.expr import Expr
from tailrace.core.formulas import EXPR_OPS, NUMPY_OPS, Ops, Value
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import Widened, widened
from tailrace.ops.common.gradients import (
    Grads,
    passed_on,
)
from tailrace.ops.common.numpy_extras import round_half_away
from tailrace.ops.common.shape_functions import same_shape

_QUANTIZED = Types(*(dtype for dtype in dtypes.ALL if dtype.is_quantized))
_MODE = choice("MIN_COMBINED", "MIN_FIRST", "SCALED", default="MIN_COMBINED")


_ARRAY_OPS = NUMPY_OPS._replace(select=np.where)  # The ends of ranges broadcast.


def _ops(x: Value) -> Ops:
    return EXPR_OPS if isinstance(x, Expr) else _ARRAY_OPS


def _cast(x: Value, dtype: DType) -> Value:
    return expr.cast(x, dtype) if isinstance(x, Expr) else x.astype(dtype.numpy)


def _round(x: Value, mode: str = "HALF_AWAY_FROM_ZERO") -> Value:
    if mode == "HALF_UP":
        return expr.call("floor", x + 0.5) if isinstance(x, Expr) else np.floor(x + 0.5)
    if mode == "HALF_TO_EVEN":
        return expr.call("rint", x) if isinstance(x, Expr) else np.rint(x)
    if isinstance(x, Expr):
        almost_half = expr.like(x, np.nextafter(x.dtype.scalar(0.5), x.dtype.scalar(0)))
        return expr.call("trunc", x + expr.select(x < 0, -almost_half, almost_half))
    return round_half_away(x)


def _range_shape(shape: Shape, axis: int) -> Shape:
    """An axis of -1 means one range for the whole tensor."""
    if axis < -1 or (shape is not None and axis >= len(shape)):
        raise InvalidArgumentError(f"axis must be -1 or an axis of shape {show(shape)}, but is {axis}")
    return () if axis == -1 else (None if shape is None else shape[axis],)


def _aligned(x: Array, low: Array, high: Array, axis: int) -> tuple[Array, Array]:
    """The ends of the ranges, shaped to broadcast against x."""
    wanted = _range_shape(x.shape, axis)
    if any(end.size != 1 if axis == -1 else end.shape != wanted for end in (low, high)):
        raise InvalidArgumentError(
            f"the minimum and maximum must have shape {show(wanted)}, "
            f"but have {show(low.shape)} and {show(high.shape)}"
        )
    shape = () if axis == -1 else (len(low), *(1,) * (x.ndim - axis - 1))
    return low.reshape(shape), high.reshape(shape)


def _check_order(low: Array, high: Array) -> None:
    if not (low <= high).all():
        raise InvalidArgumentError(
            f"the minimum {low.squeeze()} must be at most the maximum {high.squeeze()}"
        )


def _clamp(x: Value, low: Any, high: Any) -> Value:
    return _ops(x).maximum(_ops(x).minimum(x, high), low)


def _scales(low: Value, high: Value, lowest: int, highest: int) -> list[Value]:
    """The largest factors that keep each end of a range within its level, while zero stays zero."""
    most = low.dtype.max if isinstance(low, Expr) else np.finfo(low.dtype).max
    pairs = (lowest, low), (highest, high)
    return [_ops(low).select(level * end > 0, level / end, most) for level, end in pairs]


def _levels(dtype: DType) -> tuple[int, int]:
    limits = np.iinfo(dtype.numpy)
    return limits.min, limits.max


def grid_for(attrs: Attrs, low: Value, high: Value) -> tuple[Value, Value, Value]:
    """The range that QuantizeV2 uses when it is given this one, and the levels in a unit."""
    ops, (lowest, highest) = _ops(low), _levels(attrs["T"])
    least_width = ops.maximum(ops.maximum(abs(low), abs(high)), 1) * attrs["ensure_minimum_range"]
    low = ops.minimum(low, 0)
    high = ops.maximum(ops.maximum(high, low + least_width), 0)
    if attrs["mode"] == "SCALED":
        lowest += attrs["narrow_range"]
        scale = ops.minimum(*_scales(low, high, lowest, highest))
        return lowest / scale, highest / scale, scale
    scale = _cast((highest - lowest) / _cast(high - low, dtypes.float64), dtypes.float32)
    return low, high, ops.select(ops.equal(low, high), 0, scale) if attrs["mode"] == "MIN_FIRST" else scale


def to_levels(attrs: Attrs, x: Value, low: Value, high: Value, scale: Value) -> Value:
    """As floats, which are to be truncated."""
    lowest, highest = _levels(attrs["T"])
    if attrs["mode"] == "SCALED":
        return _round(_clamp(x, low, high) * scale, attrs["round_mode"])
    if attrs["mode"] == "MIN_FIRST":
        top = highest if attrs["T"].size < 4 else np.nextafter(np.float32(highest), np.float32(0))
        return _clamp(_round(x * scale) - (_round(low * scale) - lowest), lowest, top)
    levels = (_clamp(x, low, high) - low) * scale
    return _round(levels + lowest) if lowest else levels + 0.5


def from_levels(attrs: Attrs, x: Value, low: Value, high: Value) -> Value:
    """The levels are given as float32."""
    ops, (lowest, highest) = _ops(x), _levels(attrs["T"])
    if attrs["mode"] == "SCALED":
        step = high / highest
        return x * (ops.maximum(low / (lowest + attrs["narrow_range"]), step) if lowest else step)
    step = _cast(_cast(high - low, dtypes.float64) / (highest - lowest), dtypes.float32)
    if attrs["mode"] == "MIN_FIRST":
        low = ops.select(ops.equal(low, high), low, _round(low / step) * step) - lowest * step
    elif lowest:
        x = x - lowest
    x = x * step
    x += low
    return x


@op(
    "input: float32, min_range: float32, max_range: float32"
    " -> output: T, output_min: float32, output_max: float32",
    T=_QUANTIZED,
    mode=_MODE,
    round_mode=choice("HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN", default="HALF_AWAY_FROM_ZERO"),
    narrow_range=False,
    axis=-1,
    ensure_minimum_range=0.01,
)
class QuantizeV2:
    @staticmethod
    def shape(x: Static, low: Static, high: Static, *, axis: int) -> tuple[Shape, Shape, Shape]:
        return x.shape, _range_shape(x.shape, axis), _range_shape(x.shape, axis)

    @staticmethod
    def kernel(T: DType, mode: str, round_mode: str, axis: int, attrs: Attrs) -> Kernel:
        if round_mode == "HALF_TO_EVEN" and mode != "SCALED":
            raise InvalidArgumentError(f"rounding HALF_TO_EVEN needs the mode SCALED, not {mode}")
        if mode == "MIN_FIRST" and axis != -1:
            raise UnimplementedError("the mode MIN_FIRST cannot quantize along an axis")

        def quantize(x: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
            low, high = _aligned(x, low, high, axis)
            _check_order(low, high)
            low, high, scale = grid_for(attrs, low, high)
            levels = to_levels(attrs, x, low, high, scale)
            ends = () if axis == -1 else (len(low),)
            return levels.astype(T.numpy), low.reshape(ends), high.reshape(ends)

        return quantize


@op(
    "input: T, min_range: float32, max_range: float32 -> output: dtype",
    T=_QUANTIZED,
    mode=_MODE,
    narrow_range=False,
    axis=-1,
    dtype=Types(dtypes.bfloat16, dtypes.float32).default(dtypes.float32),
)
class Dequantize:
    shape = same_shape

    @staticmethod
    def kernel(mode: str, axis: int, dtype: DType, attrs: Attrs) -> Kernel:
        if dtype is dtypes.bfloat16 and mode != "MIN_COMBINED":
            raise InvalidArgumentError(f"a bfloat16 output needs the mode MIN_COMBINED, not {mode}")
        if mode == "MIN_FIRST" and axis != -1:
            raise UnimplementedError("the mode MIN_FIRST cannot dequantize along an axis")

        def dequantize(levels: Array, low: Array, high: Array) -> Array:
            x = from_levels(attrs, levels.astype(np.float32), *_aligned(levels, low, high, axis))
            return x.astype(dtype.numpy, copy=False)

        return dequantize


def allowed_bits(attrs: Attrs) -> range:
    return range(1, 63 - attrs["signed_input"])


def nearest_level(attrs: Attrs, bits: int, x: Value, low: Value, high: Value) -> Value:
    """The first version has no narrow range, and only two versions can choose the rounding."""
    ops, lowest, highest = _ops(x), 0, 2**bits - 1
    if attrs["signed_input"]:
        lowest, highest = attrs.get("narrow_range", False) - 2 ** (bits - 1), 2 ** (bits - 1) - 1
    from_low, from_high = _scales(low, high, lowest, highest)
    low_decides = from_low < from_high
    step = ops.select(low_decides, low / lowest, high / highest)
    if attrs["range_given"]:
        x = _clamp(
            x, ops.select(low_decides, low, lowest * step), ops.select(low_decides, highest * step, high)
        )
    return _round(x * ops.minimum(from_low, from_high), attrs.get("round_mode", "HALF_TO_EVEN")) * step


def _round_trip(attrs: Attrs, bits: int, x: Array, low: Array, high: Array) -> Array:
    axis = attrs.get("axis", -1)
    if int(bits) not in (allowed := allowed_bits(attrs)):
        raise InvalidArgumentError(f"num_bits must be between 1 and {allowed[-1]}, but is {bits}")
    if attrs["range_given"]:
        low, high = _aligned(x, low, high, axis)
        _check_order(low, high)
    else:
        _range_shape(x.shape, axis)
        others = tuple(other for other in range(x.ndim) if other != axis)
        low = np.fmin.reduce(x, others, keepdims=True, initial=np.inf)
        high = np.fmax.reduce(x, others, keepdims=True, initial=-np.inf)
    return nearest_level(attrs, bits, x, low, high)


_ROUND_TRIP: dict[str, Any] = {"signed_input": True, "num_bits": 8, "range_given": False, "T": FLOATS}
_RANGED = "input: T, input_min: T, input_max: T"
_V2_ATTRS = _ROUND_TRIP | {
    "round_mode": choice("HALF_TO_EVEN", "HALF_UP", default="HALF_TO_EVEN"),
    "narrow_range": False,
    "axis": -1,
}


@op("input: T -> output: T", **_ROUND_TRIP, input_min=0.0, input_max=0.0)
class QuantizeAndDequantize:
    shape = same_shape
    grad = passed_on

    @staticmethod
    def kernel(T: DType, num_bits: int, input_min: float, input_max: float, attrs: Attrs) -> Kernel:
        ends = np.array([input_min, input_max], np.float32)
        return widened(lambda x: _round_trip(attrs, num_bits, x, *ends.astype(x.dtype)), T)


@op(f"{_RANGED} -> output: T", **_V2_ATTRS)
class QuantizeAndDequantizeV2(Widened):
    shape = same_shape
    grad: Callable[..., Grads] = passed_on

    @staticmethod
    def compute_wide(
        x: Array, low: Array, high: Array, *, num_bits: int, range_given: bool, axis: int, attrs: Attrs
    ) -> Array:
        for end in (low, high) if range_given and axis == -1 else ():
            operands.check_scalar(end, "each of input_min and input_max")
        return _round_trip(attrs, num_bits, x, low, high)


@op(f"{_RANGED} -> output: T", **_V2_ATTRS)
class QuantizeAndDequantizeV4(QuantizeAndDequantizeV2):
    """It differs from V2 only in its gradient."""

    @staticmethod
    def grad(dy: Tensor, *inputs: Tensor, axis: int) -> Grads:
        return raw.QuantizeAndDequantizeV4Grad(dy, *inputs, axis=axis)


@op(
    f"{_RANGED}, num_bits: int32 -> output: T",
    signed_input=True,
    range_given=True,
    T=FLOATS,
    narrow_range=False,
    axis=-1,
)
class QuantizeAndDequantizeV3:
    shape = same_shape
    grad = passed_on

    @staticmethod
    def kernel(T: DType, attrs: Attrs) -> Kernel:
        return widened(lambda *x: _round_trip(attrs, operands.scalar(x[3], "num_bits"), *x[:3]), T)


@op(
    f"gradients: T, {_RANGED} -> input_backprop: T, input_min_backprop: T, input_max_backprop: T",
    T=FLOATS,
    axis=-1,
)
class QuantizeAndDequantizeV4Grad:
    """Gradients pass where the input is within the range. The range itself gets none."""

    @staticmethod
    def shape(
        grads: Array | Static, x: Array | Static, *ends: Array | Static, axis: int
    ) -> tuple[Shape, ...]:
        shape = shapes.merge(grads.shape, x.shape, "the shapes of the gradients and the input")
        low, high = (shapes.merge(end.shape, _range_shape(shape, axis), "the range's shapes") for end in ends)
        return shape, low, high

    @staticmethod
    def compute(grads: Array, x: Array, low: Array, high: Array, *, axis: int) -> tuple[Array, Array, Array]:
        QuantizeAndDequantizeV4Grad.shape(grads, x, low, high, axis=axis)
        start, stop = _aligned(x, low, high, axis)
        return grads * ((x >= start) & (x <= stop)), np.zeros_like(low), np.zeros_like(high)

    @staticmethod
    def grad(upstream: Sequence[Tensor | None], grads: Tensor, *inputs: Tensor, axis: int) -> Grads:
        dz = upstream[0]
        return None if dz is None else raw.QuantizeAndDequantizeV4Grad(dz, *inputs, axis=axis)[0]
