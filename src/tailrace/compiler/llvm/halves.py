"""Operations on the half types, in terms of float32 and integers.

In registers a half is its 16 bits. Left to itself, LLVM would call a library that the process may lack.
Rounding is to the nearest, with ties to even. No step needs a denormal float32, which compiled code flushes.
"""

from tailrace.core.dtypes import DType, bfloat16, float16, float32, int32, uint16
from tailrace.core.expr import HALF_TYPES, Expr, bitcast, cast, equal, maximum, minimum, select

_MONOTONIC = ("max", "min", "larger")
_LEAST_EXPONENT = 127 - 14  # of a normal float16, with float32's bias
_QUIET_NAN = 0x7FC00000


def without_halves(node: Expr, converts_float16: bool) -> Expr | None:
    """What to compute in the place of an operation, unless the processor can do it as it is."""
    if node.op == "cast":
        return _cast(node.args[0], node.dtype, converts_float16)
    if node.op in ("bitcast", "select") or node.args[0].dtype not in HALF_TYPES:
        return None
    wide = node.dtype if node.dtype.is_bool else float32
    return cast(Expr(node.op, wide, tuple(cast(x, float32) for x in node.args)), node.dtype)


def _cast(x: Expr, dtype: DType, converts_float16: bool) -> Expr | None:
    if HALF_TYPES.isdisjoint((x.dtype, dtype)):
        return None
    if float32 not in (x.dtype, dtype):
        return cast(cast(x, float32), dtype)
    if x.op == "cast" and x.args[0].dtype is dtype in HALF_TYPES:
        return x.args[0]
    if dtype in HALF_TYPES and (plain := _unrounded(x, dtype)) is not x:
        return cast(plain, dtype)
    if dtype is bfloat16:
        return _from_bits(_rounded_to_bfloat16(x) >> 16, dtype)
    if x.dtype is bfloat16 and x.op == "cast" and x.args[0].dtype is float32:  # It need not leave its lane.
        return bitcast(_rounded_to_bfloat16(x.args[0]) & ~0xFFFF, float32)
    if converts_float16 or x.dtype is bfloat16:
        return None
    return _from_bits(_float16_bits(x), dtype) if dtype is float16 else _float16_value(_bits(x))


def _unrounded(x: Expr, dtype: DType) -> Expr:
    """Rounding keeps order, so one that follows a ReLU or a clip makes any before it needless."""
    if x.op in _MONOTONIC and x.args[1].op == "const":
        return Expr(x.op, float32, (_unrounded(x.args[0], dtype), x.args[1]))
    half = x.args[0] if x.op == "cast" else x
    return half.args[0] if half.dtype is dtype and half.op == "cast" and half.args[0].dtype is float32 else x


def _bits(half: Expr) -> Expr:
    return cast(bitcast(half, uint16), int32)


def _from_bits(bits: Expr, dtype: DType) -> Expr:
    return bitcast(cast(bits, uint16), dtype)


def _rounded_to_bfloat16(x: Expr) -> Expr:
    """In the upper half of an int32."""
    bits = bitcast(x, int32)
    rounded = bits + 0x7FFF + (bits >> 16 & 1)
    return select(equal(x, x), rounded, _QUIET_NAN)


def _float16_bits(x: Expr) -> Expr:
    """Adding 2 ** 13 times its power of two rounds a number, and leaves its 11 bits at the end of the sum."""
    size = minimum(abs(x), 2.0**16)
    exponent = maximum(bitcast(size, int32) >> 23, _LEAST_EXPONENT)
    addend = ((exponent + 13) << 23) + ((exponent - _LEAST_EXPONENT) << 10)
    magnitude = bitcast(size + bitcast(addend, float32), int32)
    return select(equal(x, x), magnitude, 0x7E00) | (bitcast(x, int32) >> 16 & 0x8000)


def _float16_value(bits: Expr) -> Expr:
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + ((_LEAST_EXPONENT - 1) << 23)
    denormal = bitcast(cast(magnitude, float32) * 2.0**-24, int32)
    size = select(magnitude < 0x400, denormal, select(magnitude < 0x7C00, normal, normal | 0xFF << 23))
    return bitcast(size | (bits & 0x8000) << 16, float32)
