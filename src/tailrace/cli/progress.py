"""Progress bars on standard error: for large downloads and uploads, and for the rows of a job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)

from tailrace import storage
from tailrace.cli import display
from tailrace.core.process.locks import new_lock

_LEAST_SHOWN_BYTES = 1 << 20
_LONGEST_LABEL = 40


class _Bars:
    """They are gone whenever nothing is under way, so that they never mix with a command's output."""

    def __init__(self, console: Console) -> None:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn()
        self._progress = Progress(
            *columns, TransferSpeedColumn(), console=console, transient=True, redirect_stdout=False
        )
        self._counts: dict[str, tuple[int, int]] = {}
        self._tasks: dict[str, TaskID] = {}
        self._lock = new_lock()
        self._is_closed = False

    def __call__(self, path: str, more_expected: int, more_done: int) -> None:
        with self._lock:
            expected, done = self._counts.pop(path, (0, 0))
            expected, done = expected + more_expected, done + more_done
            if done < expected:
                self._counts[path] = expected, done
            if expected < _LEAST_SHOWN_BYTES or self._is_closed:
                return
            if path not in self._tasks:
                label = path if len(path) <= _LONGEST_LABEL else f"…{path[1 - _LONGEST_LABEL :]}"
                self._tasks[path] = self._progress.add_task(display.printable(label), total=expected)
                self._progress.start()
            self._progress.update(self._tasks[path], total=expected, completed=done)
            if done >= expected:
                self._progress.remove_task(self._tasks.pop(path))
            if not self._tasks:
                self._progress.stop()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._progress.stop()


@contextmanager
def showing_transfers() -> Iterator[None]:
    if not (console := display.console(stderr=True)).is_terminal:
        yield
        return
    bars = _Bars(console)
    try:
        with storage.watching(bars):
            yield
    finally:
        bars.close()


@contextmanager
def showing_rows() -> Iterator[Callable[[int, float | None], None]]:
    """It gives a function that takes the rows so far, and the share of the job if that is known."""
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    progress = Progress(*columns, console=display.console(stderr=True), transient=True, redirect_stdout=False)

    def update(rows: int, share: float | None) -> None:
        rate = rows / max(progress.tasks[0].elapsed or 0, 1e-3)
        done = f"{rows:,} rows, {rate:,.{0 if rate >= 10 else 1}f} a second"
        progress.update(task, description=done, total=None if share is None else 1, completed=share)

    with progress, storage.watching(lambda *_: None):  # Two displays would draw over each other.
        task = progress.add_task("0 rows", total=None)
        yield update
