"""A routine's two forms agree: in results, in what they write and in their errors."""

import copy as copying
import itertools
import math
import sys
from typing import NamedTuple

import numpy as np
import pytest

from tailrace.compiler import backend_for
from tailrace.compiler.routines.kinds import OutsideSubset
from tailrace.compiler.routines.translation import Translator
from tailrace.core import routines as r
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.routines import MASK64, U64, Bools, Bytes, Float32s, Int32s, Numbers, routine
from tests.support.graphs import fenced_copy

INTS = [0, 1, -1, 2, -7, 63, 64, 65, 255, 2**31, 2**53 + 1, -(2**53) - 1, 2**62, 2**63 - 1, -(2**63)]
WORDS = [0, 1, 5, 2**32, 2**63 - 1, 2**63, 0xC3A5C85C97CB3127, MASK64]
FLOATS = [0.0, -0.0, 0.1, -2.5, 2.0**53, 2.0**63, -(2.0**63), 2.0**64, 1e39, 1e-46, math.inf, math.nan]
PRIMES, WIDE = (2, 3, 5, 7), (1, 2**63)


class Column(NamedTuple):
    values: Int32s
    scale: int


@routine
def signed(op: int, a: int, b: int) -> int:
    if op < 4:
        return a + b if op == 0 else a - b if op == 1 else a * b if op == 2 else -a
    if op < 8:
        return a // b if op == 4 else a % b if op == 5 else a << min(b, 99) if op == 6 else a >> b
    if op == 8:
        return (a & b) ^ (~a | b)
    if op == 9:
        return r.i64(a * b - (a << 60))
    return (a and b) or abs(a) if op == 10 else (a < b <= 64) + max(a, b, 3) % 7 + (a in PRIMES)


@routine
def unsigned(op: int, h: U64, a: int) -> U64:
    if op == 0:
        return (h * 0x9AE16A3B2F90404F + ~h - a + (h << 7)) & MASK64
    if op < 5:
        return h + a if op == 1 else h - a if op == 2 else h * a if op == 3 else h >> a
    if op == 5:
        return r.multiply_high(h, r.u64(a)) ^ r.rotate_right(h, a & 63) ^ r.bit_length(h) ^ WIDE[a & 1]
    return h % max(a, 1) + (h < a) + (h == a) if op == 6 else (h & a) // 3


@routine
def real(x: float, a: int, h: U64) -> tuple[tuple[bool, bool, bool, bool], float, int, U64]:
    order = a < x, x <= a, a == x, h >= x
    return order, r.f32(r.f32(x) * 3), r.float32_bits(min(x, 9.0)), r.float64_bits(abs(x))


@routine
def partial_functions(op: int, x: float, y: float) -> float:
    return x / y if op == 0 else math.sqrt(x) if op == 1 else float(int(x)) if op == 2 else math.exp(x)


@routine
def access(op: int, data: Bytes, i: int, j: int) -> U64:
    if op == 0:
        data[i] += j
    elif op == 1:
        return len(data[i:j]) + 100 * (data[i:j] == data[:2]) + r.compare(data[i:], b"ab") + 1
    elif op == 2:
        data[i:j] = data[1:3]
    elif op == 3:
        return r.load16(data, i) ^ r.load32(data, j) ^ r.load64(data, i)
    elif op == 4:
        r.store32(data, i, j)
        r.store64(data, j, MASK64 - 1)
    elif op == 5:
        return r.copy(data, i, data, j, 5)
    return r.find(data, ord("b"), i, j)


def _scaled(column: Column, at: int, offset: int = 1) -> tuple[int, bool]:
    if column.values[at] < 0:
        raise InvalidArgumentError(f"{column.values[at]} at {at} of {len(column.values)} x {column.scale}")
    return column.values[at] * column.scale + offset, at == 0


@routine
def walk(columns: list[Column], sums: Float32s, is_first: Bools) -> int:
    count = 0
    for k, column in enumerate(columns):
        for at in range(len(column.values) - 1, -1, -2):
            term, is_first[k] = _scaled(Column(column.values, column.scale), at)
            if term % 5 == 0:
                continue
            if (count := count + 1) % 7 == 0:
                break
            sums[k] += term / 3
        else:
            while count % 3:
                count += 1
    return count


@routine
def accumulate(sums: Numbers, terms: Numbers) -> None:
    r.add_to(sums, terms)


@pytest.fixture(scope="module", autouse=True, params=["optimized", "draft"])
def compiled(request):
    backend = backend_for()
    target = backend.target(backend.default_options())
    for group in (signed.group, [accumulate[np.dtype(np.float32)]]):
        natives = backend.load_routines(
            backend.compile_routines(group, target, request.param == "draft"), target
        )
        for member, native in zip(group, natives, strict=True):
            member.native = native


def outcome(run, arguments):
    try:
        result = repr(run(*arguments))
    except InvalidArgumentError as error:
        result = str(error)
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        result = type(error)
    return result, [x.tobytes() for x in arguments if isinstance(x, np.ndarray)]


def assert_agree(function, *arguments, fits=lambda result: True):
    """Native code may refuse only a result that does not fit."""
    expected = outcome(function.interpret, copying.deepcopy(arguments))
    got = outcome(function.native, copying.deepcopy(arguments))
    if got[0] is OverflowError and got != expected:
        assert not fits(function.interpret(*arguments)), arguments
    else:
        assert got == expected, arguments


def test_signed_arithmetic():
    for arguments in itertools.product(range(12), INTS, INTS):
        assert_agree(signed, *arguments, fits=lambda result: -(2**63) <= result < 2**63)


def test_unsigned_arithmetic():
    for arguments in itertools.product(range(8), WORDS, INTS):
        assert_agree(unsigned, *arguments, fits=lambda result: 0 <= result < 2**64)


def test_floats():
    for arguments in itertools.product(FLOATS, INTS, WORDS):
        assert_agree(real, *arguments)
    for arguments in itertools.product(range(4), FLOATS, FLOATS):
        assert_agree(partial_functions, *arguments, fits=lambda result: abs(result) < 2**63)


@pytest.mark.parametrize("data", [b"", b"ab", b"abcabcabcabc"])
@pytest.mark.parametrize("is_writable", [True, False])
def test_every_access_is_checked(data, is_writable):
    places = [-(2**63), -13, -12, -2, -1, 0, 1, 2, 3, 4, 5, 11, 12, 13, 200, 2**62]
    for op, i, j in itertools.product(range(7), places, places):
        if not is_writable and ((op == 2 and not data[i:j]) or (op == 5 and j == 5)):
            continue  # Only Python minds a write of nothing.
        assert_agree(access, op, np.frombuffer(data, np.uint8).copy() if is_writable else data, i, j)


@routine
def appended(target: Bytes, at: int, source: Bytes, start: int, stop: int) -> int:
    r.prefetch(source[start:stop])
    end = r.append(target, at, source, start, stop)
    for k in range(end, len(target)):
        target[k] = 0
    return end


def test_append_stays_inside_both_arrays():
    source, places = (
        fenced_copy(np.arange(40, dtype=np.uint8)),
        [-(2**63), -1, 0, 7, 23, 24, 25, 40, 41, 2**63 - 1],
    )
    for at, start, stop in itertools.product(places, repeat=3):
        expected = outcome(appended.interpret, (np.ones(40, np.uint8), at, source, start, stop))
        assert (
            outcome(appended.native, (fenced_copy(np.ones(40, np.uint8)), at, source, start, stop))
            == expected
        )
    assert_agree(appended, bytes(40), 0, source, 0, 3)


def test_columns_loops_and_raised_errors():
    random = np.random.default_rng(0)
    for count in [*range(30), 2000]:
        low = -1 if count % 2 else 0
        columns = [Column(random.integers(low, 40, random.integers(9), np.int32), k) for k in range(count)]
        assert_agree(walk, columns, np.zeros(count, np.float32), np.zeros(count, bool))


def test_a_routine_for_several_dtypes():
    x = np.random.default_rng(0).normal(size=(2, 77)).astype(np.float32)
    for terms in (x[1], x[1, 1:]):
        assert_agree(accumulate[x.dtype], x[0], terms)


def test_arguments_that_are_not_as_annotated_are_converted_or_refused():
    data = np.frombuffer(b"xaxbxc", np.uint8).copy()
    assert access.native(6, data[1::2], 0, 3) is NotImplemented
    assert access(6, data[1::2], np.int32(0), 3) == 1
    assert access(6, data.reshape(2, 3), 0, 6) == 3
    assert signed(0, 2**70, 1) == 2**70 + 1
    with pytest.raises(TypeError, match="read-only"):
        access(0, data[::2], 0, 1)
    with pytest.raises(TypeError, match="uint8"):
        access(6, data.astype(np.int32), 0, 1)


def test_calls_keep_no_references():
    columns, sums, flags = [Column(np.ones(3, np.int32), 1)], np.zeros(1, np.float32), np.zeros(1, bool)
    counts = [sys.getrefcount(x) for x in (columns, columns[0], sums)]
    for _ in range(100):
        walk(columns, sums, flags)
    assert [sys.getrefcount(x) for x in (columns, columns[0], sums)] == counts


def allocates(n: int) -> int:
    return len([n])


def recurses(n: int) -> int:
    return recurses(n - 1) if n else 0


def changes_type(n: int) -> int:
    n = math.sqrt(n)
    return n + 1


@pytest.mark.parametrize("function", [allocates, recurses, changes_type])
def test_what_is_outside_the_subset_is_refused_with_its_line(function):
    with pytest.raises(OutsideSubset) as caught:
        Translator().translate(function)
    assert "test_routines.py, line" in caught.value.__notes__[0]
