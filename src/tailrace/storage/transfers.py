"""Fetch many ranges of a file at once, check what arrives, and report progress."""

import hashlib
import os
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import google_crc32c

from tailrace.core.errors import CancelledError, DataLossError, redact
from tailrace.core.process.threads import POOL, fulfil
from tailrace.storage.caches import Fetch
from tailrace.storage.plugin import Stat

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
# Hears, from any thread, of a path without its secrets, more bytes expected of it, and more bytes moved.
Listener: TypeAlias = Callable[[str, int, int], object]

PARALLEL_REQUESTS = 16
_LEAST_REQUEST_BYTES, _MOST_REQUEST_BYTES = 1 << 22, 1 << 25
_REQUESTS_PER_FILE = 8  # While they stay within those sizes.
_MOST_GAP_BYTES = 1 << 16  # Unwanted bytes cost less than another request, up to here.

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
# If set, it is called before each request that may change an object, and raises to call that off.
permit: ContextVar[Callable[[], None] | None] = ContextVar("permit", default=None)


@contextmanager
def watching(listener: Listener) -> Iterator[None]:
    """Call `listener(path, more_expected, more_done)` as this thread's downloads and uploads advance."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def reporter(path: str | os.PathLike[str], expected: int) -> Callable[[int], object]:
    """Announce a transfer, and give the function by which any thread reports bytes of it."""
    if (listener := _listener.get()) is None:
        return lambda done: None
    listener(shown := redact(os.fspath(path)), expected, 0)
    return lambda done: listener(shown, 0, done)


@contextmanager
def _started(
    jobs: Iterable[Callable[[], _Result]], most: int = PARALLEL_REQUESTS, *, join: bool = False
) -> Iterator[list[Future[_Result]]]:
    """Run the jobs in order, several at a time. Those that have not begun when the block ends never do.

    With `join`, its end waits for the others, even after Ctrl-C. A second Ctrl-C gives up on them.
    """
    waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque((Future(), job) for job in jobs)
    answers = [answer for answer, _ in waiting]

    def take_each() -> Iterator[tuple[Future[Any], Callable[[], Any]]]:
        with suppress(IndexError):
            while True:
                yield waiting.popleft()

    def work() -> None:
        for answer, job in take_each():
            fulfil(answer, job, ())

    try:
        for started in range(min(len(answers), most)):
            if not POOL.try_submit(work):
                if not started:
                    work()
                break
        yield answers
    finally:
        for answer, _ in take_each():
            answer.cancel()
        for answer in answers if join else ():
            if not answer.cancelled():
                answer.exception()


def in_parallel(
    action: Callable[[_Item], _Result],
    items: Iterable[_Item],
    most: int = PARALLEL_REQUESTS,
    *,
    only_reads: bool = False,
) -> list[_Result]:
    """After a failure no more are begun, and it is raised once those under way have ended.

    So is Ctrl-C, unless the action only reads: a write must not land after the caller has cleaned up.
    """
    failures: list[BaseException] = []
    outer_permit = permit.get()

    def require_wanted() -> None:
        if failures:
            raise CancelledError("the transfer that this request belongs to has ended")
        if outer_permit:
            outer_permit()

    def attempt(item: _Item) -> Any:
        (context := copy_context()).run(permit.set, require_wanted)
        try:
            return None if failures else context.run(action, item)
        except Exception as error:
            failures.append(error)
            return None

    with _started((partial(attempt, item) for item in items), most, join=not only_reads) as answers:
        try:
            results = [answer.result() for answer in answers]
        except BaseException as error:
            failures.append(error)
            raise
    if failures:
        raise failures[0]
    return results


@dataclass(slots=True)
class _RangeRequest:
    start: int
    end: int
    unread: int  # Of the wanted bytes. When none is left, the answer is dropped.
    answer: Future[bytes] | None = None


class Download:
    """Spans of one file, each an offset and a size, that are fetched in the background to be read once."""

    def __init__(self, path: str | os.PathLike[str], fetch: Fetch, spans: Iterable[tuple[int, int]]) -> None:
        self._requests = _plan(spans)
        self._starts = [request.start for request in self._requests]
        self._fetch = fetch
        self._report = reporter(path, sum(request.end - request.start for request in self._requests))
        self._failure: BaseException | None = None

    def _get(self, request: _RangeRequest) -> bytes:
        size = request.end - request.start
        if self._failure:  # Each request that is still waiting would take as long again to fail.
            raise self._failure
        try:
            data = self._fetch(request.start, size)
        except BaseException as error:
            self._failure = error
            raise
        self._report(size)
        return data

    def _covering(self, offset: int, size: int) -> list[_RangeRequest] | None:
        found, at, end = [], bisect_right(self._starts, offset) - 1, offset + size
        while offset < end:
            if not 0 <= at < len(self._requests):
                return None
            request = self._requests[at]
            if not request.start <= offset < request.end or request.answer is None:
                return None
            found.append(request)
            offset, at = request.end, at + 1
        return found

    def covers(self, offset: int, size: int) -> bool:
        return self._covering(offset, size) is not None

    def take(self, offset: int, size: int) -> Iterator[memoryview]:
        """The parts of a span that it covers, as they arrive."""
        for request in self._covering(offset, size) or ():
            if request.answer:
                first, last = max(offset - request.start, 0), offset + size - request.start
                part = memoryview(request.answer.result())[first:last]
                request.unread -= len(part)
                if request.unread <= 0:
                    request.answer = None
                yield part


def _plan(spans: Iterable[tuple[int, int]]) -> list[_RangeRequest]:
    """Join neighbours, and cut what is long."""
    ordered = sorted(set(spans))
    share = -(-sum(size for _, size in ordered) // _REQUESTS_PER_FILE)
    most = min(max(share, _LEAST_REQUEST_BYTES), _MOST_REQUEST_BYTES)
    requests: list[_RangeRequest] = []
    for start, size in ordered:
        end, start = start + size, max(start, requests[-1].end) if requests else start
        while start < end:
            last = requests[-1] if requests else None
            if not last or start - last.end > _MOST_GAP_BYTES or start - last.start >= most:
                requests.append(last := _RangeRequest(start, start, 0))
            last.end = min(end, last.start + most)
            last.unread += last.end - start
            start = last.end
    return requests


@contextmanager
def running(downloads: Iterable[Download]) -> Iterator[None]:
    """Requests that have not begun when the block ends never do."""
    requests = [(download, request) for download in downloads for request in download._requests]
    with _started(partial(download._get, request) for download, request in requests) as answers:
        for _, request in reversed(requests):
            request.answer = answers.pop()  # Only the request holds it, so it is freed once it is read.
        yield


def fetch_span(path: str | os.PathLike[str], fetch: Fetch, offset: int, size: int) -> bytes:
    if size <= _LEAST_REQUEST_BYTES:
        report = reporter(path, size)
        data = fetch(offset, size) if size else b""
        report(size)
        return data
    with running([download := Download(path, fetch, [(offset, size)])]):
        return b"".join(download.take(offset, size))


class Digest:
    """The checksum of a file that is read from its start, to compare with the one that its store keeps."""

    def __init__(self, path: object, version: Stat) -> None:
        self._path, self._expected, self._length = path, version.checksum, version.length
        is_md5 = version.checksum and version.checksum[0] == "md5"
        self._md5, self._crc = hashlib.md5(usedforsecurity=False) if is_md5 else None, 0
        self._end = 0  # Of the bytes that have been added.

    def add(self, offset: int, data: bytes) -> None:
        """Bytes beyond a gap are left out. Once the file is whole, a mismatch raises DataLossError."""
        if not (self._expected and data):
            return
        if offset <= self._end < offset + len(data):
            new = data[self._end - offset :]
            if self._md5:
                self._md5.update(new)
            else:
                self._crc = google_crc32c.extend(self._crc, new)
            self._end += len(new)
        digest = self._md5.digest() if self._md5 else self._crc.to_bytes(4, "big")
        if self._end == self._length and digest != self._expected[1]:
            raise DataLossError(
                f"the {self._expected[0]} of {self._path} is not the one that its store has on record",
                fix="read it again; if this lasts, upload it again",
            )
