"""Map floats to evenly spaced integer levels and back, with one range or one for each slice of an axis.

Every step is taken in TensorFlow's order and precision, since one rounding can choose another level.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, Types, choice
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError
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


def _round_half_up(x: Array) -> Array:
    return np.floor(x + 0.5)


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "HALF_AWAY_FROM_ZERO": round_half_away,
    "HALF_TO_EVEN": np.rint,
    "HALF_UP": _round_half_up,
}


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


def _clamp(x: Array, low: Any, high: Any) -> Array:
    return np.maximum(np.minimum(x, high), low)


def _scales(low: Array, high: Array, lowest: int, highest: int) -> list[Array]:
    """The largest factors that keep each end of a range within its level, while zero stays zero."""
    most = np.finfo(low.dtype).max
    return [np.where(level * end > 0, level / end, most) for level, end in ((lowest, low), (highest, high))]


def _levels(dtype: DType) -> tuple[int, int]:
    limits = np.iinfo(dtype.numpy)
    return limits.min, limits.max


def _to_float32(x: Array) -> Array:
    return x.astype(np.float32)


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
    def kernel(
        T: DType, mode: str, round_mode: str, narrow_range: bool, axis: int, ensure_minimum_range: float
    ) -> Kernel:
        if round_mode == "HALF_TO_EVEN" and mode != "SCALED":
            raise InvalidArgumentError(f"rounding HALF_TO_EVEN needs the mode SCALED, not {mode}")
        if mode == "MIN_FIRST" and axis != -1:
            raise UnimplementedError("the mode MIN_FIRST cannot quantize along an axis")
        lowest, highest = _levels(T)
        top = highest if T.size < 4 else np.nextafter(np.float32(highest), np.float32(0))

        def quantize(x: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
            low, high = _aligned(x, low, high, axis)
            _check_order(low, high)
            least_width = np.maximum(1, np.maximum(abs(low), abs(high))) * ensure_minimum_range
            low = np.minimum(low, 0)
            high = np.maximum(np.maximum(high, low + least_width), 0)
            scale = _to_float32(np.float64(highest - lowest) / (high - low))
            if mode == "SCALED":
                scale = np.minimum(*_scales(low, high, lowest + narrow_range, highest))
                low, high = (lowest + narrow_range) / scale, highest / scale
                levels = _ROUNDINGS[round_mode](_clamp(x, low, high) * scale)
            elif mode == "MIN_FIRST":
                scale = np.where(low == high, 0, scale)
                offset = round_half_away(low * scale) - lowest
                levels = _clamp(round_half_away(x * scale) - offset, lowest, top)
            else:
                levels = (_clamp(x, low, high) - low) * scale
                levels = round_half_away(levels + lowest) if lowest else levels + 0.5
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
    def kernel(T: DType, mode: str, narrow_range: bool, axis: int, dtype: DType) -> Kernel:
        if dtype is dtypes.bfloat16 and mode != "MIN_COMBINED":
            raise InvalidArgumentError(f"a bfloat16 output needs the mode MIN_COMBINED, not {mode}")
        if mode == "MIN_FIRST" and axis != -1:
            raise UnimplementedError("the mode MIN_FIRST cannot dequantize along an axis")
        lowest, highest = _levels(T)

        def dequantize(levels: Array, low: Array, high: Array) -> Array:
            low, high = _aligned(levels, low, high, axis)
            x = _to_float32(levels)
            if mode == "SCALED":
                x *= np.maximum(low / (lowest + narrow_range), high / highest) if lowest else high / highest
                return x
            step = _to_float32((high - low) / np.float64(highest - lowest))
            if mode == "MIN_FIRST":
                low = np.where(low == high, low, round_half_away(low / step) * step) - lowest * step
            elif lowest:
                x -= lowest
            x *= step
            x += low
            return x.astype(dtype.numpy, copy=False)

        return dequantize


def _round_trip(attrs: Attrs, bits: int, x: Array, low: Array, high: Array) -> Array:
    """The first version has no axis or narrow range, and only two versions can choose the rounding."""
    signed, range_given = attrs["signed_input"], attrs["range_given"]
    axis, narrow_range = attrs.get("axis", -1), attrs.get("narrow_range", False)
    if not 0 < bits < 63 - signed:
        raise InvalidArgumentError(f"num_bits must be between 1 and {62 - signed}, but is {bits}")
    if range_given:
        low, high = _aligned(x, low, high, axis)
        _check_order(low, high)
    else:
        _range_shape(x.shape, axis)
        others = tuple(other for other in range(x.ndim) if other != axis)
        low = np.fmin.reduce(x, others, keepdims=True, initial=np.inf)
        high = np.fmax.reduce(x, others, keepdims=True, initial=-np.inf)
    lowest, highest = (narrow_range - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    from_low, from_high = _scales(low, high, lowest, highest)
    low_decides = from_low < from_high
    step = np.where(low_decides, low / lowest, high / highest)
    if range_given:
        x = _clamp(x, np.where(low_decides, low, lowest * step), np.where(low_decides, highest * step, high))
    return _ROUNDINGS[attrs.get("round_mode", "HALF_TO_EVEN")](x * np.minimum(from_low, from_high)) * step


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
