"""Slow work that no call should wait for, such as compiling.

Jobs run in turn on one thread. A thread that runs Python code would slow the others down, since each waits
some milliseconds whenever it takes the GIL back. So a job hands such work to a helper process, with `call`.
Thread and process start with the first job, end when they have been idle for a while, and never outlive us.

Where no helper can start, as in a frozen application, the thread does the work itself.
A job is cancelled if no thread can start. A forked child finds the unfinished jobs cancelled too.
"""

import _imp
import atexit
import gc
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from tailrace.core.errors import CancelledError, ResourceExhaustedError
from tailrace.core.process.collector import put_off_full_collection
from tailrace.core.process.locks import after_fork_in_child, new_lock
from tailrace.core.process.threads import fulfil

_Result = TypeVar("_Result")

_IDLE_SECONDS = 10.0
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_SWITCH_SECONDS = 5e-5
_ROUNDING = 5e-7  # Python cuts the interval down to whole microseconds, even one that it has just given.


def _identity() -> tuple[str, int]:
    """Of this installation. A helper that starts after an upgrade is not the same program."""
    with suppress(OSError):
        return os.path.abspath(__file__), os.stat(__file__).st_mtime_ns
    return os.path.abspath(__file__), 0


_IDENTITY = _identity()


@contextmanager
def _switching(seconds: float) -> Iterator[None]:
    """How long a thread waits for the GIL. An interpreted call gives that up, and waits, at every op."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(seconds + _ROUNDING)
    ours = sys.getswitchinterval()
    try:
        yield
    finally:
        if sys.getswitchinterval() == ours:  # Otherwise the application has chosen its own meanwhile.
            sys.setswitchinterval(before + _ROUNDING)


def sparing_other_threads() -> AbstractContextManager[None]:
    """For long work in Python, which must hand over the GIL as soon as another thread wants it."""
    return _switching(min(sys.getswitchinterval(), _SWITCH_SECONDS))


class _Helper:
    """A second Python, which imports what this one would."""

    def __init__(self) -> None:
        import subprocess

        # An application that embeds Python may give its own name as the executable.
        if getattr(sys, "frozen", False) or not os.path.basename(sys.executable or "").startswith("python"):
            raise FileNotFoundError(sys.executable)
        root = os.path.abspath(os.path.join(__file__, *[os.pardir] * (__name__.count(".") + 1)))
        paths = [path for path in sys.path if isinstance(path, str) and os.path.isabs(path)]
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", *["-B"] * sys.dont_write_bytecode, "-c", _START, *paths, root],
            bufsize=0,  # A forked child closes these pipes, and must not flush them.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # Ctrl-C is not meant for it.
        )
        self._requests: Any = self._process.stdin
        self._replies: Any = self._process.stdout
        self._greeting: Any = None

    def has_started(self) -> bool:
        with suppress(EOFError):
            self._greeting = self._greeting or pickle.loads(_receive(self._replies))
        return self._greeting == _IDENTITY

    def exchange(self, request: bytes) -> bytes:
        _send(self._requests, request)
        return _receive(self._replies)

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        with self._process:
            self.kill()

    def abandon(self) -> None:
        """In a forked child, whose process it is not."""
        self._process.returncode = 0
        self._requests.close()
        self._replies.close()


class _Worker:
    """The thread, and its helper."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._jobs: SimpleQueue[Future[Any] | None] = SimpleQueue()
        self._unfinished: dict[Future[Any], Callable[[], Any]] = {}
        self._thread: threading.Thread | None = None
        self._helper: _Helper | None = None
        self._may_have_helper, self._is_exiting = True, False
        self._usual_interval = 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self._unfinished)

    def start(self, job: Callable[[], _Result]) -> "Future[_Result]":
        future: Future[_Result] = Future()
        with self._lock:
            if self._is_exiting:
                future.cancel()
                return future
            self._unfinished[future] = job
            self._jobs.put(future)
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._work, name="tailrace", daemon=True)
                try:
                    self._thread.start()
                except RuntimeError:
                    self._cancel_unfinished()
        return future

    def helper(self) -> _Helper | None:
        with self._lock:
            if self._is_exiting:
                raise CancelledError("the process is exiting")
            if self._helper is None and self._may_have_helper:
                with suppress(OSError, ValueError):
                    self._helper = _Helper()
            return self._helper

    def call(self, function: Callable[..., _Result], arguments: tuple[Any, ...]) -> _Result:
        helper = self.helper()
        try:
            request = pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, TypeError, AttributeError):
            return function(*arguments)
        if helper and not helper.has_started():
            self._may_have_helper = False
            self._close_helper()
        if (helper := self.helper()) is None:
            return function(*arguments)
        try:
            with _switching(self._usual_interval):
                reply = helper.exchange(request)
        except (EOFError, OSError):
            self._close_helper()
            raise ResourceExhaustedError("the helper process ended, perhaps for lack of memory") from None
        if not reply:  # It lacks something that this process has, such as the user's own module.
            return function(*arguments)
        result, error = pickle.loads(reply)
        if error is not None:
            raise error
        return result

    def _work(self) -> None:
        while True:
            try:
                future = self._jobs.get(timeout=_IDLE_SECONDS)
            except Empty:
                future = None
            if future is None or self._is_exiting:
                self._close_helper()
                with self._lock:
                    if self._is_exiting or self._jobs.empty():
                        self._thread = None
                        return
            elif job := self._unfinished.get(future):
                put_off_full_collection()
                self._usual_interval = sys.getswitchinterval()
                with sparing_other_threads():
                    fulfil(future, job, ())
                del self._unfinished[future], job, future  # They may hold a whole model.

    def _close_helper(self) -> None:
        with self._lock:
            if helper := self._helper:
                self._helper = None
                helper.close()

    def stop(self) -> None:
        """The thread must not be inside a native library when that is torn down."""
        with self._lock:
            self._is_exiting, thread = True, self._thread
            self._jobs.put(None)
            if self._helper:
                self._helper.kill()
        if thread and thread.is_alive():
            _release_import_lock()
            thread.join()
        self._cancel_unfinished()

    def abandon(self) -> None:
        if self._unfinished and self._usual_interval:
            sys.setswitchinterval(self._usual_interval)
        if self._helper:
            self._helper.abandon()
        for future in self._unfinished:
            vars(future)["_condition"] = threading.Condition()  # A thread that is gone may hold the old one.
        self._cancel_unfinished()

    def _cancel_unfinished(self) -> None:
        while self._unfinished:
            self._unfinished.popitem()[0].cancel()


_worker = _Worker()


def start(job: Callable[[], _Result]) -> "Future[_Result]":
    """Run the job on the thread, after the earlier ones."""
    return _worker.start(job)


def has_ended(job: "Future[Any]", *, wait: bool = False) -> bool:
    _release_import_lock()
    if wait and not job.cancelled():
        job.exception()
    return job.done()


def _release_import_lock() -> None:
    """Ctrl-C during an import can leave the calling thread holding it. Then no job can import anything."""
    with suppress(RuntimeError):  # Another thread holds it.
        while _imp.lock_held():
            _imp.release_lock()


def is_busy() -> bool:
    return _worker.is_busy


def start_helper() -> None:
    """For a job that has other work to do before its `call`."""
    _worker.helper()


def call(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """For jobs: have the helper run a function of some module. What cannot be pickled runs here."""
    return _worker.call(function, arguments)


def submit(function: Callable[..., _Result], *arguments: Any) -> "Future[_Result]":
    """Start a job that is one `call`."""
    return start(lambda: call(function, *arguments))


def serve() -> None:
    """The helper's whole life."""
    with open(0, "rb", buffering=0) as requests, open(os.dup(1), "wb", buffering=0) as replies:
        os.dup2(2, 1)  # What a function prints must not be taken for a reply.
        gc.disable()
        with suppress(EOFError, BrokenPipeError):
            _send(replies, pickle.dumps(_IDENTITY))
            while True:
                _send(replies, _answer(_receive(requests)))
                gc.collect(1)


def _answer(request: bytes) -> bytes:
    """Empty if the request or its outcome cannot pass between the processes."""
    with suppress(Exception):
        function, arguments = pickle.loads(request)
        try:
            return pickle.dumps((function(*arguments), None), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            pickle.loads(reply := pickle.dumps((None, error)))
            return reply
    return b""


def _send(pipe: Any, message: bytes) -> None:
    for part in (len(message).to_bytes(8), message):
        rest = memoryview(part)
        while rest:
            rest = rest[pipe.write(rest) :]


def _receive(pipe: Any) -> bytes:
    return _read(pipe, int.from_bytes(_read(pipe, 8)))


def _read(pipe: Any, count: int) -> bytes:
    rest = memoryview(data := bytearray(count))
    while rest:
        if not (read := pipe.readinto(rest)):
            raise EOFError
        rest = rest[read:]
    return bytes(data)


def _start_afresh() -> None:
    global _worker
    parents, _worker = _worker, _Worker()
    parents.abandon()


after_fork_in_child(_start_afresh)
atexit.register(lambda: _worker.stop())
