"""Python's operators on 64-bit integers and doubles. A result is Python's own, or else the call fails."""

import ast
from typing import TypeAlias

from tailrace.compiler.llvm.builder import BIT, I64, Type, Value
from tailrace.compiler.routines.failures import DIVISION_BY_ZERO, OUTSIDE_DOMAIN, OVERFLOW
from tailrace.compiler.routines.kinds import BOOL, FLOAT, INT, UNSIGNED, Kind, OutsideSubset
from tailrace.compiler.routines.values import RoutineCode, Typed, common_kind, scalar

Operator: TypeAlias = type[ast.AST]

_RING: dict[Operator, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_BITWISE: dict[Operator, str] = {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
# The low bits of their results depend only on the low bits of their operands.
MODULAR = _RING | _BITWISE
_ORDERS: dict[Operator, str] = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_EXACT_IN_A_DOUBLE = 2**53


def binary(code: RoutineCode, op: Operator, a: Typed, b: Typed) -> Typed:
    if op is ast.Div:
        return _quotient(code, a, b)
    if op in _RING and FLOAT in (a.kind, b.kind):
        return scalar(FLOAT, code.binary(f"f{_RING[op]}", code.real(a), code.real(b)))
    if op in _BITWISE:
        return _bitwise(code, op, a, b)
    a, b = (x if x.kind is UNSIGNED else code.coerce(x, INT) for x in (a, b))
    if op in _RING:
        return _checked(code, _RING[op], *_alike(a, b))
    if op in (ast.FloorDiv, ast.Mod):
        return _floored(code, op, a, b)
    if op is ast.LShift:
        shifted = scalar(a.kind, shift_left(code, a.value, b))
        code.require(_shift_right(code, shifted, b).equals(a.value), OVERFLOW)
        return shifted
    if op is ast.RShift:
        return scalar(a.kind, _shift_right(code, a, b))
    raise OutsideSubset(f"the operator {op.__name__}")


def negative(code: RoutineCode, x: Typed) -> Typed:
    if x.kind is FLOAT:
        return scalar(FLOAT, code.emit(x.value.type, f"fneg {x.value}"))
    return _checked(code, "sub", code.literal(0), code.coerce(x, INT))


def is_natural(x: Typed) -> bool:
    """Whether it is an integer that cannot be negative."""
    return x.kind in (BOOL, UNSIGNED) or (x.literal is not None and x.literal >= 0)


def _alike(a: Typed, b: Typed) -> tuple[Typed, Typed]:
    """Both as U64, where one is and the other may as well be."""
    if UNSIGNED in (a.kind, b.kind) and is_natural(a) and is_natural(b):
        return scalar(UNSIGNED, a.value), scalar(UNSIGNED, b.value)
    return a, b


def _wide(code: RoutineCode, x: Typed) -> Value:
    return code.convert("sext" if x.kind is INT else "zext", x.value, "i128")


def _checked(code: RoutineCode, op: str, a: Typed, b: Typed) -> Typed:
    if a.kind != b.kind:
        exact = code.binary(op, _wide(code, a), _wide(code, b))
        code.require(code.below(exact, 2**64), OVERFLOW)
        return scalar(UNSIGNED, code.convert("trunc", exact, "i64"))
    name = f"llvm.{'s' if a.kind is INT else 'u'}{op}.with.overflow.i64"
    pair = code.call(Type("{i64, i1}"), name, a.value, b.value)
    code.require(code.negation(code.emit(BIT, f"extractvalue {pair}, 1")), OVERFLOW)
    return scalar(a.kind, code.emit(I64, f"extractvalue {pair}, 0"))


def _bitwise(code: RoutineCode, op: Operator, a: Typed, b: Typed) -> Typed:
    kind: Kind = common_kind(a.kind, b.kind)
    if op is ast.BitAnd and kind is not BOOL:
        is_small = any(x.kind is not UNSIGNED and is_natural(x) for x in (a, b))
        return scalar(INT if is_small else kind, code.bits(a) & code.bits(b))
    if kind is FLOAT:
        raise OutsideSubset("the bits of a float")
    return scalar(kind, code.binary(_BITWISE[op], code.coerce(a, kind).value, code.coerce(b, kind).value))


def _count(code: RoutineCode, count: Typed) -> Value:
    bits = code.signed(count)
    if not is_natural(count):
        code.require(bits >= 0, OUTSIDE_DOMAIN)
    return bits


def shift_left(code: RoutineCode, x: Value, count: Typed) -> Value:
    """Modulo 2**64."""
    bits = _count(code, count)
    return code.select(bits < 64, code.binary("shl", x, bits), 0)


def _shift_right(code: RoutineCode, x: Typed, count: Typed) -> Value:
    bits = _count(code, count)
    if x.kind is INT:
        return code.binary("ashr", x.value, bits.at_most(63))
    return code.select(bits < 64, code.binary("lshr", x.value, bits), 0)


def _floored(code: RoutineCode, op: Operator, a: Typed, b: Typed) -> Typed:
    code.require(b.value.differs(0), DIVISION_BY_ZERO)
    if UNSIGNED in (a.kind, b.kind):
        x, y = (code.coerce(operand, UNSIGNED).value for operand in (a, b))
        return scalar(b.kind, x % y) if op is ast.Mod else scalar(UNSIGNED, code.binary("udiv", x, y))
    x, y = a.value, b.value
    if op is ast.Mod:
        y = code.select(y.equals(-1), code.integer(1), y)  # The processor would trap on the lowest number.
    else:
        code.require(x.differs(-(2**63)) | y.differs(-1), OVERFLOW)
    rest = code.binary("srem", x, y)
    is_above_floor = rest.differs(0) & (code.binary("xor", rest, y) < 0)
    if op is ast.Mod:
        return scalar(INT, code.select(is_above_floor, rest + y, rest))
    return scalar(INT, code.binary("sdiv", x, y) - code.convert("zext", is_above_floor, "i64"))


def _quotient(code: RoutineCode, a: Typed, b: Typed) -> Typed:
    x, y = code.real(a), code.real(b)
    code.require(y.differs(0), DIVISION_BY_ZERO)
    if FLOAT not in (a.kind, b.kind):  # Python would round only once.
        code.require((abs(x) < _EXACT_IN_A_DOUBLE) & (abs(y) < _EXACT_IN_A_DOUBLE), OVERFLOW)
    return scalar(FLOAT, x / y)


def comparison(code: RoutineCode, op: Operator, a: Typed, b: Typed) -> Value:
    if op is ast.NotEq:
        return code.negation(comparison(code, ast.Eq, a, b))
    if op not in (ast.Eq, *_ORDERS):
        raise OutsideSubset(f"the operator {op.__name__}")
    order = _ORDERS.get(op, "eq")
    a, b = (code.coerce(x, INT) if x.kind is BOOL else x for x in (a, b))
    if FLOAT not in (a.kind, b.kind):
        a, b = _alike(a, b)
        sign = "" if op is ast.Eq else "u" if a.kind is b.kind is UNSIGNED else "s"
        x, y = (a.value, b.value) if a.kind == b.kind else (_wide(code, a), _wide(code, b))
        return code.compare(f"icmp {sign}{order}", x, y)
    x, y = code.real(a), code.real(b)
    rounded = code.compare(f"fcmp o{order}", x, y)
    whole = b if a.kind is FLOAT else a
    if whole.kind is FLOAT or (whole.literal is not None and abs(whole.literal) <= _EXACT_IN_A_DOUBLE):
        return rounded
    # An integer may equal a float only once it is rounded. The float is then whole, or just too large.
    name, limit = ("fptosi", 2**63) if whole.kind is INT else ("fptoui", 2**64)
    tie = _wide(code, scalar(whole.kind, code.call(I64, f"llvm.{name}.sat.i64.f64", x)))
    pair = _wide(code, whole), tie + code.convert("zext", x.equals(limit), "i128")
    exact = code.compare(f"icmp {'' if op is ast.Eq else 's'}{order}", *pair[:: 1 if whole is a else -1])
    return code.select(x.equals(y), exact, rounded)


def truncated(code: RoutineCode, x: Typed) -> Typed:
    """int(x)"""
    if x.kind is not FLOAT:
        return x if x.kind is UNSIGNED else code.coerce(x, INT)
    code.require(x.value.equals(x.value), OUTSIDE_DOMAIN)
    code.require((x.value >= -(2**63)) & (x.value < 2**63), OVERFLOW)
    return scalar(INT, code.convert("fptosi", x.value, "i64"))
