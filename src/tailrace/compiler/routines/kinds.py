"""The types of a routine's values. Each is a fixed number of 64-bit words, in registers or in memory."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias, get_args, get_origin

import numpy as np

from tailrace.core.routines import U64, element_of, fields_of


class OutsideSubset(Exception):
    """A routine uses what the front end does not translate."""


class Scalar(Enum):
    BOOL = "bool"
    INT = "int"
    UNSIGNED = "U64"
    FLOAT = "float"


BOOL, INT, UNSIGNED, FLOAT = Scalar


@dataclass(frozen=True)
class ArrayOf:
    """Its words are the address, the length, and the length again or else 0 if it is read-only."""

    dtype: np.dtype[Any]


@dataclass(frozen=True)
class ListOf:
    """Its words are the address of the items' words, and the length."""

    item: "Kind"


@dataclass(frozen=True)
class TupleOf:
    fields: tuple["Kind", ...]
    named: Any = None  # the class of a NamedTuple


Kind: TypeAlias = Scalar | ArrayOf | ListOf | TupleOf
NOTHING = TupleOf(())
BYTES = ArrayOf(np.dtype(np.uint8))

_SCALARS: dict[Any, Kind] = {bool: BOOL, int: INT, U64: UNSIGNED, float: FLOAT, None: NOTHING}


def kind_of(annotation: Any, number: np.dtype[Any] | None) -> Kind:
    """`number` is what the routine's `Numbers` hold."""
    if (dtype := element_of(annotation, number)) is not None:
        return ArrayOf(dtype)
    if get_origin(annotation) is list:
        return ListOf(kind_of(get_args(annotation)[0], number))
    if (fields := fields_of(annotation)) is not None:
        named = None if get_origin(annotation) else annotation
        return TupleOf(tuple(kind_of(field, number) for field in fields), named)
    if annotation not in _SCALARS:
        raise OutsideSubset(f"the type {annotation}")
    return _SCALARS[annotation]


def element_kind(dtype: np.dtype[Any]) -> Scalar:
    return UNSIGNED if dtype == np.uint64 else {"b": BOOL, "f": FLOAT}.get(dtype.kind, INT)


def word_count(kind: Kind) -> int:
    if isinstance(kind, TupleOf):
        return sum(map(word_count, kind.fields))
    return 3 if isinstance(kind, ArrayOf) else 2 if isinstance(kind, ListOf) else 1
