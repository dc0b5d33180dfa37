"""What the readers of all formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from tailrace.core import dtypes
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, listing
from tailrace.scoring.blocks import Block, Field, Origin, RowShape

CHUNK_BYTES, CHUNK_ROWS = 1 << 20, 1 << 15  # About the most, unless a single row is longer.


class ColumnType(NamedTuple):
    """As the format states it, or for CSV and JSON as the first rows suggest. The shape is of one row."""

    dtype: DType | None = None
    shape: RowShape | None = None


class Chunk(NamedTuple):
    """Whole rows that are not parsed yet. It can be pickled."""

    data: Any
    place: int  # Of the first row.
    progress: float | None  # The share of the file that has been read with it, if that is known.


Parser: TypeAlias = Callable[[Chunk], Block]


def folded(name: str) -> str:
    """Names that differ only in case, or in spaces, hyphens and underscores, are taken for one.

    So is a name with the "# " that `numpy.savetxt` puts before a header.
    """
    return "_".join(name.casefold().removeprefix("# ").replace("-", " ").replace("_", " ").split())


def repeated_column(name: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"the file has the column {name!r} more than once", fix="rename all but one")


class Source(ABC):
    """An open file, or the images of a folder. It is read once, and then closed."""

    format: str
    origin: Origin
    columns: dict[str, ColumnType]  # In the file's order, and as the file spells them.
    main_column: str | None = None  # The one that is the row as a whole, where the format has that.
    is_only_header = False  # Its columns then have no rows to show their types.
    row_labels: tuple[str, ...] = ()  # Such as the index of pandas. They feed a model only by name.
    has_all_columns = True  # Otherwise they are those of the first rows, and later rows may have more.
    notes: tuple[str, ...] = ()  # What was assumed, for the user to see. Reading may add to them.

    @abstractmethod
    def chunks(self, fields: Sequence[Field]) -> Iterator[Chunk]: ...

    @abstractmethod
    def parser(self, fields: Sequence[Field]) -> Parser:
        """It can be pickled, and called from several threads at once."""

    def blocks(self, fields: Sequence[Field]) -> Iterator[Block]:
        return map(self.parser(fields), self.chunks(fields))

    def close(self) -> None:  # noqa: B027
        """Not every source holds something open."""

    def find(self, name: str) -> str | None:
        """The column that the name stands for."""
        if name in self.columns:
            return name
        alike = [column for column in self.columns if folded(column) == folded(name)]
        if len(alike) > 1:
            raise InvalidArgumentError(
                f"{name!r} could be any of the columns {listing(alike)}",
                fix=f"name one of them exactly {name!r}",
            ).at(self.origin.name)
        if not alike and "." in name and (found := self._member_type(name.split("."))) is not None:
            self.columns[name] = found
            return name
        return alike[0] if alike else None

    def _member_type(self, path: list[str]) -> ColumnType | None:
        """A member of a nested column becomes a column once it is asked for, as `user.age`."""
        return None

    def require(self, name: str) -> str:
        if (found := self.find(name)) is None:
            raise InvalidArgumentError(
                f"there is no column {name!r}; the columns are {listing(self.columns)}"
            ).at(self.origin.name)
        return found

    def columns_of(self, field: Field) -> list[str]:
        """Those that hold its value. There are none for an optional field that the file lacks."""
        names = field.parts or (field.name,)
        if field.is_optional and not any(map(self.find, names)):
            return []
        return [self.require(name) for name in names]

    def typed_columns(self, fields: Sequence[Field]) -> dict[str, str]:
        """The column for each name in the fields that has one, which must be of a suitable type."""
        found = {}
        for field in fields:
            for name, column in zip(field.parts or [field.name], self.columns_of(field), strict=False):
                self.check_type(column, field)
                found[name] = column
        return found

    def check_type(self, column: str, field: Field) -> None:
        found = self.columns[column].dtype
        wanted = field.dtype or found
        is_alike = found and wanted and (found is dtypes.string) == (wanted is dtypes.string)
        if not (found and wanted and is_alike) or (found.is_complex and not wanted.is_complex):
            raise InvalidArgumentError(
                f"column {column!r} holds {found.name if found else 'neither plain numbers nor text'}"
                + (f", but {wanted.name} is needed" if wanted else ""),
                fix="convert the column, or choose another",
            ).at(self.origin.name)
