"""How an op declares its attributes, and how a value is checked against the declaration.

Values are plain Python: int, float, bool, str, DType, a shape tuple, an array or a function, and
tuples of these. Strings that are not UTF-8 keep their bytes as surrogate escapes.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, listing
from tailrace.core.shapes import TensorShape

REQUIRED: Any = object()


@dataclass(frozen=True)
class Attr:
    """One attribute: `Attr("list(int)", default=(1, 1, 1, 1), minimum=4)`."""

    kind: str  # TensorFlow's spelling: int, float, bool, string, type, shape, tensor, func, list(...)
    default: Any = REQUIRED
    choices: tuple[Any, ...] | None = None
    minimum: int | None = None  # of an int, or of a list's length

    def check(self, name: str, value: Any) -> Any:
        """The value in its standard form."""
        is_list = self.kind.startswith("list(")
        convert = _CONVERTERS[self.kind[5:-1] if is_list else self.kind]
        try:
            if is_list and isinstance(value, str | bytes):
                raise TypeError
            items = tuple(map(convert, value if is_list else (value,)))
        except (TypeError, ValueError):
            raise InvalidArgumentError(f"attribute {name!r} must be of kind {self.kind}: {value!r}") from None
        for item in items if self.choices else ():
            if item not in (self.choices or ()):
                allowed = listing(map(str, self.choices or ()), most=30)
                raise InvalidArgumentError(f"attribute {name!r} is {item}, but must be one of {allowed}")
        if self.minimum is not None and (len(items) if is_list else items[0]) < self.minimum:
            what = "have a length of" if is_list else "be"
            raise InvalidArgumentError(
                f"attribute {name!r} is {value}, but must {what} at least {self.minimum}"
            )
        return items if is_list else items[0]


def _only(*kinds: type) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        if not isinstance(value, kinds):
            raise TypeError
        return kinds[0](value)

    return convert


def _text(value: Any) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else _only(str)(value)


def _function(value: Any) -> Any:
    if not hasattr(value, "name") or isinstance(value, DType):
        raise TypeError
    return value


def _tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        raise TypeError
    return value


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "int": operator.index,
    "float": _only(float, int, np.floating, np.integer),
    "bool": _only(bool, np.bool_),
    "string": _text,
    "type": dtypes.as_dtype,
    "shape": lambda value: TensorShape(value).lengths,
    "tensor": _tensor,
    "func": _function,
}


class Types:
    """The dtypes that a type attribute allows: `FLOATS | COMPLEX`, `INDEX.default(int32)`."""

    def __init__(self, *members: DType) -> None:
        self.members = tuple(dict.fromkeys(members))

    def __or__(self, other: "Types | DType") -> "Types":
        return Types(*self.members, *(other.members if isinstance(other, Types) else (other,)))

    def __sub__(self, other: "Types | DType") -> "Types":
        removed = other.members if isinstance(other, Types) else (other,)
        return Types(*(member for member in self.members if member not in removed))

    def default(self, dtype: DType) -> Attr:
        return Attr("type", dtype, self.members)

    def list(self, minimum: int | None = None) -> Attr:
        return Attr("list(type)", choices=self.members, minimum=minimum)


FLOATS = Types(dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)
COMPLEX = Types(dtypes.complex64, dtypes.complex128)
SIGNED = Types(dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64)
UNSIGNED = Types(dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64)
INTEGERS = SIGNED | UNSIGNED
INDEX = Types(dtypes.int32, dtypes.int64)
REAL = FLOATS | INTEGERS
NUMBERS = REAL | COMPLEX
ANY = Types(*dtypes.ALL)

_KINDS: dict[type, str] = {bool: "bool", int: "int", float: "float", str: "string"}


def choice(*choices: str, default: str = REQUIRED) -> Attr:
    return Attr("string", default, choices)


def as_attr(declaration: Any) -> Attr:
    """Expand the short forms: a set of types, a Python type (required) or a default value."""
    if isinstance(declaration, Attr):
        return declaration
    if isinstance(declaration, Types):
        return Attr("type", choices=declaration.members)
    if isinstance(declaration, type):
        return Attr(_KINDS[declaration])
    return Attr(_KINDS[type(declaration)], declaration)
