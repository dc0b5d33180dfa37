"""Summary writers, and each thread's default writer and step. A trace keeps those that it was made under."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

from tailrace.api.control.graph_scopes import last_operation, no_op
from tailrace.api.wrapping import refuse
from tailrace.core.dispatch import raw
from tailrace.core.errors import FailedPreconditionError, invalid
from tailrace.core.process.with_blocks import block, setting
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor
from tailrace.graph.build.symbolic import Operation, SymbolicTensor
from tailrace.graph.build.tracing import init_scope

WRITER_OPENINGS = "_SUMMARY_WRITER_V2"  # The collection of a graph's operations that open writers' files.

default_writer: ContextVar["FileSummaryWriter | None"] = setting("summary writer", None)
_default_step: ContextVar[Any] = setting("summary step", None)


def get_step() -> Any:
    return _default_step.get()


def set_step(step: Any) -> None:
    """The step of summaries that give none. A traced function sees it change only if it is a variable."""
    _default_step.set(step)


class SummaryWriter:
    """This base class does nothing: it even leaves the default writer as it is."""

    def set_as_default(self, step: Any = None) -> None:
        pass

    def as_default(self, step: Any = None) -> AbstractContextManager[Any]:
        return nullcontext()

    def init(self) -> Operation | None:
        """In a graph, the operation that opens the file."""
        return no_op()

    def flush(self) -> Operation | None:
        return no_op()

    def close(self) -> Operation | None:
        return no_op()


class FileSummaryWriter(SummaryWriter):
    def __init__(self, handle: Tensor, opening: Operation | None) -> None:
        self.handle, self._opening, self._is_closed = handle, opening, False

    def init(self) -> Operation | None:
        return self._opening

    def _require_open(self) -> None:
        if self._is_closed:
            raise FailedPreconditionError("the summary writer is already closed").also(RuntimeError)

    def set_as_default(self, step: Any = None) -> None:
        self._require_open()
        default_writer.set(self)
        if step is not None:
            set_step(step)

    def as_default(self, step: Any = None) -> AbstractContextManager[Any]:
        """Inside this block, summaries go to this writer. It is flushed at the end."""
        self._require_open()
        return _writing_to(self, step)

    def flush(self) -> Operation | None:
        if self._is_closed:
            return None
        raw.FlushSummaryWriter(self.handle)
        return last_operation()

    def close(self) -> Operation | None:
        if self._is_closed:
            return None
        raw.CloseSummaryWriter(self.handle)
        self._is_closed = current().graph is None
        return last_operation()


@block
def _writing_to(writer: FileSummaryWriter, step: Any) -> Iterator[FileSummaryWriter]:
    outer_writer, outer_step = default_writer.get(), get_step()
    try:
        writer.set_as_default(step)
        yield writer
    finally:
        default_writer.set(outer_writer)
        if step is not None:
            set_step(outer_step)
        writer.flush()


def create_file_writer(
    logdir: Any,
    max_queue: Any = None,
    flush_millis: Any = None,
    filename_suffix: Any = None,
    name: str | None = None,
    experimental_trackable: bool = False,
    experimental_mesh: Any = None,
) -> SummaryWriter:
    """A writer of a new event file in the folder. In a graph, a session must first run its `init()`."""
    refuse(experimental_trackable=experimental_trackable, experimental_mesh=experimental_mesh)
    if logdir is None:
        raise invalid("create_file_writer needs a logdir")
    arguments = (
        os.fspath(logdir) if isinstance(logdir, os.PathLike) else logdir,
        10 if max_queue is None else max_queue,
        120_000 if flush_millis is None else flush_millis,
        ".v2" if filename_suffix is None else filename_suffix,
    )
    if any(isinstance(x, SymbolicTensor) and x.graph.building_function for x in arguments):
        raise invalid(
            "create_file_writer was given a function's tensor", "make the writer outside the function"
        )
    with init_scope():
        graph = current().graph
        handle = raw.SummaryWriter(shared_name="" if graph is None else name or f"logdir:{logdir}")
        raw.CreateSummaryFileWriter(handle, *arguments)
        opening = last_operation()
    if graph is not None:
        graph.add_to_collection(WRITER_OPENINGS, opening)
    return FileSummaryWriter(handle, opening)


def create_noop_writer() -> SummaryWriter:
    return SummaryWriter()


def flush(writer: SummaryWriter | None = None, name: str | None = None) -> Operation | None:
    """Flush this writer, or the default one."""
    if not isinstance(writer, SummaryWriter | None):
        raise invalid(f"expected a SummaryWriter, but got {writer!r}")
    return (writer or default_writer.get() or SummaryWriter()).flush()
