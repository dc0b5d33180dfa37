"""The instructions for each scalar operation, on scalars or vectors alike."""

from collections.abc import Sequence

from tailrace.compiler.llvm.builder import Code, Type, Value, type_of
from tailrace.core.dtypes import DType, bfloat16, float16

_INTRINSICS = {"sqrt", "floor", "ceil", "rint", "trunc"}
_FLOAT_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}


def operation(code: Code, op: str, dtype: DType, args: Sequence[Value]) -> Value:
    """The dtype is that of the operands, which all have the same number of lanes."""
    if op == "select":
        return code.select(*args)
    return (_float_operation if dtype.is_floating else _integer_operation)(code, op, dtype, *args)


def _float_operation(code: Code, op: str, dtype: DType, x: Value, *more: Value) -> Value:
    if op in ("add", "sub", "mul", "div", "rem"):
        return code.binary(f"f{op}", x, *more)
    if op in _FLOAT_COMPARISONS:
        return code.compare(f"fcmp {_FLOAT_COMPARISONS[op]}", x, *more)
    if op == "neg":
        return code.emit(x.type, f"fneg {x}")
    if op in ("max", "min", "larger"):
        (y,) = more
        # This form is one instruction on x86, and keeps a NaN in x but not one in y.
        chosen = code.select(x > y if op == "min" else x < y, y, x)
        return chosen if op == "larger" else code.select(code.compare("fcmp uno", y, y), y, chosen)
    if op in _INTRINSICS or op in ("abs", "fma"):
        return code.intrinsic({"abs": "fabs", "fma": "fmuladd"}.get(op, op), x, *more)
    return _library_call(code, op + "f" * (dtype.size == 4), [x, *more])


def _library_call(code: Code, function: str, args: Sequence[Value]) -> Value:
    """C's math library, a lane at a time."""
    type = args[0].type
    scalar = Type(type.element)
    if type.lanes == 1:
        return code.call(scalar, function, *args)
    slots = [code.stack(type) for _ in args]
    for arg, slot in zip(args, slots, strict=True):
        code.store(arg, slot)
    with code.loop(0, type.lanes) as lane:
        places = [code.offset(slot, scalar, lane) for slot in slots]
        code.store(code.call(scalar, function, *(code.load(scalar, place) for place in places)), places[0])
    return code.load(type, slots[0])


def _integer_operation(code: Code, op: str, dtype: DType, x: Value, *more: Value) -> Value:
    sign = "u" if dtype.is_unsigned or dtype.is_bool else "s"
    if op in ("lt", "le", "eq", "ne"):
        return code.compare(f"icmp {sign * (op[0] == 'l')}{op}", x, *more)
    if op in ("max", "min"):
        return code.intrinsic(sign + op, x, *more)
    if op in ("neg", "abs"):
        negated = code.constant(x.type, 0) - x
        return negated if op == "neg" else x if sign == "u" else code.select(x < 0, negated, x)
    if op in ("div", "rem"):
        # Dividing by 0, or the least integer by -1, would trap. A separate check reports the former.
        (y,) = more
        by_minus_one = y.equals(-1 if sign == "s" else 0)
        result = code.binary(sign + op, x, code.select(y.equals(0) | by_minus_one, code.like(y, 1), y))
        return code.select(by_minus_one, code.constant(x.type, 0) - x, result) if op == "div" else result
    return code.binary({"shr": "ashr" if sign == "s" else "lshr"}.get(op, op), x, *more)


def cast(code: Code, x: Value, source: DType, dtype: DType) -> Value:
    """Of the halves, it takes only casts to float32, and from that to float16: see `halves`."""
    element = type_of(dtype).element
    if source is bfloat16:
        return code.convert("bitcast", code.binary("shl", code.convert("zext", x, "i32"), 16), element)
    if source is float16:
        return code.convert("fpext", code.convert("bitcast", x, "half"), element)
    if dtype is float16:
        return code.convert("bitcast", code.convert("fptrunc", x, "half"), element)
    if dtype.is_bool:
        return x.differs(0)
    if source.is_floating and dtype.is_floating:
        return code.convert("fpext" if dtype.size > source.size else "fptrunc", x, element)
    if source.is_floating:
        # Through the width that C uses, so that values out of range come out as they do there.
        wide = "i32" if dtype.size + dtype.is_unsigned <= 4 else "i64"
        whole = code.convert("fptoui" if dtype.is_unsigned and dtype.size == 8 else "fptosi", x, wide)
        return code.convert("trunc", code.emit(whole.type, f"freeze {whole}"), element)
    signed = not (source.is_unsigned or source.is_bool)
    if dtype.is_floating:
        return code.convert("sitofp" if signed else "uitofp", x, element)
    return code.convert("trunc" if dtype.size < source.size else "sext" if signed else "zext", x, element)
