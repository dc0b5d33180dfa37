"""Splitting strings into tokens, and joining neighbouring tokens into n-grams."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Attr
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import op
from tailrace.core.routines import Bytes, Int64s, copy, find, i64, routine
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.strings import Packed, Strings
from tailrace.ops.common import operands
from tailrace.ops.text import ngrams, string_arrays
from tailrace.ops.text.string_arrays import attr_bytes, is_space, scalar_text

_TOKENS = "indices: int64, values: string, shape: int64"
NO_ROOM = np.empty(0, np.int64), np.empty(0, np.uint8)


class Rule(IntEnum):
    """Where a string is split."""

    EVERY_BYTE = 0
    ANY_BYTE = 1  # of the separator
    ANY_RUN = 2  # of the separator's bytes, so that no token is empty
    WHOLE = 3  # The whole separator.
    SPACES = 4


_AT_BYTES = (Rule.ANY_BYTE, Rule.ANY_RUN)


class Splitter(NamedTuple):
    rule: int
    separator: Bytes
    most: int  # Of the cuts in one string, if it is not negative.


def splitter_for(separator: bytes, attrs: Attrs) -> Splitter:
    if "skip_empty" in attrs:
        rule = Rule.EVERY_BYTE if not separator else Rule.ANY_RUN if attrs["skip_empty"] else Rule.ANY_BYTE
        return Splitter(rule, separator, -1)
    if not separator and attrs["maxsplit"] < 0:
        return Splitter(Rule.ANY_RUN, b" \t\n\v\f\r", -1)
    return Splitter(Rule.WHOLE if separator else Rule.SPACES, separator, attrs["maxsplit"])


def _emit(text: Bytes, start: int, stop: int, out: Packed, count: int) -> int:
    offsets, data = out
    if len(offsets):
        offsets[count + 1] = copy(data, offsets[count], text, start, stop)
    return count + 1


def _split_at_bytes(text: Bytes, is_mark: Int64s, keeps_empty: int, out: Packed, count: int) -> int:
    """No branch depends on the text, since tokens are short and their ends hard to predict."""
    offsets, data = out
    is_open = keeps_empty  # Whether a mark here would end a token.
    if not len(offsets):
        for byte in text:
            mark = is_mark[byte]
            count, is_open = i64(count + (mark & is_open)), mark ^ 1 | keeps_empty
        return count + is_open
    at = offsets[count]
    for byte in text:
        mark = is_mark[byte]
        data[at], offsets[i64(count + is_open)] = byte, at
        at, count, is_open = i64(at + 1 - mark), i64(count + (mark & is_open)), mark ^ 1 | keeps_empty
    offsets[count + is_open] = at
    return count + is_open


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
def tokenize(x: Packed, splitter: Splitter, table: Int64s, splits: Int64s, out: Packed) -> int:
    """Counts the tokens, and writes them if there is room. `table` has `table_size` numbers to work in."""
    offsets, data = x
    rule, separator, most = splitter
    at_bytes = rule in _AT_BYTES or (rule == Rule.WHOLE and len(separator) == 1 and most < 0)
    for k in range(len(table)):
        table[k] = 0
    for k, byte in enumerate(separator):
        if at_bytes:
            table[byte] = 1
        elif k:
            table[k] = _extend_match(separator, table, table[k - 1], byte)
    count, splits[0] = 0, 0
    if len(out[0]):
        out[0][0] = 0
    for row in range(len(offsets) - 1):
        text = data[offsets[row] : offsets[row + 1]]
        if at_bytes:
            keeps_empty = rule == Rule.WHOLE or (rule == Rule.ANY_BYTE and len(text) > 0)
            count = _split_at_bytes(text, table, int(keeps_empty), out, count)
        elif rule == Rule.WHOLE or most == 0:
            count = _split_at_whole(text, separator, table, most, out, count)
        elif rule == Rule.SPACES:
            count = _split_at_spaces(text, most, out, count)
        else:
            for at in range(len(text)):
                count = _emit(text, at, at + 1, out, count)
        splits[row + 1] = count
    return count


def table_size(splitter: Splitter) -> int:
    return max(256, len(splitter.separator))


def _split(x: Strings, separator: Strings, what: str, attrs: Attrs) -> tuple[Array, Strings, Array]:
    shapes.with_rank(x.shape, 1)
    splitter = splitter_for(scalar_text(separator, what), attrs)
    table, splits = np.empty(table_size(splitter), np.int64), np.empty(x.size + 1, np.int64)
    count = tokenize(x.packed(), splitter, table, splits, NO_ROOM)
    tokens = Strings(np.empty(count + 1, np.int64), np.empty(x.nbytes, np.uint8))
    tokenize(x.packed(), splitter, table, splits, tokens.packed())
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
    def compute(x: Strings, delimiter: Strings, *, attrs: Attrs) -> tuple[Array, Strings, Array]:
        return _split(x, delimiter, "the delimiter", attrs)


@op(f"input: string, sep: string -> {_TOKENS}", maxsplit=-1)
class StringSplitV2:
    """Split at the whole separator or, if it is empty, at runs of white space."""

    shape = _split_shapes
    takes_packed = True

    @staticmethod
    def compute(x: Strings, sep: Strings, *, attrs: Attrs) -> tuple[Array, Strings, Array]:
        return _split(x, sep, "the separator", attrs)


def grammar_of(attrs: Attrs) -> ngrams.Grammar:
    widths = list(attrs["ngram_widths"])
    if any(width <= 0 for width in widths):
        raise InvalidArgumentError(f"ngram_widths must be positive, but is {widths}")
    texts = (attr_bytes(attrs[name]) for name in ("separator", "left_pad", "right_pad"))
    return ngrams.Grammar(
        np.array(widths, np.int64), attrs["pad_width"], attrs["preserve_short_sequences"], *texts
    )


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
    def kernel(attrs: Attrs) -> Kernel:
        grammar = grammar_of(attrs)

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
