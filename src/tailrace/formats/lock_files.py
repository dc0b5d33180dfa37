"""A lock, made of files, between the threads, processes and machines that save to one name.

    lock_files.while_held(index, publish)

A saver puts a claim, a hidden file with a name of its own, beside that name. Then it lists the folder,
and goes ahead once it sees no other claim. Of two that see each other, the later withdraws for a while.
This needs no `flock` and no conditional writes, only a listing that shows what was written before it. So
it works alike on a disk, in a bucket, and on a network file system whose locks end at the machine.

A claim is void once its process is known to have ended, or has not renewed it for LEASE_SECONDS, and
whoever finds it so removes it. A saver that was only frozen learns that from `require_held`.
"""

import hashlib
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from tailrace.core.errors import AbortedError, OpError
from tailrace.core.process.threads import POOL
from tailrace.core.process.with_blocks import call_with
from tailrace.formats import files
from tailrace.formats.file_types import Revision, lock_checker
from tailrace.formats.files import AnyPath

LEASE_SECONDS = 30.0
_RENEWALS_PER_LEASE = 6
_LONGEST_NAME_BYTES = 180
# The name, and then the time of arrival, the machine, the process and a random number.
_CLAIM = re.compile(r"\.(.*)\.([0-9a-f]{16})-([0-9a-f]{12})-([0-9]{1,9})-[0-9a-f]{8}\.lock", re.DOTALL)

_claims: dict[str, "_Claim"] = {}  # Those of this process, by name.


def while_held(path: AnyPath, action: Callable[[], object], *, wait: bool = True) -> None:
    """Call `action` while no other that names this path is running. The path's folder must exist.

    Without `wait`, it is not called if another holds the lock. This is no context manager, since Ctrl-C
    can come between the start of one that is written in Python and the block that would end it.
    """
    queue = _Queue(path)

    def go_if_first(claim: _Claim) -> bool:
        while rivals := queue.rivals(claim):
            if not wait or min(rivals) < claim.rank:
                return False
            queue.pause()
        if queue.has_waited:
            require_held()
        call_with(lock_checker, check_when_overdue, action)
        return True

    while not (claim := _Claim(path, queue.arrival)).hold(go_if_first) and wait:
        queue.pause()
        while any(rank < claim.rank for rank in queue.rivals(claim)):
            queue.pause()


def require_held() -> None:
    """Call this before each step that would harm a saver who has taken over."""
    _require(_held())


def check_when_overdue() -> Callable[[], None] | None:
    """A `require_held` for any thread to call on this one's behalf, which is free while renewals succeed."""
    held = [claim for claim in _held() if claim.renewed]
    return (
        (lambda: _require(x for x in held if time.time() - x.renewed > LEASE_SECONDS / 2)) if held else None
    )


def _held() -> list["_Claim"]:
    return [claim for claim in list(_claims.values()) if claim.is_this_threads]


def _require(claims: Iterable["_Claim"]) -> None:
    for claim in claims:
        if files.revision(claim.path) is None:
            raise AbortedError(
                f"the lock on {claim.subject} was lost: its folder was removed, "
                f"or another save took over after this one had been silent for {LEASE_SECONDS:g} s",
                fix="save again",
            )


def claimed_name(name: str) -> str | None:
    """What a file of this name is a claim to, if it is one."""
    return match[1] if (match := _CLAIM.fullmatch(name)) else None


def _shortened(name: str) -> str:
    if len(whole := os.fsencode(name)) <= _LONGEST_NAME_BYTES:
        return whole.decode(errors="ignore")
    digest = hashlib.sha256(os.fsencode(name.casefold())).hexdigest()[:16]
    return whole[: _LONGEST_NAME_BYTES - len(digest)].decode(errors="ignore") + digest


class _Claim:
    def __init__(self, subject: AnyPath, arrival: int) -> None:
        self.subject, self._process = subject, os.getpid()
        self.rank = f"{arrival:016x}-{_machine()}-{os.getpid()}-{os.urandom(4).hex()}.lock"
        self.path = subject.with_name(f".{_shortened(subject.name)}.{self.rank}")
        self.user: int | None = None  # The thread, while it holds the claim.
        self.renewed = 0.0  # By the wall clock, which goes on while a machine sleeps.

    @property
    def is_this_threads(self) -> bool:
        return (self._process, self.user) == (os.getpid(), threading.get_ident())

    def hold(self, use: Callable[["_Claim"], bool]) -> bool:
        """Another thread renews the claim and removes it, where Ctrl-C cannot cut that short."""
        keeper, in_use = None, threading.Lock()
        try:
            with in_use:
                keeper = POOL.try_submit(self._keep, in_use)
                self.user, _claims[self.path.name] = threading.get_ident(), self
                self._write(b"")
                return use(self)
        finally:
            self.user = None
            if self._process == os.getpid():  # A child leaves it to its parent.
                keeper.result() if keeper else self._remove()

    def _keep(self, in_use: threading.Lock) -> None:
        while not in_use.acquire(timeout=LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(OpError):
                if files.revision(self.path):  # One that was found void must not come back.
                    self._write(os.urandom(8))
        self._remove()

    def _write(self, contents: bytes) -> None:
        began = time.time()
        files.overwrite_bytes(self.path, contents)
        self.renewed = began

    def _remove(self) -> None:
        files.discard(self.path)
        _claims.pop(self.path.name, None)


class _Queue:
    """The other claims to a name, as one saver sees them over time."""

    def __init__(self, subject: AnyPath) -> None:
        self.arrival, self.has_waited = time.time_ns(), False
        self._subject, self._began = subject, time.monotonic()
        self._first_seen: dict[tuple[str, Revision], float] = {}

    def pause(self) -> None:
        self.has_waited = True
        time.sleep(min(0.001 + (time.monotonic() - self._began) / 16, 1))

    def rivals(self, own: _Claim) -> list[str]:
        """The ranks of those that are not void."""
        name, ranks = _shortened(self._subject.name).casefold(), []  # The file system may ignore case.
        for match in filter(None, map(_CLAIM.fullmatch, files.all_names_in(self._subject.parent))):
            if match[1].casefold() == name and match[0] != own.path.name:
                path = self._subject.with_name(match[0])
                if self._is_void(path, match[3], int(match[4]), own):
                    files.discard(path)
                else:
                    ranks.append(match[0][match.start(2) :])
        return ranks

    def _is_void(self, path: AnyPath, machine: str, process: int, own: _Claim) -> bool:
        if (machine, process) == (_machine(), os.getpid()):
            if (claim := _claims.get(path.name)) and claim.is_this_threads:
                raise AbortedError(
                    f"{self._subject} is being written by the code that this call has interrupted",
                    fix="let a signal handler set a flag, and save once it has returned",
                )
            return claim is None or claim.user is None
        if machine == _machine() and _has_ended(process):
            return True
        if (revision := files.revision(path)) is None:
            return True
        now = time.monotonic()
        silence = now - self._first_seen.setdefault((path.name, revision), now)
        if revision.modified and (ours := files.revision(own.path)):  # Both times are by the store's clock.
            silence = max(silence, (ours.modified - revision.modified) / 1e9)
        return silence > LEASE_SECONDS


@cache
def _machine_of(process: int) -> str:
    marks = [socket.gethostname()]
    with suppress(OSError):
        marks += Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:12]


def _machine() -> str:
    """The same for two processes only if a process id means the same to both."""
    return _machine_of(os.getpid())


def _has_ended(process: int) -> bool:
    if os.name != "posix":  # There, signal 0 is no question but an order.
        return False
    try:
        os.kill(process, 0)
        return Path(f"/proc/{process}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    except OSError as error:
        return isinstance(error, ProcessLookupError)
