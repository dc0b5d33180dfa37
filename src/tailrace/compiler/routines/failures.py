"""How native code raises an error: it notes a place and some locals, and Python evaluates what is there."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tailrace.compiler.routines.kinds import BOOL, FLOAT, INT, UNSIGNED, ArrayOf, Kind, ListOf, TupleOf

_C_TYPES: dict[Kind, Any] = {
    BOOL: ctypes.c_int64,
    INT: ctypes.c_int64,
    UNSIGNED: ctypes.c_uint64,
    FLOAT: ctypes.c_double,
}


class Failure(NamedTuple):
    """Its record is its number, followed by the words of its locals."""

    expression: str  # from a routine's source
    module: str = "builtins"
    locals: tuple[tuple[str, Kind], ...] = ()


OUT_OF_BOUNDS = Failure("IndexError('index out of bounds')")
READ_ONLY = Failure("TypeError('cannot modify read-only memory')")
DOES_NOT_FIT = Failure("ValueError('the array cannot hold this number')")
UNEQUAL_LENGTHS = Failure("ValueError('the arrays have different lengths')")
OUTSIDE_DOMAIN = Failure("ValueError('the operation is not defined for this number')")
OVERFLOW = Failure("OverflowError('the integer does not fit in 64 bits')")
DIVISION_BY_ZERO = Failure("ZeroDivisionError('division by zero')")


def raise_recorded(failures: Sequence[Failure], record: int) -> NoReturn:
    words = count(record, 8)
    failure = failures[_read(INT, words)]
    values = {name: _read(kind, words) for name, kind in failure.locals}
    raise eval(failure.expression, vars(sys.modules[failure.module]) | values)


def _read(kind: Kind, words: Iterator[int]) -> Any:
    if isinstance(kind, TupleOf):
        fields = [_read(field, words) for field in kind.fields]
        return kind.named(*fields) if kind.named else tuple(fields)
    if isinstance(kind, ListOf):
        items = count(_read(INT, words), 8)
        return [_read(kind.item, items) for _ in range(_read(INT, words))]
    if isinstance(kind, ArrayOf):
        address, length, _ = (_read(INT, words) for _ in range(3))
        # A copy, since the error may outlive the array.
        return np.frombuffer(ctypes.string_at(address, length * kind.dtype.itemsize), kind.dtype).data
    value = _C_TYPES[kind].from_address(next(words)).value
    return bool(value) if kind is BOOL else value
