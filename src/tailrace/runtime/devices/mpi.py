"""Collectives between the processes of an MPI job.

MPI matches calls by their order alone, trusts their sizes, and waits for ever. So the processes first
compare what they are about to do, every call is a polled one, and a process that ends or aborts tells the
others. A call that has been given up cannot be withdrawn, so all later ones fail too.
"""

import atexit
import ctypes
import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array
from tailrace.core.errors import (
    AbortedError,
    DeadlineExceededError,
    OpError,
    UnavailableError,
    exception_type_from_error_code,
    fresh,
)
from tailrace.core.process.extras import require
from tailrace.core.process.locks import new_lock
from tailrace.ops.control.collective_groups import (
    Collective,
    check_one_sender,
    combined,
    default_timeout,
    disagreement,
    late,
)

_DESCRIPTION_BYTES, _DIGEST_BYTES, _NOTICE_BYTES = 175, 16, 4096
_HEADER_BYTES = 1 + _DIGEST_BYTES + _DESCRIPTION_BYTES
_MOST_BYTES = 1 << 28  # in one call, whose counts may be limited to 32 bits
_SECONDS_FOR_OUTPUT = 1.0  # On an abort, the launcher drops whatever it has not yet passed on.
_SECONDS_BEFORE_YIELDING, _SECONDS_SPUN, _LONGEST_SLEEP = 0.00005, 0.002, 0.005


class MpiPeers:
    def __init__(self, communicator: Any = None, timeout: float = 0) -> None:
        """All processes make it together. It has a communicator of its own, so users' messages stay apart."""
        self._mpi = require("mpi4py.MPI", "running under MPI")
        given = self._mpi.COMM_WORLD if communicator is None else communicator
        self.rank: int = given.rank
        self.size: int = given.size
        self._turn = new_lock()
        self._done = 0  # collectives so far
        self._failure: OpError | None = None
        self._leavers: dict[int, int] = {}  # How many collectives each had done when it left.
        self._unfinished: list[Any] = []  # Requests, with the memory that MPI may yet use.
        self._process = os.getpid()
        self._communicator, request = given.Idup()
        atexit.register(self._leave)
        seconds, start = timeout or default_timeout(), time.monotonic()
        while not request.Test():
            if time.monotonic() - start > seconds:
                self._unfinished.append(request)
                self._failure = late(f"some of the {self.size} processes joined the job", seconds)
                raise fresh(self._failure)
            time.sleep(_SECONDS_SPUN)

    def exchange(self, what: Collective, values: Sequence[Array], seconds: float) -> Array:
        deadline = time.monotonic() + seconds

        def run(start: Callable[..., Any], *arguments: Any, is_busy: bool = True) -> None:
            self._finish(start(*arguments), arguments, what, (deadline, seconds), is_busy)

        with self._turn:
            if self._failure:
                raise fresh(self._failure)
            header, headers = _header(what, len(values)), np.empty((self.size, _HEADER_BYTES), np.uint8)
            run(self._communicator.Iallgather, header, headers, is_busy=False)
            try:
                if (differing := np.flatnonzero((headers[:, 1:] != headers[0, 1:]).any(axis=1))).size:
                    raise disagreement(_described(headers, 0), _described(headers, differing[0]))
                if what.kind == "Broadcast":
                    check_one_sender(what, int(headers[:, 0].sum()))
                    return self._broadcast(run, what, values, int(headers[:, 0].argmax()))
                mine = values[0] if len(values) == 1 else combined(what, values)
                if what.kind == "Add" and what.dtype.itemsize >= 4:
                    return self._sum(run, mine)
                # MPI lacks halves, and its minima and maxima differ between processes if there is a NaN.
                return combined(what, self._gather(run, mine))
            finally:
                self._done += 1

    def _broadcast(
        self, run: Callable[..., None], what: Collective, values: Sequence[Array], root: int
    ) -> Array:
        result = values[0].copy() if values else np.empty(what.shape, what.dtype)
        for piece in _pieces(result):
            run(self._communicator.Ibcast, piece.view(np.uint8), root)
        return result

    def _sum(self, run: Callable[..., None], mine: Array) -> Array:
        result = np.empty(mine.shape, mine.dtype)
        for given, total in zip(_pieces(mine), _pieces(result), strict=True):
            run(self._communicator.Iallreduce, given, total, self._mpi.SUM)
        return result

    def _gather(self, run: Callable[..., None], mine: Array) -> list[Array]:
        columns = [np.empty((self.size, 0), mine.dtype)]
        for piece in _pieces(mine):
            columns.append(np.empty((self.size, piece.size), mine.dtype))
            run(self._communicator.Iallgather, piece.view(np.uint8), columns[-1].view(np.uint8))
        return [row.reshape(mine.shape) for row in np.concatenate(columns, axis=1)]

    def _finish(
        self, request: Any, buffers: Any, what: Collective, limit: tuple[float, float], is_busy: bool
    ) -> None:
        """Data moves only while MPI is polled, so a transfer sleeps later than a wait for the others."""
        start, spun = time.monotonic(), 1.0 if is_busy else _SECONDS_SPUN
        try:
            while not request.Test():
                if (waited := time.monotonic() - start) > _SECONDS_SPUN:
                    self._check_peers()
                    check_cancelled()
                    if start + waited > limit[0]:
                        raise late(f"some of the {self.size} processes joined {what}", limit[1])
                if waited > spun:
                    time.sleep(min(waited / 20, _LONGEST_SLEEP))
                elif waited > _SECONDS_BEFORE_YIELDING and hasattr(os, "sched_yield"):
                    os.sched_yield()  # The peer may be waiting for this very core.
        except BaseException as error:
            self._unfinished.append((request, buffers))
            self.abort(error if isinstance(error, OpError) else AbortedError(f"it was stopped by {error!r}"))
            raise

    def _check_peers(self) -> None:
        status = self._mpi.Status()
        while self._communicator.Iprobe(status=status):
            self._communicator.Recv(text := bytearray(status.Get_count()), source=status.source)
            match json.loads(text):
                case int(done):
                    self._leavers[status.source] = done
                case [code, cause] if not self._failure:
                    self._failure = exception_type_from_error_code(code)(cause).at(f"process {status.source}")
        for rank, done in self._leavers.items():
            if done <= self._done and not self._failure:
                self._failure = UnavailableError(f"process {rank} has ended without joining the collective")
        if self._failure:
            raise fresh(self._failure)

    def abort(self, error: OpError) -> None:
        if not self._failure:
            self._failure = fresh(error)
            self._tell([error.error_code, error.cause[: _NOTICE_BYTES // 12]])

    def _tell(self, notice: Any) -> None:
        text = json.dumps(notice).encode()
        for rank in set(range(self.size)) - {self.rank}:
            self._unfinished.append((self._communicator.Isend(text, rank), text))

    def _leave(self) -> None:
        if os.getpid() != self._process or self._mpi.Is_finalized():
            return
        if isinstance(self._failure, DeadlineExceededError):  # Finalizing would wait for the stuck one.
            print("tailrace: ending the MPI job, since a process did not answer", file=sys.stderr, flush=True)
            sys.stdout.flush()
            time.sleep(_SECONDS_FOR_OUTPUT)
            self._mpi.COMM_WORLD.Abort(1)
        if not self._failure:
            self._tell(self._done)
        # MPI is finalized after Python has freed its objects, and may write to these until then.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._unfinished))


def _header(what: Collective, count: int) -> Array:
    """How many values the process has, and then what all must agree on."""
    text = str(what).encode()
    digest = hashlib.blake2b(text, digest_size=_DIGEST_BYTES).digest()
    described = text[:_DESCRIPTION_BYTES].ljust(_DESCRIPTION_BYTES)
    return np.frombuffer(bytes([min(count, 2)]) + digest + described, np.uint8)


def _described(headers: Array, rank: Any) -> str:
    return f"{headers[rank, -_DESCRIPTION_BYTES:].tobytes().decode().rstrip()} in process {rank}"


def _pieces(array: Array) -> list[Array]:
    flat, step = array.ravel(), _MOST_BYTES // array.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]
