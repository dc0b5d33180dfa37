"""Splitting strings into tokens, and joining neighbouring tokens into n-grams."""

from enum import IntEnum

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Attr
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.routines import Bytes, Int64s, copy, find, routine
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.strings import Packed, Strings
from tailrace.ops.common import operands
from tailrace.ops.text import ngrams, string_arrays
from tailrace.ops.text.string_arrays import attr_bytes, is_space, scalar_text

_TOKENS = "indices: int64, values: string, shape: int64"
_NO_ROOM = np.empty(0, np.int64), np.empty(0, np.uint8)


class _Rule(IntEnum):
    """Where a string is split."""

    EVERY_BYTE = 0
    ANY_BYTE = 1  # of the separator
    ANY_RUN = 2  # of the separator's bytes, so that no token is empty
    WHOLE = 3  # The whole separator.
    SPACES = 4


def _emit(text: Bytes, start: int, stop: int, out: Packed, count: int) -> int:
    offsets, data = out
    if len(offsets):
        offsets[count + 1] = copy(data, offsets[count], text, start, stop)
    return count + 1


def _split_at_bytes(text: Bytes, is_mark: Int64s, skips_empty: bool, out: Packed, count: int) -> int:
    start = 0
    for at in range(len(text) + 1 if len(text) else 0):
        if at == len(text) or is_mark[text[at]]:
            if at > start or not skips_empty:
                count = _emit(text, start, at, out, count)
            start = at + 1
    return count


def _split_at_spaces(text: Bytes, most: int, out: Packed, count: int) -> int:
    at, first = 0, count
    while True:
        while at < len(text) and is_space(text[at]):
            at += 1
        if count - first == most:
            return _emit(text, at, len(text), out, count)
        if at == len(text):
            return count
        start = at
        while at < len(text) and not is_space(text[at]):
            at += 1
        count = _emit(text, start, at, out, count)


def _extend_match(separator: Bytes, borders: Int64s, matched: int, byte: int) -> int:
    """A step of Knuth, Morris and Pratt's search, which is linear whatever the separator."""
    while matched > 0 and separator[matched] != byte:
        matched = borders[matched - 1]
    return matched + (separator[matched] == byte)


def _split_at_whole(
    text: Bytes, separator: Bytes, borders: Int64s, most: int, out: Packed, count: int
) -> int:
    start, at, matched, first = 0, 0, 0, count
    while count - first != most:
        if matched == 0:
            at = find(text, separator[0], at, len(text))
        if at == len(text):
            break
        matched, at = _extend_match(separator, borders, matched, text[at]), at + 1
        if matched == len(separator):
            count = _emit(text, start, at - matched, out, count)
            start, matched = at, 0
    return _emit(text, start, len(text), out, count)


@routine
def _tokenize(
    x: Packed, rule: int, separator: Bytes, most: int, table: Int64s, splits: Int64s, out: Packed
) -> int:
    """Counts the tokens, and writes them if there is room. Each string is cut at most `most` times.

    `table` is zeros to work in: one for each possible byte, and one for each of the separator's.
    """
    offsets, data = x
    for k, byte in enumerate(separator):
        if rule != _Rule.WHOLE:
            table[byte] = 1
        elif k:
            table[k] = _extend_match(separator, table, table[k - 1], byte)
    count = 0
    splits[0] = 0
    for row in range(len(offsets) - 1):
        text = data[offsets[row] : offsets[row + 1]]
        if rule == _Rule.WHOLE or most == 0:
            count = _split_at_whole(text, separator, table, most, out, count)
        elif rule == _Rule.SPACES:
            count = _split_at_spaces(text, most, out, count)
        elif rule == _Rule.EVERY_BYTE:
            for at in range(len(text)):
                count = _emit(text, at, at + 1, out, count)
        else:
            count = _split_at_bytes(text, table, rule == _Rule.ANY_RUN, out, count)
        splits[row + 1] = count
    return count


def _split(x: Strings, rule: _Rule, separator: bytes, most: int) -> tuple[Array, Strings, Array]:
    table, splits = np.zeros(256 + len(separator), np.int64), np.empty(x.size + 1, np.int64)
    count = _tokenize(x.packed(), rule, separator, most, table, splits, _NO_ROOM)
    tokens = Strings(np.zeros(count + 1, np.int64), np.empty(x.nbytes, np.uint8))
    _tokenize(x.packed(), rule, separator, most, table, splits, tokens.packed())
    indices, shape = string_arrays.sparse_rows(splits)
    return indices, tokens, shape


def _split_shapes(x: Static, separator: Static) -> tuple[Shape, Shape, Static]:
    (rows,) = shapes.with_rank(x.shape, 1)
    operands.check_scalar(separator, "the separator")
    return (None, 2), (None,), Static.of_entries(dtypes.int64, (2,), (rows, None))


@op(f"input: string, delimiter: string -> {_TOKENS}", skip_empty=True)
class StringSplit:
    """Split at each of the delimiter's bytes or, if it has none, into single bytes."""

    shape = _split_shapes
    takes_packed = True

    @staticmethod
    def compute(x: Strings, delimiter: Strings, *, skip_empty: bool) -> tuple[Array, Strings, Array]:
        shapes.with_rank(x.shape, 1)
        marks = scalar_text(delimiter, "the delimiter")
        rule = _Rule.EVERY_BYTE if not marks else _Rule.ANY_RUN if skip_empty else _Rule.ANY_BYTE
        return _split(x, rule, marks, -1)


@op(f"input: string, sep: string -> {_TOKENS}", maxsplit=-1)
class StringSplitV2:
    """Split at the whole separator or, if it is empty, at runs of white space."""

    shape = _split_shapes
    takes_packed = True

    @staticmethod
    def compute(x: Strings, sep: Strings, *, maxsplit: int) -> tuple[Array, Strings, Array]:
        shapes.with_rank(x.shape, 1)
        separator = scalar_text(sep, "the separator")
        return _split(x, _Rule.WHOLE if separator else _Rule.SPACES, separator, maxsplit)


@op(
    "data: string, data_splits: Tsplits -> ngrams: string, ngrams_splits: Tsplits",
    separator=str,
    ngram_widths=Attr("list(int)", minimum=0),
    left_pad=str,
    right_pad=str,
    pad_width=int,
    preserve_short_sequences=bool,
    Tsplits=INDEX.default(dtypes.int64),
)
class StringNGrams:
    takes_packed = True

    @staticmethod
    def shape(data: Static, splits: Static) -> tuple[Shape, Shape]:
        shapes.with_rank(data.shape, 1, "data")
        return (None,), shapes.with_rank(splits.shape, 1, "data_splits")

    @staticmethod
    def kernel(
        separator: str,
        ngram_widths: tuple[int, ...],
        left_pad: str,
        right_pad: str,
        pad_width: int,
        preserve_short_sequences: bool,
    ) -> Kernel:
        if any(width <= 0 for width in ngram_widths):
            raise InvalidArgumentError(f"ngram_widths must be positive, but is {list(ngram_widths)}")
        texts = map(attr_bytes, (separator, left_pad, right_pad))
        grammar = ngrams.Grammar(
            np.array(ngram_widths, np.int64), pad_width, preserve_short_sequences, *texts
        )

        def join(data: Strings, splits: Array) -> tuple[Strings, Array]:
            shapes.with_rank(data.shape, 1)
            if splits.shape == (0,):
                return Strings.of(np.full(data.shape, b"", object)), splits
            bounds = string_arrays.read_splits(splits, data.size, "data_splits")
            if not data.size:
                return data, splits
            count, size, cost = ngrams.measure(data.packed(), bounds, grammar)
            string_arrays.check_room(cost, "the n-grams")
            grams = Strings(np.empty(int(count) + 1, np.int64), np.empty(int(size), np.uint8))
            ngrams.fill(data.packed(), bounds, grammar, grams.packed(), ends := np.empty_like(bounds))
            return grams, ends.astype(splits.dtype, copy=False)

        return join
