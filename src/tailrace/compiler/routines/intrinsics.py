"""The native forms of the built-in functions that routines may call, and of those in `core.routines`."""

import ast
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from tailrace.compiler.llvm.builder import BIT, I32, I64, PTR, VOID, Type, Value, Variable
from tailrace.compiler.routines import arithmetic, arrays
from tailrace.compiler.routines.failures import OUTSIDE_DOMAIN, OVERFLOW
from tailrace.compiler.routines.kinds import BOOL, BYTES, FLOAT, INT, UNSIGNED, TupleOf
from tailrace.compiler.routines.values import RoutineCode, Typed, common_kind, scalar
from tailrace.core import routines

_SHORT_TEXT = Type("i8", 16)
_CACHE_LINE = 64


def _len(code: RoutineCode, x: Typed) -> Typed:
    return code.literal(len(x.fields)) if isinstance(x.kind, TupleOf) else scalar(INT, x.length)


def _extreme(order: arithmetic.Operator, code: RoutineCode, *numbers: Typed) -> Typed:
    def better(a: Typed, b: Typed) -> Typed:
        kind = common_kind(a.kind, b.kind)
        is_better = arithmetic.comparison(code, order, b, a)
        if {a.kind, b.kind} != {INT, UNSIGNED}:
            return scalar(
                kind, code.select(is_better, code.coerce(b, kind).value, code.coerce(a, kind).value)
            )
        return scalar(INT if order is ast.Lt else UNSIGNED, code.select(is_better, b.value, a.value))

    return reduce(better, numbers[0].fields if len(numbers) == 1 else numbers)


def _abs(code: RoutineCode, x: Typed) -> Typed:
    if x.kind is FLOAT:
        return scalar(FLOAT, abs(x.value))
    return x if x.kind is UNSIGNED else _extreme(ast.Gt, code, x, arithmetic.negative(code, x))


def _sqrt(code: RoutineCode, x: Typed) -> Typed:
    code.require(code.negation(code.real(x) < 0), OUTSIDE_DOMAIN)
    return scalar(FLOAT, code.intrinsic("sqrt", code.real(x)))


def _exp(code: RoutineCode, x: Typed) -> Typed:
    """The C library's, as in Python."""
    result = code.intrinsic("exp", code.real(x))
    code.require(result.differs(math.inf) | code.real(x).equals(math.inf), OVERFLOW)
    return scalar(FLOAT, result)


def _unsigned(code: RoutineCode, x: Typed) -> Value:
    return code.coerce(x, UNSIGNED).value


def _single(code: RoutineCode, x: Typed) -> Value:
    return code.convert("fptrunc", code.real(x), "float")


def _double(code: RoutineCode, single: Value) -> Typed:
    return scalar(FLOAT, code.convert("fpext", single, "double"))


def _multiply_high(code: RoutineCode, a: Typed, b: Typed) -> Typed:
    x, y = (code.convert("zext", _unsigned(code, operand), "i128") for operand in (a, b))
    return scalar(UNSIGNED, code.convert("trunc", code.binary("lshr", x * y, 64), "i64"))


def _rotate_right(code: RoutineCode, x: Typed, bits: Typed) -> Typed:
    code.require(code.below(code.bits(bits), 65), OUTSIDE_DOMAIN)
    return scalar(UNSIGNED, code.intrinsic("fshr", word := _unsigned(code, x), word, code.bits(bits)))


def _bit_length(code: RoutineCode, x: Typed) -> Typed:
    return scalar(INT, code.integer(64) - code.intrinsic("ctlz", _unsigned(code, x), code.constant(BIT, 0)))


def _load(size: int, code: RoutineCode, data: Typed, at: Typed) -> Typed:
    address = arrays.bytes_at(code, code.coerce(data, BYTES), code.bits(at), size)
    word = code.convert("zext", code.load(Type(f"i{8 * size}"), address), "i64")
    return scalar(UNSIGNED if size == 8 else INT, word)


def _store(size: int, code: RoutineCode, data: Typed, at: Typed, x: Typed) -> Typed:
    address = arrays.bytes_at(code, code.coerce(data, BYTES), code.bits(at), size)
    arrays.require_writable(code, data)
    code.store(code.convert("trunc", code.bits(x), f"i{8 * size}"), address)
    return code.literal(None)


def _copy(code: RoutineCode, target: Typed, at: Typed, source: Typed, start: Typed, stop: Typed) -> Typed:
    source = arrays.checked_part(code, source, code.bits(start), code.bits(stop))
    end = code.bits(at) + source.length
    arrays.assign(code, arrays.checked_part(code, target, code.bits(at), end), source)
    return scalar(INT, end)


def _append(code: RoutineCode, target: Typed, at: Typed, source: Typed, start: Typed, stop: Typed) -> Typed:
    """A short text is one vector, so no branch depends on its length."""
    target, source = code.coerce(target, BYTES), code.coerce(source, BYTES)
    place, first = code.bits(at), code.bits(start)
    size, otherwise, done = code.bits(stop) - first, code.label(), code.label()
    code.jump_unless(code.below(size, _SHORT_TEXT.lanes + 1), otherwise)
    for index, room in ((first, source.length), (place, target.words[2])):
        code.jump_unless((index >= 0) & (index <= room - _SHORT_TEXT.lanes), otherwise)
    text = code.load(_SHORT_TEXT, arrays.address_of(code, source, first))
    code.store(text, arrays.address_of(code, target, place))
    code.goto(done)
    code.place(otherwise)
    _copy(code, target, at, source, start, stop)
    code.place(done)
    return scalar(INT, place + size)


def _prefetch(code: RoutineCode, data: Typed) -> Typed:
    hints = [code.constant(I32, x) for x in (0, 3, 1)]  # To read, into every level, as data.
    step = _CACHE_LINE // arrays.dtype_of(data).itemsize
    lines = (data.length + (step - 1)) // step
    with code.when(lines > 0), code.loop(0, lines) as line:
        code.call(VOID, "llvm.prefetch.p0", arrays.address_of(code, data, line * step), *hints)
    return code.literal(None)


def _add_to(code: RoutineCode, target: Typed, source: Typed) -> Typed:
    arrays.require_alike(code, target, source)
    sums, terms, done = target.words[0], source.words[0], Variable(code.integer(0))
    for lanes in (16, 4, 1):
        type = Type(arrays.stored_type(target).element, lanes)
        with code.forever() as after:
            code.jump_if((k := done.get()) + lanes > target.length, after)
            code.store_at(code.load_at(type, sums, k) + code.load_at(type, terms, k), sums, k)
            done.set(k + lanes)
    return code.literal(None)


def _compare(code: RoutineCode, a: Typed, b: Typed) -> Typed:
    a, b = code.coerce(a, BYTES), code.coerce(b, BYTES)
    order = code.convert("sext", arrays.compare_bytes(code, a, b, a.length.at_most(b.length)), "i64")
    return scalar(INT, code.select(order.equals(0), a.length - b.length, order).at_least(-1).at_most(1))


def _find(code: RoutineCode, data: Typed, byte: Typed, start: Typed, stop: Typed) -> Typed:
    searched = arrays.checked_part(code, code.coerce(data, BYTES), code.bits(start), code.bits(stop))
    wanted = code.convert("trunc", code.bits(byte), I32.element)
    found = code.call(PTR, "memchr", searched.words[0], wanted, searched.length)
    address, first = (code.convert("ptrtoint", pointer, I64.element) for pointer in (found, data.words[0]))
    return scalar(INT, code.select(address.equals(0), code.bits(stop), address - first))


# Each takes the code and the arguments.
INTRINSICS: dict[Any, Callable[..., Typed]] = {
    len: _len,
    min: partial(_extreme, ast.Lt),
    max: partial(_extreme, ast.Gt),
    abs: _abs,
    int: arithmetic.truncated,
    float: lambda code, x: code.coerce(x, FLOAT),
    bool: lambda code, x: scalar(BOOL, code.truth(x)),
    math.sqrt: _sqrt,
    math.exp: _exp,
    math.isnan: lambda code, x: scalar(BOOL, code.real(x).differs(code.real(x))),
    math.isinf: lambda code, x: scalar(BOOL, abs(code.real(x)).equals(math.inf)),
    math.isfinite: lambda code, x: scalar(BOOL, abs(code.real(x)) < math.inf),
    routines.u64: lambda code, x: scalar(UNSIGNED, code.bits(x)),
    routines.i64: lambda code, x: scalar(INT, code.bits(x)),
    routines.f32: lambda code, x: _double(code, _single(code, x)),
    routines.multiply_high: _multiply_high,
    routines.rotate_right: _rotate_right,
    routines.bit_length: _bit_length,
    routines.float32_bits: lambda code, x: scalar(
        INT, code.convert("zext", code.convert("bitcast", _single(code, x), "i32"), "i64")
    ),
    routines.float32_from_bits: lambda code, x: _double(
        code, code.convert("bitcast", code.convert("trunc", code.bits(x), "i32"), "float")
    ),
    routines.float64_bits: lambda code, x: scalar(UNSIGNED, code.convert("bitcast", code.real(x), "i64")),
    routines.float64_from_bits: lambda code, x: scalar(
        FLOAT, code.convert("bitcast", _unsigned(code, x), "double")
    ),
    routines.load16: partial(_load, 2),
    routines.load32: partial(_load, 4),
    routines.load64: partial(_load, 8),
    routines.store32: partial(_store, 4),
    routines.store64: partial(_store, 8),
    routines.copy: _copy,
    routines.append: _append,
    routines.prefetch: _prefetch,
    routines.add_to: _add_to,
    routines.compare: _compare,
    routines.find: _find,
}
