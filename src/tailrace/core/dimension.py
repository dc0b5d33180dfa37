"""TF1's `Dimension`: one length of a shape, which may be unknown.

A known one is also an `int`, so that it goes wherever a length does.
"""

import operator
from collections.abc import Callable
from numbers import Integral
from typing import Any

from tailrace.core.errors import invalid


class Dimension:
    """Arithmetic on an unknown one gives another, and a comparison gives None."""

    def __new__(cls, value: Any) -> "Dimension":
        if (value := dimension_value(value)) is None:
            return object.__new__(Dimension)
        if (length := operator.index(value)) < 0:
            raise invalid(f"a dimension cannot be negative, as {length} is")
        return int.__new__(_Known, length)

    @property
    def value(self) -> int | None:
        return int.__index__(self) if isinstance(self, int) else None

    def is_compatible_with(self, other: Any) -> bool:
        return None in (values := {self.value, Dimension(other).value}) or len(values) == 1

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise invalid(f"the dimensions {self} and {other} are not compatible")

    def merge_with(self, other: Any) -> "Dimension":
        self.assert_is_compatible_with(other)
        return Dimension(other if self.value is None else self)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dimension, (self.value,)

    def __str__(self) -> str:
        return "?" if self.value is None else str(self.value)

    def __repr__(self) -> str:
        return f"Dimension({self.value})"


class _Known(Dimension, int):
    pass


def dimension_value(dimension: Any) -> Any:
    """A number or None, whichever kind of shape the dimension came from."""
    return dimension.value if isinstance(dimension, Dimension) else dimension


def _method(apply: Callable[[Any, Any], Any], finish: Callable[[Any], Any], swap: bool = False) -> Any:
    def method(self: Dimension, other: Any) -> Any:
        if other is not None and not isinstance(other, Dimension | Integral):
            return NotImplemented
        a, b = self.value, dimension_value(other)
        return finish(None if a is None or b is None else apply(b, a) if swap else apply(a, b))

    return method


def _length(result: int | None) -> Any:
    return result if result is not None and result < 0 else Dimension(result)


for _name in ("add", "sub", "mul", "floordiv", "mod"):
    setattr(Dimension, f"__{_name}__", _method(getattr(operator, _name), _length))
    setattr(Dimension, f"__r{_name}__", _method(getattr(operator, _name), _length, swap=True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Dimension, f"__{_name}__", _method(getattr(operator, _name), lambda result: result))
