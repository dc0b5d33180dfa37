"""A whole job: read the files, score their rows, and write the output in the same order.

One thread reads and parses, the caller's runs the model, and a third formats and writes. Each is at most a
few blocks ahead of the next, so memory does not grow with the input.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from itertools import chain
from typing import BinaryIO, NamedTuple, Protocol, TypeAlias, TypeVar

from tailrace.core.errors import InvalidArgumentError, OpError, listing
from tailrace.core.process.threads import POOL
from tailrace.runtime.jit.routines import as_first_call
from tailrace.scoring.binding import Binder, Binding
from tailrace.scoring.blocks import Column, strings_of
from tailrace.scoring.readers import Chunk, Input, ReadOptions, open_source
from tailrace.scoring.readers.source import Parser
from tailrace.scoring.scorer import Scored, Scorer
from tailrace.scoring.writers.destination import Destination
from tailrace.scoring.writers.writer import Table, Writer

_Item = TypeVar("_Item")
SECONDS_TO_END_A_READ = 1.0  # One of a pipe may never end.
_MOST_FILES_CHECKED = 32  # They are spread over the inputs. A folder in a bucket may have many thousands.


class Work(NamedTuple):
    """A chunk, with all that is needed to score it anywhere."""

    binding: Binding
    parser: Parser
    chunk: Chunk
    span: tuple[float, float] | None  # The shares of the job that are done before it and with it.

    def share(self, scored: Scored) -> float | None:
        return self.span and self.span[0] + scored.share * (self.span[1] - self.span[0])


# It scores the work in order, and gives with each portion the share of the job that is done.
Results: TypeAlias = Generator[tuple[Scored, float | None], None, None]
Runner: TypeAlias = Callable[[Scorer, Iterator[Work]], Results]


class Observer(Protocol):
    def note(self, text: str) -> None:
        """A choice that was made for the user. Each is told once."""

    def skipped(self, error: OpError) -> None: ...

    def progress(self, rows: int, share: float | None) -> None: ...


def run_here(scorer: Scorer, work: Iterator[Work]) -> Results:
    with closing(_ahead((item, item.parser(item.chunk)) for item in work)) as blocks:
        for item, block in blocks:
            yield from ((scored, item.share(scored)) for scored in scorer.score(item.binding, block))


def _ahead(items: Iterator[_Item]) -> Generator[_Item, None, None]:
    """Another thread makes the next item while the caller uses this one."""
    future = POOL.submit(next, items, None)
    try:
        while (item := future.result()) is not None:
            future = POOL.submit(next, items, None)
            yield item
    finally:
        wait([future], SECONDS_TO_END_A_READ)


def _list_work(
    inputs: Sequence[Input], options: ReadOptions, binder: Binder, note: Callable[[str], None]
) -> Generator[Work, None, None]:
    sizes = [entry.size or 0 for entry in inputs]
    if any(entry.size is None for entry in inputs):
        sizes = [len(entry.images) or 1 for entry in inputs]
    total, done = 0 if any(entry.is_pipe for entry in inputs) else sum(sizes), 0
    _check_columns(inputs, options, Binder(binder.inputs, binder.choices))
    for entry, size in zip(inputs, sizes, strict=True):
        before = 0.0
        with closing(open_source(entry, options, binder.expected_names)) as source:
            if not source.columns and next(source.chunks([]), None) is None:  # An empty file has no header.
                for text in source.notes:
                    note(text)
                continue
            if source.is_only_header and (binder.keys is not None or entry is not inputs[-1]):
                continue
            binding = binder.bind(source)
            parser = source.parser(binding.fields)
            for text in (*source.notes, *binding.notes):
                note(text)
            for chunk in source.chunks(binding.fields):
                after = before if chunk.progress is None else chunk.progress
                span = ((done + before * size) / total, (done + after * size) / total) if total else None
                yield Work(binding, parser, chunk, span)
                before = after
            for text in source.notes:
                note(text)
        done += size
    if binder.keys is None:
        raise InvalidArgumentError(
            f"{inputs[0].name if len(inputs) == 1 else 'every input file'} is empty, so nothing is written",
            fix="check the step that was to write it; a table with no rows still has its header",
        )


def _check_columns(inputs: Sequence[Input], options: ReadOptions, binder: Binder) -> None:
    """So that a file that does not fit is refused now, and not after hours of work on those before it."""
    if len(inputs) < 2 or any(entry.is_pipe for entry in inputs):
        return
    for entry in [*inputs[: -1 : len(inputs) // _MOST_FILES_CHECKED + 1], inputs[-1]]:
        with closing(open_source(entry, options, binder.expected_names)) as source:
            if source.columns and not source.is_only_header:
                source.parser(binder.bind(source).fields)


class Job:
    def __init__(self, binder: Binder, scorer: Scorer, destination: Destination, observer: Observer) -> None:
        self._binder, self._scorer, self._destination, self._observer = binder, scorer, destination, observer
        self.rows = self.skipped_rows = 0
        self.notes: list[str] = []

    def run(self, inputs: Sequence[Input], options: ReadOptions, runner: Runner = run_here) -> None:
        def fill(writer: Writer, stream: BinaryIO) -> None:
            def write(table: Table) -> None:
                writer.write(table)
                if self._destination.is_stream:
                    stream.flush()

            work = _list_work(inputs, options, self._binder, self._note)
            # Whatever is wrong with the first file shows before a cluster is started.
            first = [item for item in [next(work, None)] if item is not None]
            with closing(runner(self._scorer, chain(first, work))) as results:
                _write_behind(write, self._tables(results))

        self._destination.fill(fill)

    def _tables(self, results: Results) -> Iterator[Table]:
        for scored, share in results:
            for text in scored.notes:
                self._note(text)
            for refusal in scored.refusals:
                self._refuse(refusal.error)
            self.rows += scored.rows
            self._observer.progress(self.rows, share)
            if scored.rows:
                yield self._table(scored.keys, scored.outputs)
        if self.skipped_rows and not self.rows:
            raise InvalidArgumentError(f"there is no good row among the {self.skipped_rows:,} in the input")
        if not self.rows:
            yield self._table(
                dict.fromkeys(self._binder.keys or (), Column(strings_of([]))), self._scorer.no_outputs()
            )

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self._observer.note(text)

    def _refuse(self, error: OpError) -> None:
        if not self._scorer.skips_bad_rows:
            error.fix = f"{error.fix or 'correct the row'}; to leave bad rows out, add --skip-bad-rows"
            raise error
        self.skipped_rows += 1
        self._observer.skipped(error)

    def _table(self, keys: Table, outputs: Table) -> Table:
        """A key keeps its name, so that the output can be joined with the input."""
        if self._destination.format == "npy":
            if keys:
                self._note(f"a .npy file holds one array, so it leaves out {listing(keys)}; .npz would not")
            return outputs
        table = dict(keys)
        for name, column in outputs.items():
            own = name
            while own in table or (own != name and own in outputs):
                own = f"output_{own}"
            if own != name:
                self._note(f"output {name!r} is written as {own!r}, since a key column has its name")
            table[own] = column
        return table


def _write_behind(write: Callable[[Table], None], tables: Iterable[Table]) -> None:
    """Another thread writes each table while the caller makes the next."""
    pending: Future[None] | None = None
    try:
        for table in tables:
            if pending:
                pending.result()
            # Left to the background, the writer's routines would stay in Python until the model is compiled.
            pending = POOL.submit(write, table) if pending else POOL.submit(as_first_call, write, table)
        if pending:
            pending.result()
    finally:
        if pending:
            wait([pending])  # The stream is about to be closed.
