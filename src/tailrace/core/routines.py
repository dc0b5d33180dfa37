"""Loops over flat arrays, written once: Python runs them as they stand, and the compiler makes them native.

    @routine
    def count_spaces(data: Bytes, offsets: Int64s, counts: Int64s) -> int:
        total = 0
        for row in range(len(offsets) - 1):
            for byte in data[offsets[row] : offsets[row + 1]]:
                counts[row] += byte == ord(" ")
            total += counts[row]
        return total

`@routine` marks what other code calls, by position. It may call any module-level function that keeps to the
subset below, without recursion. Such helpers need no decorator, but `@inlined` and `@rare` say how to compile
them. Nothing allocates: count, then fill.

Values. Every parameter and result is annotated, and a local keeps the type of its first assignment, or of
its annotation (`h: U64 = 0`).
- `int` (within int64), `U64` (0 to 2**64 - 1), `float` (double) and `bool`.
- Arrays: `Bytes`, `Int64s` and the others below. Callers pass NumPy arrays of that dtype, which are read as
  flat, or `bytes`. The body sees memoryviews. An array that is written must be contiguous.
  A routine that takes `Numbers` is written for several dtypes, and called as `name[dtype](...)`.
- Tuples and NamedTuples of those. A routine's own result is None, a scalar or a plain tuple of scalars.
- `list[...]` of any of those, as a parameter that is only read: several columns.
- Module constants: numbers, IntEnums, and tables as `bytes`, memoryviews or tuples of numbers.

Statements: assignment (also augmented, and to a tuple), `if`, `while`, `for` (over `range` with a constant
step, an array, a list, or `enumerate` of one), `break`, `continue`, `return`, `pass` and `raise`. What
follows `raise` may be any Python expression over the locals, since Python evaluates it in both forms.

Expressions: `+ - * / // % & | ^ ~ << >>`, comparisons, `and`, `or`, `not`, `a if c else b`, `x in CONSTANT`,
`len`, `min`, `max`, `abs`, `int`, `float`, `bool`, `ord("a")`, `sqrt`, `exp`, `isnan`, `isinf` and `isfinite`
of `math`, and the functions of this module. `a[i]` and the view `a[i:j]` mean what they do in Python.
`a[i:j] = b[k:l]` copies, and `a[i:j] == b[k:l]` compares arrays of integers.

Integers never wrap unasked. Where Python would go past 64 bits, native code raises OverflowError, so test
numbers from outside before adding or multiplying them. To wrap, mask: directly inside `(...) & MASK64` (or
any constant or U64 mask), `u64(...)` and `i64(...)`, the operators `+ - * << ~ & | ^` work modulo 2**64.
Otherwise arithmetic with a U64 gives a U64. Floats are doubles: `f32(x)` rounds as float32 arithmetic would.

Both forms raise IndexError outside an array, ValueError for a number that an array cannot hold or a copy
between unequal lengths, TypeError for a write to what is read-only, and ZeroDivisionError.
"""

import struct
from collections.abc import Callable, Sequence
from importlib import import_module
from types import GenericAlias
from typing import Annotated, Any, Generic, ParamSpec, TypeAlias, TypeVar, get_args, get_origin

import numpy as np

from tailrace.core.providers import Provided

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
# From a routine's arguments to about how many turns of a short loop it will take.
Work: TypeAlias = Callable[..., int]

U64: TypeAlias = Annotated[int, "unsigned"]
Bools: TypeAlias = Annotated[Any, np.dtype(np.bool_)]
Bytes: TypeAlias = Annotated[Any, np.dtype(np.uint8)]
Int32s: TypeAlias = Annotated[Any, np.dtype(np.int32)]
Int64s: TypeAlias = Annotated[Any, np.dtype(np.int64)]
UInt32s: TypeAlias = Annotated[Any, np.dtype(np.uint32)]
UInt64s: TypeAlias = Annotated[Any, np.dtype(np.uint64)]
Float32s: TypeAlias = Annotated[Any, np.dtype(np.float32)]
Float64s: TypeAlias = Annotated[Any, np.dtype(np.float64)]
Numbers: TypeAlias = Annotated[Any, "chosen by the caller"]

MASK32, MASK64 = 2**32 - 1, 2**64 - 1

_U16, _U32, _U64, _F32, _F64 = (struct.Struct(f"<{code}") for code in "HIQfd")


def u64(x: int) -> U64:
    return x & MASK64


def i64(x: int) -> int:
    """The low 64 bits, as a signed number."""
    return ((x + 2**63) & MASK64) - 2**63


def f32(x: float) -> float:
    """The nearest float32, which may be infinite."""
    try:
        return _F32.unpack(_F32.pack(x))[0]
    except OverflowError:
        return x * float("inf")


def multiply_high(a: U64, b: U64) -> U64:
    return a * b >> 64


def rotate_right(x: U64, bits: int) -> U64:
    """By 0 to 63 bits."""
    return (x >> bits | x << 64 - bits) & MASK64


def bit_length(x: U64) -> int:
    return x.bit_length()


def float32_bits(x: float) -> int:
    return _U32.unpack(_F32.pack(f32(x)))[0]


def float32_from_bits(bits: int) -> float:
    return _F32.unpack(_U32.pack(bits & MASK32))[0]


def float64_bits(x: float) -> U64:
    return _U64.unpack(_F64.pack(x))[0]


def float64_from_bits(bits: U64) -> float:
    return _F64.unpack(_U64.pack(bits))[0]


def load16(data: Bytes, at: int) -> int:
    """Little-endian, unsigned and at any alignment, as are the other loads and stores."""
    if 0 <= at <= len(data) - 2:
        return _U16.unpack_from(data, at)[0]
    raise IndexError("index out of bounds")


def load32(data: Bytes, at: int) -> int:
    if 0 <= at <= len(data) - 4:
        return _U32.unpack_from(data, at)[0]
    raise IndexError("index out of bounds")


def load64(data: Bytes, at: int) -> U64:
    if 0 <= at <= len(data) - 8:
        return _U64.unpack_from(data, at)[0]
    raise IndexError("index out of bounds")


def store32(data: Bytes, at: int, value: int) -> None:
    """The low 32 bits."""
    if not 0 <= at <= len(data) - 4:
        raise IndexError("index out of bounds")
    _U32.pack_into(data, at, value & MASK32)


def store64(data: Bytes, at: int, value: U64) -> None:
    if not 0 <= at <= len(data) - 8:
        raise IndexError("index out of bounds")
    _U64.pack_into(data, at, value)


def copy(target: Any, at: int, source: Any, start: int, stop: int) -> int:
    """Put source[start:stop], which must lie within the source, at target[at]. Returns where it ends."""
    end = at + stop - start
    if not (0 <= start <= stop <= len(source) and at >= 0 and end <= len(target)):
        raise IndexError("index out of bounds")
    target[at:end] = source[start:stop]
    return end


def append(target: Bytes, at: int, source: Bytes, start: int, stop: int) -> int:
    """A quicker `copy`, for a target that is filled in order: it may spoil what follows the bytes there."""
    return copy(target, at, source, start, stop)


def prefetch(data: Any) -> None:
    """A hint that this array will soon be read, though not in order."""


def compare(a: Bytes, b: Bytes) -> int:
    """-1, 0 or 1, in the order of a dictionary."""
    a, b = bytes(a), bytes(b)
    return (a > b) - (a < b)


def find(data: Bytes, byte: int, start: int, stop: int) -> int:
    """Where the byte first is in data[start:stop], which must lie within the data, or else `stop`."""
    if not 0 <= start <= stop <= len(data):
        raise IndexError("index out of bounds")
    step = 64  # A memoryview cannot search, and copying all of it would cost more than a near find.
    while start < stop:
        if (at := bytes(data[start : min(start + step, stop)]).find(byte & 255)) >= 0:
            return start + at
        start, step = start + step, 2 * step
    return stop


def add_to(target: Any, source: Any) -> None:
    """Add floats, in their own precision, to as many others that lie apart from them."""
    if target.readonly or len(target) != len(source):
        target[:] = source  # It raises the error.
    with np.errstate(all="ignore"):
        np.add(sums := np.asarray(target), source, out=sums)


def element_of(annotation: Any, number: np.dtype[Any] | None) -> np.dtype[Any] | None:
    """The dtype, if the annotation is that of an array. `number` is what `Numbers` hold."""
    if annotation is Numbers:
        return number
    note = get_args(annotation)[1] if get_origin(annotation) is Annotated else None
    return note if isinstance(note, np.dtype) else None


def fields_of(annotation: Any) -> tuple[Any, ...] | None:
    """Their annotations, if the annotation is that of a tuple."""
    if get_origin(annotation) is tuple:
        return get_args(annotation)
    return tuple(annotation.__annotations__.values()) if hasattr(annotation, "_fields") else None


def _converter(annotation: Any, number: np.dtype[Any] | None, as_arrays: bool) -> Callable[[Any], Any]:
    """From what a caller passes to what the body sees, or to the arrays that native code reads."""
    if (dtype := element_of(annotation, number)) is not None:
        return (lambda x: np.asarray(_flat_view(x, dtype))) if as_arrays else lambda x: _flat_view(x, dtype)
    if get_origin(annotation) is list:
        convert = _converter(get_args(annotation)[0], number, as_arrays)
        return lambda values: [convert(value) for value in values]
    if (fields := fields_of(annotation)) is None:
        return annotation if annotation in (float, bool) else int
    converters = [_converter(field, number, as_arrays) for field in fields]
    make = getattr(annotation, "_make", tuple)
    return lambda values: make([convert(value) for convert, value in zip(converters, values, strict=True)])


def _flat_view(value: Any, dtype: np.dtype[Any]) -> memoryview:
    if type(value) is not np.ndarray:
        value = np.asarray(memoryview(value) if isinstance(value, bytes) else value)
    if value.dtype != dtype:
        raise TypeError(f"expected an array of {dtype}, not of {value.dtype}")
    view = value.data
    if not view.c_contiguous:
        view = value.copy().data.toreadonly()  # A write to the copy would be lost.
    if view.ndim == 1 and view.format == dtype.char:
        return view
    raw: Any = view.cast("B") if view.nbytes else memoryview(bytearray())
    return raw.cast(dtype.char)


def _uncompiled(*_: Any) -> Any:
    return NotImplemented


class Routine(Generic[_Arguments, _Result]):
    def __init__(
        self, function: Callable[_Arguments, _Result], work: Work, number: np.dtype[Any] | None = None
    ) -> None:
        self.function, self.work, self.number = function, work, number
        # It returns NotImplemented unless the arguments are exactly as annotated.
        self.native: Callable[..., Any] = _uncompiled
        self._converters: dict[bool, Callable[[Any], Any]] = {}
        self._instances: dict[np.dtype[Any], Routine[_Arguments, _Result]] = {}

    def __call__(self, *arguments: _Arguments.args, **_: _Arguments.kwargs) -> _Result:
        if (result := self.native(*arguments)) is not NotImplemented:
            return result
        if self.is_compiled or not tiers.is_provided:
            return self.run_with(self.native if self.is_compiled else None, arguments)
        return tiers.get()(self, arguments)

    def __getitem__(self, number: np.dtype[Any]) -> "Routine[_Arguments, _Result]":
        """The one whose `Numbers` have this dtype."""
        return self._instances.get(number) or self._instances.setdefault(
            number, Routine(self.function, self.work, number)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.function.__module__, self.function.__name__, self.number)

    @property
    def is_compiled(self) -> bool:
        return self.native is not _uncompiled

    @property
    def group(self) -> list["Routine[..., Any]"]:
        """Those that are compiled with it: its module's, unless it has `Numbers`."""
        if self.number is not None:
            return [self]
        return [
            x
            for x in dict.fromkeys(x for x in self.function.__globals__.values() if isinstance(x, Routine))
            if x.function.__globals__ is self.function.__globals__
            and not any(annotation is Numbers for annotation in x.function.__annotations__.values())
        ]

    def run_with(self, code: Callable[..., Any] | None, arguments: Sequence[Any]) -> _Result:
        """The code is of the same kind as `native`. Python answers what it does not take."""
        result = code(*arguments) if code else NotImplemented
        if code and result is NotImplemented:
            result = code(*self._converted(arguments, True))
        return self.interpret(*arguments) if result is NotImplemented else result

    def interpret(self, *arguments: Any) -> _Result:
        function: Callable[..., _Result] = self.function
        return function(*self._converted(arguments, False))

    def _converted(self, arguments: Sequence[Any], as_arrays: bool) -> tuple[Any, ...]:
        if as_arrays not in self._converters:
            params = tuple(x for name, x in self.function.__annotations__.items() if name != "return")
            self._converters[as_arrays] = _converter(GenericAlias(tuple, params), self.number, as_arrays)
        return self._converters[as_arrays](arguments)


def _named(module: str, name: str, number: np.dtype[Any] | None) -> Routine[..., Any]:
    found = getattr(import_module(module), name)
    return found if number is None else found[number]


# It answers a call of a routine that is not compiled, and decides when to compile it.
Tiers: TypeAlias = Callable[[Routine[..., Any], Sequence[Any]], Any]
tiers = Provided[Tiers]()


def inlined(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a helper in an inner loop: native code has a copy of it for each call, however long it is."""
    vars(function)["is_inlined"] = True
    return function


def rare(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a helper that an inner loop seldom calls: native code keeps it out of the way."""
    vars(function)["is_inlined"] = False
    return function


def routine(function: Callable[_Arguments, _Result]) -> Routine[_Arguments, _Result]:
    """The size of the first argument is taken for the amount of work, so a large table should come later."""
    return Routine(function, lambda *arguments: _elements(arguments[:1]))


def routine_with_work(work: Work) -> Callable[[Callable[_Arguments, _Result]], Routine[_Arguments, _Result]]:
    """For one whose amount of work is something else."""
    return lambda function: Routine(function, work)


def _elements(argument: Any) -> int:
    if isinstance(argument, tuple | list):
        return sum(map(_elements, argument))
    return len(argument) if isinstance(argument, bytes | memoryview) else getattr(argument, "size", 0)
