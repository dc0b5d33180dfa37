"""Where the members of a collective op meet: the threads of one context, and through `peers`, processes.

A member that is cancelled or runs out of time withdraws, so a failure leaves nothing behind. No wait
is without an end.
"""

import os
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Protocol

import numpy as np

from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array
from tailrace.core.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    OpError,
    UnimplementedError,
    fresh,
)
from tailrace.core.process.locks import Condition

MERGES = {"Min": np.minimum, "Max": np.maximum, "Mul": np.multiply, "Add": np.add}
_TIMEOUT_VARIABLE, _DEFAULT_TIMEOUT = "TAILRACE_COLLECTIVE_TIMEOUT", "300"
_SECONDS_BETWEEN_CHECKS = 0.02


@dataclass(frozen=True, slots=True)
class Collective:
    """What all its members must agree on."""

    kind: str  # "Gather", "Broadcast" or one of MERGES
    group_size: int
    group_key: int
    instance_key: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __str__(self) -> str:
        keys = f"group {self.group_key} of {self.group_size}, instance {self.instance_key}"
        return f"{self.kind} of {self.dtype}{list(self.shape)} ({keys})"


class Peers(Protocol):
    """The processes of a job. Each has as many members of a group as the others."""

    size: int

    def exchange(self, what: Collective, values: Sequence[Array], seconds: float) -> Array:
        """The result over all processes, from the values of this one's members."""

    def abort(self, error: OpError) -> None: ...


@dataclass(eq=False)
class CollectiveLaunch:
    """One op or call that runs on `width` devices at once."""

    width: int
    is_short: bool = False  # One of them has ended.


@dataclass
class _Meeting:
    what: Collective
    values: dict[Any, Array | None] = field(default_factory=dict)  # by the members' order
    outcome: Array | OpError | None = None
    is_open: bool = True


class Exchange:
    def __init__(self) -> None:
        self.peers: Peers | None = None
        self._meetings: dict[Hashable, _Meeting] = {}
        self._changed = Condition()
        self._abortion: OpError | None = None

    def abort(self, error: OpError) -> None:
        """Pending and later collectives fail with the error, in other processes too. The first one stays."""
        if not isinstance(error, OpError):
            cause = f"collectives are aborted with one of tr.errors, not with {error!r}"
            raise InvalidArgumentError(cause).also(TypeError)
        with self._changed:
            self._abortion = self._abortion or fresh(error)
            self._changed.notify_all()
        if self.peers:
            self.peers.abort(error)

    def join(self, what: Collective, value: Array | None, timeout: float) -> Array:
        """The value is None for one that receives a broadcast. A timeout of 0 means the default."""
        seconds, launch, count = (
            timeout if timeout > 0 else default_timeout(),
            member.launch,
            self._count(what),
        )
        # A group that is all in one launch cannot be confused with that of another thread's launch.
        launch = launch if launch and launch.width == count else None
        key, order = (
            (launch, what.group_key, what.instance_key),
            (member.cpu, member.seat, threading.get_ident()),
        )
        with self._changed:
            if self._abortion:
                raise fresh(self._abortion)
            meeting = self._meetings.setdefault(key, _Meeting(what))
            meeting.values[order] = value
            if meeting.what != what:
                self._close(key, meeting, disagreement(meeting.what, what))
            elif len(meeting.values) == count:
                self._close(key, meeting, None)
            else:
                try:
                    self._wait(meeting, launch, count, seconds)
                finally:
                    if meeting.is_open:
                        del meeting.values[order]
                        if not meeting.values:
                            del self._meetings[key]
        if meeting.outcome is None:
            self._conclude(meeting, count, seconds)
        if isinstance(meeting.outcome, OpError):
            raise fresh(meeting.outcome)
        return meeting.outcome  # type: ignore[return-value]

    def _count(self, what: Collective) -> int:
        """How many members are in this process."""
        size, width = what.group_size, member.launch.width if member.launch else 1
        if size < 1:
            raise InvalidArgumentError(f"group_size is {size}, but must be positive")
        if self.peers is None or self.peers.size == 1 or size <= width:
            return size
        if size != width * self.peers.size:
            raise UnimplementedError(
                f"a group of {size} is neither within this process nor in all {self.peers.size} of the job",
                fix=f"use the group size {width * self.peers.size}",
            )
        return width

    def _close(self, key: Hashable, meeting: _Meeting, outcome: OpError | None) -> None:
        del self._meetings[key]
        meeting.is_open, meeting.outcome = False, outcome
        self._changed.notify_all()

    def _wait(self, meeting: _Meeting, launch: CollectiveLaunch | None, count: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while meeting.outcome is None:
            if meeting.is_open:  # After that, the last to come answers for all, in bounded time.
                is_short = launch and launch.is_short  # Read first: one that fails cancels before it ends.
                if self._abortion:
                    raise fresh(self._abortion)
                check_cancelled()
                if is_short:
                    raise FailedPreconditionError(
                        f"a component of the parallel device ended without joining {meeting.what}",
                        fix="run the same collectives, with the same keys, on every component",
                    )
                if time.monotonic() > deadline:
                    raise late(f"{len(meeting.values)} of {count} members joined {meeting.what}", seconds)
            self._changed.wait(_SECONDS_BETWEEN_CHECKS)

    def _conclude(self, meeting: _Meeting, count: int, seconds: float) -> None:
        what, outcome = meeting.what, meeting.outcome
        values = [x for order in sorted(meeting.values) if (x := meeting.values[order]) is not None]
        try:
            if self.peers and count < what.group_size:
                outcome = self.peers.exchange(what, values, seconds)
            else:
                outcome = combined(what, values)
        except OpError as error:
            outcome = error
        finally:
            with self._changed:
                meeting.outcome = InternalError(f"a member of {what} failed") if outcome is None else outcome
                self._changed.notify_all()


def combined(what: Collective, values: Sequence[Array]) -> Array:
    """A new array, since a member's value may lie in memory that is used again."""
    if what.kind == "Gather":
        return np.concatenate(values)
    if what.kind == "Broadcast":
        check_one_sender(what, len(values))
    return np.asarray(reduce(MERGES[what.kind], values)) if len(values) > 1 else values[0].copy()


def check_one_sender(what: Collective, senders: int) -> None:
    if senders != 1:
        raise InvalidArgumentError(f"{what} has {senders} senders, but needs one")


def disagreement(one: object, other: object) -> OpError:
    return InvalidArgumentError(
        f"the members of a collective disagree: one runs {one}, and another {other}",
        fix="run the same collectives in the same order everywhere, on tensors of one shape and type",
    )


def late(what: str, seconds: float) -> OpError:
    return DeadlineExceededError(
        f"only {what} within {seconds:g} s",
        fix=f"run all members at once; if some are just slow, raise the timeout or {_TIMEOUT_VARIABLE}",
    )


def default_timeout() -> float:
    text = os.environ.get(_TIMEOUT_VARIABLE) or _DEFAULT_TIMEOUT
    try:
        if (seconds := float(text)) > 0:
            return seconds
    except ValueError:
        pass
    raise InvalidArgumentError(f"{_TIMEOUT_VARIABLE} is {text!r}, but must be a positive number of seconds")


default_exchange = Exchange()


class _Member(threading.local):
    """Whom the calling thread's kernels stand for. Members are ordered by CPU, and then by seat."""

    exchange = default_exchange
    cpu = 0
    launch: CollectiveLaunch | None = None
    seat: tuple[int, ...] = ()  # its component's number in each parallel device, from the outermost


member = _Member()


@contextmanager
def acting_as(**fields: Any) -> Iterator[None]:
    before = {name: getattr(member, name) for name in fields}
    vars(member).update(fields)
    try:
        yield
    finally:
        vars(member).update(before)
