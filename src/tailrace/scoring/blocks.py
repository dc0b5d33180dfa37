"""What is asked of a file, and the blocks of typed rows that it is read into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import OpError
from tailrace.core.strings import Strings, concatenate

Values: TypeAlias = Array | Strings
RowShape: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True)
class Field:
    """One value of each row.

    Without a dtype it is a key: one value as it is in the file, or several as the text of a JSON list.
    """

    name: str  # Of the file's column, unless there are `parts`.
    dtype: DType | None = None
    shape: RowShape = ()  # Of one row's value. A length of None may differ from row to row.
    is_optional: bool = False  # Otherwise a row without a value is refused.
    parts: tuple[str, ...] = ()  # Columns that each hold one element of the value, in row-major order.
    fill: float | bytes | None = None  # For each element of a fixed shape that a row lacks.
    takes_byte_range: bool = False  # Whether the model is seen to scale it from 0..255, as pixels.

    @property
    def varies(self) -> bool:
        return None in self.shape

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """The lengths that are known."""
        return tuple(length for length in self.shape if length is not None)


class Column(NamedTuple):
    """A field's values. Strings are always `Strings`.

    If the field's shape is fixed, `values` has the shape `(rows, *shape)`. If it varies, `values` is flat,
    and row k is `values[splits[k] : splits[k + 1]]` in the shape `shapes[k]`.
    """

    values: Values
    splits: Array | None = None
    shapes: Array | None = None
    is_missing: Array | None = None  # For each row. None if no row is. Their values mean nothing.
    is_literal: Array | None = None  # For each row of a key: whether its text is JSON, such as a number.

    def take(self, rows: Array) -> "Column":
        """The rows with these numbers."""
        shapes, is_missing, is_literal = (None if x is None else x[rows] for x in self[2:])
        if self.splits is None:
            return Column(take(self.values, rows), None, None, is_missing, is_literal)
        starts = self.splits[rows]
        counts = self.splits[rows + 1] - starts
        splits = np.concatenate([np.zeros(1, np.int64), np.cumsum(counts)])
        positions = np.repeat(starts - splits[:-1], counts) + np.arange(splits[-1])
        return Column(take(self.values, positions), splits, shapes, is_missing, is_literal)


def take(values: Values, positions: Array) -> Values:
    """Along the first axis."""
    return values.take(values.positions()[positions]) if isinstance(values, Strings) else values[positions]


def strings_of(texts: Sequence[bytes]) -> Strings:
    return Strings.of(np.fromiter(texts, object, len(texts)))


def joined(parts: Sequence[Values]) -> Values:
    """All their elements as one vector."""
    if texts := [part for part in parts if isinstance(part, Strings)]:
        return concatenate(texts)
    return np.concatenate([part.reshape((-1,)) for part in parts])


class Origin(NamedTuple):
    name: str  # Of the file, as it was given.
    unit: str  # What its places count, from 1: "line", "record", "row" or "image".
    files: Mapping[int, str] | None = None  # By place, where each row is a file.

    def describe(self, place: int) -> str:
        return self.files[place] if self.files else f"{self.unit} {place} of {self.name}"


class Refusal(NamedTuple):
    """A row that could not be read. The error names its place already."""

    place: int
    error: OpError


class Block(NamedTuple):
    """Consecutive rows of one file. There may be none."""

    origin: Origin
    places: Array  # int64, rising: one for each row.
    columns: list[Column]  # One for each field that was asked for.
    refusals: list[Refusal]  # In order. These rows are not in the columns.

    @property
    def rows(self) -> int:
        return len(self.places)
