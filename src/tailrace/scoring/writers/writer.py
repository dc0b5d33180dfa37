"""What the writers of all formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import BinaryIO, TypeAlias

from tailrace.core.errors import InvalidArgumentError
from tailrace.scoring.blocks import Column

# Some rows, by column. Numbers are booleans, integers, float32 or float64.
Table: TypeAlias = Mapping[str, Column]


class Writer(ABC):
    """It gets at least one table, and all have the same names. Only a lone table may have no rows."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    @abstractmethod
    def write(self, table: Table) -> None: ...

    def finish(self) -> None:  # noqa: B027
        """After the last table."""

    def close(self) -> None:  # noqa: B027
        """Whether or not it has finished. The stream stays open."""


def encoded(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def changed_column(name: str, what: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"column {name!r} changes its {what} from row to row, which the output's format cannot hold",
        fix="write JSON Lines instead, or leave it out with --key or --select",
    )
