"""Which narrow types could hold a value exactly, whatever type it is computed in.

A weight that was cast from int8 fits int8, and still does after a transpose or a maximum with zero. Such
a value needs no rounding to that type, and a tile may keep it in that type.
"""

import math
import struct

from tailrace.compiler.ir.scalar import Memory
from tailrace.core.dtypes import DType, bfloat16, bool_, float16, int8, int16, uint8
from tailrace.core.expr import HALF_TYPES, Expr, cast

_WHOLE = {int8: range(-128, 128), uint8: range(256), int16: range(-(1 << 15), 1 << 15)}
_ALL, _NONE = HALF_TYPES.union(_WHOLE), frozenset[DType]()
_CONTAINING = {
    bool_: _ALL,
    int8: _ALL - {uint8},
    uint8: _ALL - {int8},
    **{dtype: frozenset([dtype]) for dtype in (int16, float16, bfloat16)},
}
_CHOOSING = ("max", "min", "larger")
_EXACT_IN_FLOATS = ("neg", "abs", "floor", "ceil", "rint", "trunc")
_LARGEST_FLOAT16 = 65504


def narrow_types(value: Expr) -> frozenset[DType]:
    """Among int8, uint8, int16, float16 and bfloat16."""
    known: dict[Expr, frozenset[DType]] = {}

    def of(node: Expr) -> frozenset[DType]:
        if node not in known:
            known[node] = _CONTAINING.get(node.dtype, _NONE) | derived(node)
        return known[node]

    def derived(node: Expr) -> frozenset[DType]:
        if node.op == "const":
            return _of_number(node.value)
        if node.op == "load":
            buffer: Memory = node.data[0]
            return buffer.narrow_types
        if node.op == "cast":
            return _after_cast(of(node.args[0]), node.dtype)
        if node.op in (*_CHOOSING, "select"):
            return (first := of(node.args[-2])) and first & of(node.args[-1])
        is_exact = node.op in _EXACT_IN_FLOATS or (node.op == "reduce" and node.data[0] in _CHOOSING)
        return of(node.args[0]) & HALF_TYPES if is_exact and node.dtype.is_floating else _NONE

    return of(value)


def _after_cast(types: frozenset[DType], dtype: DType) -> frozenset[DType]:
    """All is kept by a cast that changes no value."""
    if dtype.size < 4:
        return types if dtype in types else _NONE
    keeps = dtype.is_floating or uint8 in types or (not dtype.is_unsigned and int16 in types)
    return types if keeps else _NONE


def _of_number(number: float) -> frozenset[DType]:
    if not math.isfinite(number):
        return HALF_TYPES
    types: set[DType] = set()
    if number == int(number) and (number or math.copysign(1, number) > 0):
        types.update(dtype for dtype, values in _WHOLE.items() if int(number) in values)
    if abs(number) <= _LARGEST_FLOAT16 and struct.unpack("e", struct.pack("e", number)) == (number,):
        types.add(float16)
    fraction, exponent = math.frexp(number)
    if (fraction * 256).is_integer() and -125 <= exponent <= 128 and float(number) == number:
        types.add(bfloat16)
    return frozenset(types)


def narrowed(value: Expr, dtype: DType) -> Expr:
    """A cast, which undoes a widening from that type."""
    return value.args[0] if value.op == "cast" and value.args[0].dtype is dtype else cast(value, dtype)
