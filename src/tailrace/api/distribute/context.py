"""Which strategy the calling code is under, and whether it speaks for one replica or for them all."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

from tailrace.core.process.with_blocks import set_to, setting


class Standpoint(NamedTuple):
    """Code is in a replica's context if it has one, and otherwise in the cross-replica context."""

    strategy: Any
    replica_context: Any = None


class Part(NamedTuple):
    """The part that each distributed variable stands for. A trace holds it, and so serves no other."""

    strategy: Any
    number: int
    is_replica: bool = False  # Otherwise a write reaches only this part, whatever the aggregation.


# None is the one replica of the default strategy.
standpoint: ContextVar[Standpoint | None] = setting("standpoint", None)
# None outside the replicas and updates of a mirrored strategy.
active_part: ContextVar[Part | None] = setting("active part", None)


def replica_count() -> int:
    """That of the current strategy."""
    return 1 if (here := standpoint.get()) is None else here.strategy.num_replicas_in_sync


def standing_at(place: Standpoint | None) -> AbstractContextManager[None]:
    return set_to(standpoint, lambda _: place)


def acting_on(part: Part) -> AbstractContextManager[None]:
    return set_to(active_part, lambda _: part)


def undistributed() -> AbstractContextManager[None]:
    """Inside this block a distributed variable is just its first part, as in a SavedModel."""
    return acting_on(Part(None, 0))
