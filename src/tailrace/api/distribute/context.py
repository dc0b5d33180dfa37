"""Which strategy the calling code is under, and whether it speaks for one replica or for them all."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

from tailrace.core.process.with_blocks import set_to, setting


class Standpoint(NamedTuple):
    """Code is in a replica's context if it has one, and otherwise in the cross-replica context."""

    strategy: Any
    replica_context: Any = None
    updated_part: int | None = None  # Inside `update`, the number of the variable's part that it is for.


# None is the one replica of the default strategy.
standpoint: ContextVar[Standpoint | None] = setting("standpoint", None)


def standing_at(place: Standpoint | None) -> AbstractContextManager[None]:
    return set_to(standpoint, lambda _: place)
