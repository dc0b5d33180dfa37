"""Score blocks of rows, so that each row gets the answer that it would get alone, or its own error.

Rows share a call only if their shapes are the same. A call that fails is halved until the bad rows stand
alone. Unless there is a proof that the model keeps rows apart, some rows are also scored alone. If their
answers differ, all the rest are too.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tailrace.core import dtypes, errors
from tailrace.core.dtypes import Array
from tailrace.core.errors import OpError, listing
from tailrace.core.strings import Strings, unpacked
from tailrace.saving.load.signatures import Signature
from tailrace.scoring import columns
from tailrace.scoring.binding import Binding, Examples, Feed
from tailrace.scoring.blocks import Block, Column, Refusal
from tailrace.scoring.calls import Calls, LostBatchAxisError
from tailrace.scoring.examples import encode_examples
from tailrace.scoring.outputs import Output, plain

# Those that a row can cause. Any other ends the job.
_ROW_ERRORS = (
    errors.InvalidArgumentError,
    errors.OutOfRangeError,
    errors.NotFoundError,
    errors.PermissionDeniedError,
    errors.DataLossError,
    errors.ResourceExhaustedError,
)
_BATCHES_IN_A_PORTION, _LONE_ROWS_IN_A_PORTION, _PORTION_BYTES = 16, 256, 8 << 20
_ROWS_CHECKED, _SECONDS_FOR_A_CHECK = 8, 0.5
_ROUNDING, _ROUNDING_IN_16_BITS = 1e-4, 2e-2  # As shares of an output's largest value.
_BATCH_ANYWAY = "to batch the rows anyway, give --batch-size"
_FOUND_LATE = "earlier rows shared batches, which --batch-size 1 prevents"


class Scored(NamedTuple):
    """Consecutive rows of a block. The columns have the good ones."""

    rows: int
    keys: dict[str, Column]
    outputs: dict[str, Column]
    refusals: list[Refusal]  # In order.
    notes: list[str]
    share: float  # Of its block, that is done with it.


class Scorer:
    def __init__(
        self, signature: Signature, constants: Mapping[str, Any], batch_size: int | None, skips_bad_rows: bool
    ) -> None:
        """Unless it skips them, it may give up on a block after the first bad row."""
        self.signature, self.constants = signature, constants
        self.batch_size, self.skips_bad_rows = batch_size, skips_bad_rows
        self._batchers: dict[tuple[Feed, ...], _Batcher] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """The model may have no signature of this name, or one with more outputs."""
        own = self.signature
        parts = own.name, own.loaded, dict(own.inputs), dict(own.outputs), own.defaults
        return _unpickled, (parts, self.constants, self.batch_size, self.skips_bad_rows)

    def no_outputs(self) -> dict[str, Column]:
        """The columns, for when there are no rows."""
        outputs = [Output(key, spec, spec.shape.lengths, 0) for key, spec in self.signature.outputs.items()]
        outputs = next((batcher.calls.outputs for batcher in self._batchers.values()), outputs)
        return {name: column for output in outputs for name, column in output.empty().items()}

    def score(self, binding: Binding, block: Block) -> Iterator[Scored]:
        """In portions, which keep large outputs within bounds and slow models' progress visible."""
        if (feeds := tuple(binding.feeds)) not in self._batchers:
            self._batchers[feeds] = _Batcher(self, Calls(self.signature, feeds, self.constants))
        batcher = self._batchers[feeds]
        fed = [_fed_column(feed, source, block) for feed, source in binding.feeds.items()]
        unread = np.array([refusal.place for refusal in block.refusals], np.int64)
        reported = stop = 0
        while True:
            start, stop = stop, min(stop + batcher.portion, block.rows)
            rows, outputs, failures = batcher.score(fed, np.arange(start, stop))
            due = len(unread) if stop == block.rows else int(unread.searchsorted(block.places[stop]))
            refusals, reported = block.refusals[reported:due], due
            for row, error in failures.items():
                place = int(block.places[row])
                refusals.append(Refusal(place, error.at(block.origin.describe(place))))
            keys = {name: _plain_key(block.columns[k]) for name, k in binding.keys.items()}
            keys = keys if len(rows) == block.rows else {name: x.take(rows) for name, x in keys.items()}
            refusals.sort(key=lambda refusal: refusal.place)
            notes = list(batcher.notes)
            yield Scored(len(rows), keys, outputs, refusals, notes, stop / block.rows if block.rows else 1)
            if stop == block.rows:
                return


def _unpickled(signature: tuple[Any, ...], *rest: Any) -> Scorer:
    return Scorer(Signature(*signature), *rest)


def _plain_key(column: Column) -> Column:
    return column if isinstance(column.values, Strings) else column._replace(values=plain(column.values))


def _fed_column(feed: Feed, source: int | Examples, block: Block) -> Column:
    if isinstance(source, int):
        column = block.columns[source]
    else:
        features = {key: block.columns[k] for key, k in source.fields.items()}
        for key, value in source.constants.items():
            repeated = np.repeat(value[None], block.rows, 0)
            features[key] = Column(Strings.of(repeated) if value.dtype.hasobject else repeated)
        column = Column(encode_examples(features, block.rows).reshape((-1, *[1] * len(feed.row_shape))))
    return Column(unpacked(column.values), column.splits, column.shapes)  # A model takes strings as objects.


class _Batcher:
    def __init__(self, scorer: Scorer, calls: Calls) -> None:
        self.calls, self._skips_bad_rows, self._batch_size = calls, scorer.skips_bad_rows, scorer.batch_size
        self.notes: list[str] = []
        signature, fixed = scorer.signature, calls.fixed_batch
        if fixed and (self._batch_size or fixed) != fixed:
            raise errors.InvalidArgumentError(
                f"the model takes {fixed} row{'s' * (fixed > 1)} at a time, not {self._batch_size}",
                fix="leave out --batch-size",
            )
        has_halves = any(x.dtype in (dtypes.float16, dtypes.bfloat16) for x in signature.outputs.values())
        is_coarse = has_halves or signature.loaded.precision != "float32"
        self._rounding = _ROUNDING_IN_16_BITS if is_coarse else _ROUNDING
        good_batch = calls.good_batch([feed.row_shape for feed in calls.feeds])
        self._usual_batch = fixed or self._batch_size or good_batch
        self._longest_portion = _BATCHES_IN_A_PORTION * max(self._usual_batch, good_batch)
        self._output_bytes: int | None = None  # Of a row, on average, in the last portion.
        self._is_alone = 1 in (fixed, self._batch_size)
        self._shared_portions, self._needs_checks = 0, not calls.updates_state  # A check is a call too.
        if calls.updates_state and self._batch_size is None:
            self._go_alone("the model changes its variables as it runs", _BATCH_ANYWAY)
        self._require_batch_axes()

    @property
    def portion(self) -> int:
        """How many rows to score next, in whole batches. The first few show how large outputs are."""
        rows = _ROWS_CHECKED if self._output_bytes is None else _PORTION_BYTES // max(self._output_bytes, 1)
        if self._is_alone:
            return max(min(rows, self._longest_portion, _LONE_ROWS_IN_A_PORTION), 1)
        return max(min(rows, self._longest_portion) // self._usual_batch, 1) * self._usual_batch

    def _go_alone(self, reason: str, fix: str) -> None:
        if not self._is_alone:
            self._is_alone = True
            self.notes.append(f"{reason}, so each row is scored alone, which is slower; {fix}")

    def _require_batch_axes(self) -> None:
        if whole := [output.key for output in self.calls.outputs if not output.has_batch_axis]:
            self._go_alone(
                f"there is no batch axis in output {listing(whole)}", "to leave outputs out, use --select"
            )

    def score(
        self, fed: Sequence[Column], rows: Array
    ) -> tuple[Array, dict[str, Column], dict[int, OpError]]:
        """The good rows, their outputs, and the errors of the others."""
        try:
            pieces, failures = self._score_groups(fed, rows)
        except LostBatchAxisError:
            self._require_batch_axes()
            return self.score(fed, rows)
        if not pieces:
            return rows[:0], {}, failures
        good = np.concatenate([own for own, _ in pieces])
        outputs = {name: columns.concatenate([piece[name] for _, piece in pieces]) for name in pieces[0][1]}
        self._output_bytes = sum(column.values.nbytes for column in outputs.values()) // len(good)
        if len(good) > len(pieces) and (name := self._output_that_mixes(fed, good, outputs)) is not None:
            reason = f"output {name!r} is random, or depends on the other rows of a batch"
            self._require_batch_axes()  # A row alone may have shown that an output has none.
            if self._batch_size is None:
                self._go_alone(reason, _BATCH_ANYWAY if self._shared_portions == 1 else _FOUND_LATE)
            if self._is_alone:
                return self.score(fed, rows)
            self._needs_checks = False
            self.notes.append(f"{reason}; without --batch-size, each row would be scored alone")
        if (good[1:] < good[:-1]).any():
            order = good.argsort()
            good, outputs = good[order], {name: column.take(order) for name, column in outputs.items()}
        return good, outputs, failures

    def _groups(self, fed: Sequence[Column], rows: Array) -> list[Array]:
        """Of the rows whose dense values have the same shapes."""
        varying = [
            x.shapes[rows]
            for x, feed in zip(fed, self.calls.feeds, strict=True)
            if feed.kind == "dense" and x.shapes is not None
        ]
        if not varying or self._is_alone:
            return [rows]
        lengths = np.hstack(varying)
        order = np.lexsort(lengths.T)
        return np.split(rows[order], np.flatnonzero(np.diff(lengths[order], axis=0).any(1)) + 1)

    def _score_groups(
        self, fed: Sequence[Column], rows: Array
    ) -> tuple[list[tuple[Array, dict[str, Column]]], dict[int, OpError]]:
        pieces, failures = [], {}
        for group in self._groups(fed, rows) if len(rows) else ():
            size = 1 if self._is_alone else self.calls.fixed_batch or self._batch_size
            size = size or self.calls.good_batch(
                [tuple(columns.row_shapes(x)[group[0]].tolist()) for x in fed]
            )
            waiting = [group[start : start + size] for start in range(0, len(group), size)][::-1]
            while waiting:
                batch = waiting.pop()
                try:
                    pieces.append((batch, self.calls(fed, batch)))
                except _ROW_ERRORS as error:
                    if len(batch) > 1:
                        waiting += batch[len(batch) // 2 :], batch[: len(batch) // 2]
                        continue
                    failures[int(batch[0])] = errors.fresh(error)
                    if not self._skips_bad_rows:
                        break
        return pieces, failures

    def _output_that_mixes(
        self, fed: Sequence[Column], rows: Array, outputs: Mapping[str, Column]
    ) -> str | None:
        """The 1st, 2nd, 4th, 8th... portions are checked, so that checks cost ever less."""
        self._shared_portions += 1
        if not self._needs_checks or self._shared_portions.bit_count() > 1 or self.calls.keeps_rows_apart:
            return None
        deadline = time.monotonic() + _SECONDS_FOR_A_CHECK
        for at in np.unique(np.linspace(0, len(rows) - 1, _ROWS_CHECKED).astype(np.int64))[::-1]:
            alone = self._without_others(fed, rows[at])
            for name, column in outputs.items():
                if alone is None or not _agrees(column, at, alone[name], self._rounding):
                    return name
            if time.monotonic() > deadline:
                break
        return None

    def _without_others(self, fed: Sequence[Column], row: int) -> dict[str, Column] | None:
        """Some models fail on any batch of one, as after a bare `squeeze`. Those get the row twice."""
        for copies in (1, 2):
            with suppress(*_ROW_ERRORS, LostBatchAxisError):
                return self.calls(fed, np.full(copies, row))
        return None


def _agrees(column: Column, row: int, alone: Column, rounding: float) -> bool:
    own, alone = column.take(np.array([row])), alone.take(np.array([0]))
    if not np.array_equal(columns.row_shapes(own), columns.row_shapes(alone)):
        return False
    every, a, b = (unpacked(x.values).ravel() for x in (column, own, alone))
    if a.dtype.kind != "f":
        return np.array_equal(a, b)
    largest = np.abs(every[np.isfinite(every)]).max(initial=0)
    return np.allclose(a, b, rtol=0, atol=rounding * largest, equal_nan=True)
