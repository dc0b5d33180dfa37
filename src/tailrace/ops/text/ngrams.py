"""Counting and joining the n-grams of rows of tokens."""

from typing import NamedTuple

from tailrace.core.errors import InvalidArgumentError
from tailrace.core.routines import Bytes, Int64s, append, copy, routine
from tailrace.core.strings import Packed

_PART_COST = 8  # In bytes. Joining a part takes time even if it is empty.


class Grammar(NamedTuple):
    widths: Int64s
    pad_width: int  # A negative one pads as far as each width allows.
    preserves_short_rows: bool
    separator: Bytes
    left_pad: Bytes
    right_pad: Bytes


def _padding(grammar: Grammar, width: int) -> int:
    return width - 1 if grammar.pad_width < 0 else min(grammar.pad_width, width - 1)


@routine
def measure(tokens: Packed, splits: Int64s, grammar: Grammar) -> tuple[float, float, float]:
    """How many n-grams there are, a bound on their bytes, and their cost. Floats cannot overflow."""
    offsets, _ = tokens
    count, size, parts = 0.0, 0.0, 0.0
    longest_pad = float(max(len(grammar.left_pad), len(grammar.right_pad)))
    for row in range(len(splits) - 1):
        length = float(splits[row + 1] - splits[row])
        text = float(offsets[splits[row + 1]] - offsets[splits[row]])
        before = count
        for width in grammar.widths:
            pad = float(_padding(grammar, width))
            grams = length + 2.0 * pad - float(width) + 1.0
            if grams > 0.0:
                count, parts = count + grams, parts + grams * float(width)
                size += (text + 2.0 * pad * longest_pad) * min(grams, float(width))
        if grammar.preserves_short_rows and length > 0.0 and count == before:
            if grammar.pad_width < 0:
                raise InvalidArgumentError("with no ngram_widths, short sequences need a pad_width from 0 up")
            pads = 2.0 * float(grammar.pad_width)
            count, parts, size = count + 1.0, parts + length + pads, size + text + pads * longest_pad
    size += (parts - count) * float(len(grammar.separator))
    return count, size, size + parts * _PART_COST


def _join(tokens: Packed, row: Int64s, first: int, width: int, grammar: Grammar, data: Bytes, at: int) -> int:
    """`row` has the offsets of one row's tokens. Positions outside it stand for padding."""
    _, source = tokens
    for k in range(first, first + width):
        if k > first:
            at = copy(data, at, grammar.separator, 0, len(grammar.separator))
        if k < 0:
            at = copy(data, at, grammar.left_pad, 0, len(grammar.left_pad))
        elif k < len(row) - 1:
            at = append(data, at, source, row[k], row[k + 1])
        else:
            at = copy(data, at, grammar.right_pad, 0, len(grammar.right_pad))
    return at


@routine
def fill(tokens: Packed, splits: Int64s, grammar: Grammar, out: Packed, out_splits: Int64s) -> None:
    bounds, _ = tokens
    offsets, data = out
    count = 0
    offsets[0], out_splits[0] = 0, 0
    for k in range(len(splits) - 1):
        row, length = bounds[splits[k] : splits[k + 1] + 1], splits[k + 1] - splits[k]
        for width in grammar.widths:
            pad = _padding(grammar, width)
            for first in range(-pad, length + pad - width + 1):
                offsets[count + 1] = _join(tokens, row, first, width, grammar, data, offsets[count])
                count += 1
        if grammar.preserves_short_rows and length > 0 and count == out_splits[k]:
            pad = grammar.pad_width
            offsets[count + 1] = _join(tokens, row, -pad, length + 2 * pad, grammar, data, offsets[count])
            count += 1
        out_splits[k + 1] = count
