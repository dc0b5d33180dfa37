"""Elements and slices of a routine's arrays and lists. Every access is checked."""

from typing import Any

import numpy as np

from tailrace.compiler.llvm.builder import BIT, BYTE, I32, I64, VOID, Int, Type, Value, Variable
from tailrace.compiler.routines.arithmetic import is_natural
from tailrace.compiler.routines.failures import DOES_NOT_FIT, OUT_OF_BOUNDS, READ_ONLY, UNEQUAL_LENGTHS
from tailrace.compiler.routines.kinds import (
    BOOL,
    FLOAT,
    INT,
    UNSIGNED,
    ArrayOf,
    ListOf,
    OutsideSubset,
    element_kind,
    word_count,
)
from tailrace.compiler.routines.values import RoutineCode, Typed, scalar


def dtype_of(array: Typed) -> np.dtype[Any]:
    if not isinstance(array.kind, ArrayOf):
        raise OutsideSubset(f"{array.kind} as an array")
    return array.kind.dtype


def stored_type(array: Typed) -> Type:
    size = dtype_of(array).itemsize
    return Type({4: "float", 8: "double"}[size] if dtype_of(array).kind == "f" else f"i{8 * size}")


def address_of(code: RoutineCode, sequence: Typed, position: Int) -> Value:
    if isinstance(sequence.kind, ListOf):
        return code.offset(sequence.words[0], I64, position * word_count(sequence.kind.item))
    return code.offset(sequence.words[0], stored_type(sequence), position)


def _position(code: RoutineCode, sequence: Typed, index: Typed, is_written: bool = False) -> Value:
    """The usual index needs one comparison. Only the others are tried from the end."""
    given, length = code.bits(index), sequence.length
    if not is_written and is_natural(index):
        code.require(code.below(given, length), OUT_OF_BOUNDS)
        return given
    if index.kind is UNSIGNED:
        code.require(given >= 0, OUT_OF_BOUNDS)
    unusual, done, place = code.label(), code.label(), code.stack(I64)
    code.store(given, place)
    code.jump_unless(code.below(given, sequence.words[2] if is_written else length), unusual)
    code.goto(done)
    code.place(unusual)
    if is_written:
        require_writable(code, sequence)
    code.store(from_the_end := given + length, place)
    code.require(code.below(from_the_end, length), OUT_OF_BOUNDS)
    code.place(done)
    return code.load(I64, place)


def require_writable(code: RoutineCode, array: Typed) -> None:
    code.require(array.words[2].equals(array.length), READ_ONLY)


def item_at(code: RoutineCode, sequence: Typed, position: Value) -> Typed:
    """For a position that is known to be inside."""
    address = address_of(code, sequence, position)
    if isinstance(sequence.kind, ListOf):
        return code.read_words(sequence.kind.item, address)
    stored, kind = code.load(stored_type(sequence), address), element_kind(dtype_of(sequence))
    if kind is BOOL:
        return scalar(kind, stored.differs(0))
    if kind is FLOAT:
        return scalar(kind, code.convert("fpext", stored, "double"))
    return scalar(kind, code.convert("sext" if dtype_of(sequence).kind == "i" else "zext", stored, "i64"))


def get_item(code: RoutineCode, sequence: Typed, index: Typed) -> Typed:
    return item_at(code, sequence, _position(code, sequence, index))


def set_item(code: RoutineCode, array: Typed, index: Typed, x: Typed) -> None:
    dtype, element = dtype_of(array), stored_type(array).element
    address = address_of(code, array, _position(code, array, index, is_written=True))
    if dtype.kind == "b":
        stored = code.convert("zext", code.truth(x), element)
    elif dtype.kind == "f":
        stored = code.convert("fptrunc", code.real(x), element)
    else:
        bits, limits = code.bits(x), np.iinfo(dtype)
        if (x.kind is UNSIGNED) != (element_kind(dtype) is UNSIGNED):
            code.require(bits >= 0, DOES_NOT_FIT)
        if dtype.itemsize < 8:
            code.require(code.below(bits - limits.min, 2**limits.bits), DOES_NOT_FIT)
        stored = code.convert("trunc", bits, element)
    code.store(stored, address)


def part(code: RoutineCode, sequence: Typed, start: Value, count: Value) -> Typed:
    """For a range that is known to be inside."""
    writable = [code.select(word.equals(0), word, count) for word in sequence.words[2:]]
    return Typed(sequence.kind, [address_of(code, sequence, start), count, *writable])


def _is_inside(code: RoutineCode, sequence: Typed, start: Value, stop: Value) -> Value:
    return code.compare("icmp ule", start, stop) & code.compare("icmp ule", stop, sequence.length)


def checked_part(code: RoutineCode, array: Typed, start: Value, stop: Value) -> Typed:
    code.require(_is_inside(code, array, start, stop), OUT_OF_BOUNDS)
    return part(code, array, start, stop - start)


def get_slice(code: RoutineCode, sequence: Typed, start: Typed | None, stop: Typed | None) -> Typed:
    """The usual bounds need two comparisons. Only the others are clamped."""
    length, unusual, done = sequence.length, code.label(), code.label()
    given = (
        code.integer(0) if start is None else code.signed(start),
        length if stop is None else code.signed(stop),
    )
    first, last = map(Variable, given)
    code.jump_unless(_is_inside(code, sequence, *given), unusual)
    code.goto(done)
    code.place(unusual)
    low, high = (code.select(x < 0, (x + length).at_least(0), x.at_most(length)) for x in given)
    first.set(low)
    last.set(high.at_least(low))
    code.place(done)
    return part(code, sequence, first.get(), last.get() - first.get())


def require_alike(code: RoutineCode, target: Typed, source: Typed) -> None:
    if dtype_of(target) != dtype_of(source):
        raise OutsideSubset(f"{dtype_of(source)} as {dtype_of(target)}")
    require_writable(code, target)
    code.require(target.length.equals(source.length), UNEQUAL_LENGTHS)


def assign(code: RoutineCode, target: Typed, source: Typed) -> None:
    require_alike(code, target, source)
    size = source.length * dtype_of(source).itemsize
    code.call(VOID, "llvm.memmove.p0.p0.i64", target.words[0], source.words[0], size, code.constant(BIT, 0))


def compare_bytes(code: RoutineCode, a: Typed, b: Typed, count: Value) -> Value:
    return code.call(I32, "memcmp", a.words[0], b.words[0], count)


def are_equal(code: RoutineCode, a: Typed, b: Typed) -> Value:
    if dtype_of(a) != dtype_of(b) or element_kind(dtype_of(a)) not in (INT, UNSIGNED):
        raise OutsideSubset(f"comparing {dtype_of(a)} with {dtype_of(b)}")
    code.store(are_as_long := a.length.equals(b.length), outcome := code.stack(BIT))
    with code.when(are_as_long):
        code.store(compare_bytes(code, a, b, b.length * dtype_of(b).itemsize).equals(0), outcome)
    return code.load(BIT, outcome)


def bytes_at(code: RoutineCode, data: Typed, at: Value, count: int) -> Value:
    """The address of so many bytes."""
    code.require((at >= 0) & (at <= data.length - count), OUT_OF_BOUNDS)
    return code.offset(data.words[0], BYTE, at)
