"""Splitting strings into tokens, and joining neighbouring tokens into n-grams."""

import operator
from collections.abc import Iterable
from itertools import chain, pairwise, repeat

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Attr
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.common import operands
from tailrace.ops.text import string_arrays
from tailrace.ops.text.string_arrays import attr_bytes, scalar_text, vector_of

_TOKENS = "indices: int64, values: string, shape: int64"
_SINGLE_BYTES = [bytes([byte]) for byte in range(256)]


def _split_shapes(x: Static, separator: Static) -> tuple[Shape, Shape, Static]:
    (rows,) = shapes.with_rank(x.shape, 1)
    operands.check_scalar(separator, "the separator")
    return (None, 2), (None,), Static.of_entries(dtypes.int64, (2,), (rows, None))


def _lines(x: Array) -> list[bytes]:
    shapes.with_rank(x.shape, 1)
    return x.tolist()


def _as_sparse(rows: Iterable[Iterable[bytes]]) -> tuple[Array, Array, Array]:
    tokens: list[bytes] = []
    ends = [0]
    for row in rows:  # Keeping every row's list would set off the garbage collector again and again.
        tokens += row
        ends.append(len(tokens))
    splits = np.array(ends)
    indices, shape = string_arrays.sparse_layout(splits[1:] - splits[:-1])
    return indices, vector_of(tokens, len(tokens)), shape


@op(f"input: string, delimiter: string -> {_TOKENS}", skip_empty=True)
class StringSplit:
    """Split at each of the delimiter's bytes or, if it has none, into single bytes."""

    shape = _split_shapes

    @staticmethod
    def compute(x: Array, delimiter: Array, *, skip_empty: bool) -> tuple[Array, Array, Array]:
        lines, marks = _lines(x), scalar_text(delimiter, "the delimiter")
        if not marks:
            return _as_sparse(map(_SINGLE_BYTES.__getitem__, line) for line in lines)
        mark = marks[:1]
        if len(marks) > 1:
            table = bytes.maketrans(marks, mark * len(marks))
            lines = [line.translate(table) for line in lines]
        if skip_empty:
            return _as_sparse(filter(None, line.split(mark)) for line in lines)
        return _as_sparse(line.split(mark) if line else () for line in lines)


@op(f"input: string, sep: string -> {_TOKENS}", maxsplit=-1)
class StringSplitV2:
    """Split at the whole separator or, if it is empty, at runs of white space."""

    shape = _split_shapes

    @staticmethod
    def kernel(maxsplit: int) -> Kernel:
        def words_and_rest(line: bytes) -> list[bytes]:
            words = line.split(None, maxsplit)
            return [*words, b""] if len(words) == maxsplit else words  # Python drops an empty rest.

        def split(x: Array, sep: Array) -> tuple[Array, Array, Array]:
            lines, separator = _lines(x), scalar_text(sep, "the separator")
            if not maxsplit:
                return _as_sparse([line] for line in lines)
            if separator or maxsplit < 0:
                return _as_sparse(map(bytes.split, lines, repeat(separator or None), repeat(maxsplit)))
            return _as_sparse(map(words_and_rest, lines))

        return split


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
        join, left, right = attr_bytes(separator).join, [attr_bytes(left_pad)], [attr_bytes(right_pad)]
        overhead = 8 + len(separator + left_pad + right_pad)
        pads = [(width, width - 1 if pad_width < 0 else min(pad_width, width - 1)) for width in ngram_widths]

        def windows(tokens: list[bytes], bounds: list[int], width: int, pad: int) -> list[bytes]:
            """The n-grams of all the padded rows, end to end. Those that straddle two rows go unused."""
            if pad:
                padded = (left * pad + tokens[a:b] + right * pad for a, b in pairwise(bounds))
                tokens = list(chain.from_iterable(padded))
            if width == 1:
                return tokens
            return list(map(join, zip(tokens, *[tokens[i:] for i in range(1, width)], strict=False)))

        def whole(row: list[bytes]) -> bytes:
            if pad_width < 0:
                raise InvalidArgumentError("with no ngram_widths, short sequences need a pad_width from 0 up")
            return join(chain(left * pad_width, row, right * pad_width))

        def ngrams(data: Array, splits: Array) -> tuple[Array, Array]:
            tokens = _lines(data)
            if splits.shape == (0,):
                return np.full(data.shape, b"", object), splits
            bounds = string_arrays.read_splits(splits, len(tokens), "data_splits")
            if not tokens:
                return data, splits
            rows, longest = len(bounds) - 1, max(map(operator.sub, bounds[1:], bounds))
            usable = [(width, pad) for width, pad in pads if longest + 2 * pad >= width]
            parts = sum(width * (len(tokens) + 2 * pad * rows) for width, pad in usable)
            parts += 2 * max(pad_width, 0) * rows * preserve_short_sequences
            string_arrays.check_room(parts * (overhead + sum(map(len, tokens)) / len(tokens)), "the n-grams")
            layers = [(windows(tokens, bounds, width, pad), 2 * pad, width - 1) for width, pad in usable]
            found: list[bytes] = []
            ends = [0]
            for index, (start, stop) in enumerate(pairwise(bounds)):
                for grams, padding, overhang in layers:
                    if stop - start + padding > overhang:
                        found += grams[start + padding * index : stop + padding * (index + 1) - overhang]
                if preserve_short_sequences and start < stop and len(found) == ends[-1]:
                    found.append(whole(tokens[start:stop]))
                ends.append(len(found))
            return vector_of(found, len(found)), np.array(ends, splits.dtype)

        return ngrams
