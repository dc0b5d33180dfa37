"""Measuring, changing, cutting and joining strings."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Attr, choice
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, OutOfRangeError, UnimplementedError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.routines import MASK64, U64, Bytes, Int32s, Int64s, append, load64, routine, store64
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.strings import Packed, Strings
from tailrace.ops.common import operands
from tailrace.ops.common.numpy_extras import splits_of
from tailrace.ops.common.shape_functions import equal_or_scalar, row_shape, same_shape
from tailrace.ops.text.joining import join_columns, join_groups
from tailrace.ops.text.string_arrays import attr_bytes, each, is_space, items, quote

_UNIT = choice("BYTE", "UTF8_CHAR", default="BYTE")
FIRST_TO_CHANGE = {"StringLower": ord("A"), "StringUpper": ord("a")}
_ONES, _HIGH_BITS = 0x0101010101010101, 0x8080808080808080


def _is_continuation(byte: int) -> bool:
    """These ops do not validate UTF-8: a character is any byte with the continuation bytes after it."""
    return byte & 0xC0 == 0x80


def _count_characters(text: Bytes) -> int:
    count = 0
    for byte in text:
        count += not _is_continuation(byte)
    return count


@routine
def measure_all(x: Packed, in_characters: bool, lengths: Int32s) -> None:
    offsets, data = x
    start = 0
    for k, stop in enumerate(offsets[1:]):
        lengths[k], start = _count_characters(data[start:stop]) if in_characters else stop - start, stop


@op("input: string -> output: int32", unit=_UNIT)
class StringLength:
    shape = same_shape
    takes_packed = True

    @staticmethod
    def compute(x: Strings, *, unit: str) -> Array:
        if unit == "BYTE" and x.should_bypass(measure_all):
            return each(len, np.int32)(x.objects())
        measure_all(x.packed(), unit != "BYTE", lengths := np.empty(x.shape, np.int32))
        return lengths


def _with_case_flipped(word: U64, first: int) -> U64:
    """Eight bytes at once. The sums differ in the high bit of each of the 26 letters from `first`."""
    low = word & (MASK64 ^ _HIGH_BITS)
    is_letter = (low + (0x80 - first) * _ONES ^ low + (0x80 - 26 - first) * _ONES) & ~word & _HIGH_BITS
    return word ^ is_letter >> 2


@routine
def flip_case(x: Packed, first: int, out: Bytes) -> bool:
    """Returns whether all was ASCII, with no NUL."""
    offsets, data = x
    size = offsets[-1]
    unusual: U64 = 0
    for at in range(0, size - 7, 8):
        word = load64(data, at)
        store64(out, at, _with_case_flipped(word, first))
        unusual |= (word | word - _ONES) & _HIGH_BITS
    for at in range(size & ~7, size):
        out[at] = _with_case_flipped(data[at], first)
        unusual |= (data[at] | data[at] - 1) & 0x80
    return unusual == 0


def _declare_case(name: str, of_unicode: Callable[[str], str]) -> None:
    """A routine changes ASCII letters. Python has the tables for the rest of Unicode."""
    first, by_bytes = FIRST_TO_CHANGE[name], each(getattr(bytes, of_unicode.__name__))
    # TensorFlow passes it on as a C string.
    by_tables = each(lambda text: of_unicode(text.partition(b"\0")[0].decode(errors="replace")).encode())

    def kernel(encoding: str) -> Kernel:
        if encoding not in ("", "utf-8"):
            raise InvalidArgumentError(f"encoding must be 'utf-8', or empty for ASCII, but is {encoding!r}")

        def convert(x: Strings) -> Strings:
            if x.should_bypass(flip_case):
                return Strings.of((by_tables if encoding else by_bytes)(x.objects()))
            if flip_case(x.packed(), first, data := np.empty(x.nbytes, np.uint8)) or not encoding:
                return Strings(x.packed()[0], data, x.shape)
            return Strings.of(by_tables(x.objects()))

        return convert

    signature = "input: string -> output: string"
    declare(name, signature, {"encoding": ""}, kernel=kernel, shape=same_shape, takes_packed=True)


_declare_case("StringLower", str.lower)
_declare_case("StringUpper", str.upper)


def _room_for_parts_of(x: Strings) -> Strings:
    return Strings(np.empty(x.size + 1, np.int64), np.empty(x.nbytes, np.uint8), x.shape)


@routine
def strip_all(x: Packed, out: Packed) -> None:
    bounds, source = x
    offsets, data = out
    offsets[0] = 0
    for k in range(len(bounds) - 1):
        start, stop = bounds[k], bounds[k + 1]
        while start < stop and is_space(source[start]):
            start += 1
        while start < stop and is_space(source[stop - 1]):
            stop -= 1
        offsets[k + 1] = append(data, offsets[k], source, start, stop)


@op("input: string -> output: string")
class StringStrip:
    shape = same_shape
    takes_packed = True

    @staticmethod
    def compute(x: Strings) -> Strings:
        if x.should_bypass(strip_all):
            return Strings.of(each(bytes.strip)(x.objects()))
        strip_all(x.packed(), (stripped := _room_for_parts_of(x)).packed())
        return stripped


def _checked_start(text: Bytes, position: int, size: int) -> int:
    if position > size or position < -size:
        raise InvalidArgumentError(
            f"position {position} is outside {quote(bytes(text))}, whose length is {size}"
        )
    return position + size if position < 0 else position


def _skip_characters(text: Bytes, at: int, count: int) -> int:
    while count > 0 and at < len(text):
        at, count = at + 1, count - 1
        while at < len(text) and _is_continuation(text[at]):
            at += 1
    return at


def _span(text: Bytes, position: int, length: int, in_characters: bool) -> tuple[int, int]:
    if not in_characters:
        start = _checked_start(text, position, len(text))
        return start, start + min(length, len(text) - start) if length >= 0 else len(text)
    size = _count_characters(text) + (len(text) > 0 and _is_continuation(text[0]))
    start = _skip_characters(text, 0, _checked_start(text, position, size))
    if position < 0 and length < 0:
        raise InvalidArgumentError(f"pos and len cannot both be negative, but are {position} and {length}")
    return start, _skip_characters(text, start, length)


@routine
def cut_all(x: Packed, positions: Int64s, lengths: Int64s, in_characters: bool, out: Packed) -> None:
    """There is a position and a length for each string, or one for all."""
    bounds, source = x
    offsets, data = out
    offsets[0] = 0
    for k in range(len(bounds) - 1):
        text, own = source[bounds[k] : bounds[k + 1]], k if len(positions) > 1 else 0
        start, stop = _span(text, positions[own], lengths[own], in_characters)
        offsets[k + 1] = append(data, offsets[k], source, bounds[k] + start, bounds[k] + stop)


@op("input: string, pos: T, len: T -> output: string", T=INDEX, unit=_UNIT)
class Substr:
    takes_packed = True

    @staticmethod
    def shape(x: Static, positions: Static, lengths: Static) -> Shape:
        both = shapes.merge(positions.shape, lengths.shape, "the shapes of pos and len")
        return shapes.broadcast(x.shape, both)

    @staticmethod
    def compute(x: Strings, positions: Array, lengths: Array, *, unit: str) -> Strings:
        if positions.ndim or lengths.ndim:
            shapes.merge(positions.shape, lengths.shape, "the shapes of pos and len")
            shape = np.broadcast_shapes(x.shape, positions.shape)
            if x.shape != positions.shape and len(shape) > 2:
                raise UnimplementedError(f"pos and len broadcast up to rank 2, not to rank {len(shape)}")
            x = x.broadcast_to(shape)
            positions, lengths = np.broadcast_to(positions, shape), np.broadcast_to(lengths, shape)
        parts = _room_for_parts_of(x)
        cut_all(
            x.packed(), positions.astype(np.int64), lengths.astype(np.int64), unit != "BYTE", parts.packed()
        )
        return parts


@op("inputs: N*string -> output: string", N=Attr("int", minimum=0), separator="")
class StringJoin:
    takes_packed = True

    @staticmethod
    def shape(inputs: list[Static]) -> Shape:
        return equal_or_scalar(*inputs)

    @staticmethod
    def kernel(separator: str) -> Kernel:
        mark = attr_bytes(separator)
        return lambda inputs: join_columns(inputs, mark, equal_or_scalar(*inputs) or ())  # type: ignore[arg-type]


def _distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    if not all(-rank <= axis < rank for axis in axes):
        raise OutOfRangeError(f"reduction_indices is {list(axes)}, but the input has rank {rank}")
    found = [axis % rank for axis in axes]
    if len(set(found)) < len(found):
        raise InvalidArgumentError(f"reduction_indices names an axis twice: {list(axes)}")
    return found


@op("inputs: string, reduction_indices: int32 -> output: string", keep_dims=False, separator="")
class ReduceJoin:
    takes_packed = True

    @staticmethod
    def shape(x: Static, axes: Static, *, keep_dims: bool) -> Shape:
        if x.shape is None or axes.value is None:
            return shapes.unknown(x.rank) if keep_dims else None
        return operands.reduced(x.shape, _distinct_axes(items(axes.value), len(x.shape)), keep_dims)

    @staticmethod
    def kernel(keep_dims: bool, separator: str) -> Kernel:
        mark = attr_bytes(separator)

        def reduce(x: Strings, indices: Array) -> Strings:
            axes = _distinct_axes(items(indices), x.ndim)
            kept = [axis for axis in range(x.ndim) if axis not in axes]
            size = math.prod(x.shape[axis] for axis in kept)
            order = x.positions().transpose(kept + axes[::-1])  # The first axis that is named varies fastest.
            joined = join_groups(x, order, np.arange(size + 1) * (x.size // max(size, 1)), mark, False)
            return joined.reshape(operands.reduced(x.shape, axes, keep_dims))  # type: ignore[arg-type]

        return reduce


@op(
    "inputs: string, segment_ids: Tindices, num_segments: Tnumsegments -> output: string",
    separator="",
    Tindices=INDEX,
    Tnumsegments=INDEX.default(dtypes.int32),
)
class UnsortedSegmentJoin:
    takes_packed = True

    @staticmethod
    def shape(x: Strings | Static, ids: Array | Static, count: Array | Static) -> Any:
        segments = operands.count(count, "num_segments")
        shapes.with_rank_at_least(ids.shape, 1, "segment_ids")
        return shapes.concatenate((segments,), row_shape(x.shape, ids.shape, "segment_ids"))

    @staticmethod
    def kernel(separator: str) -> Kernel:
        mark = attr_bytes(separator)

        def join_segments(x: Strings, ids: Array, count: Array) -> Strings:
            shape, ids = UnsortedSegmentJoin.shape(x, ids, count), ids.ravel()
            if (outside := (ids < 0) | (ids >= shape[0])).any():
                raise InvalidArgumentError(f"a segment id is {ids[outside][0]}, but there are {shape[0]}")
            width = math.prod(shape[1:])
            groups = (ids.astype(np.int64)[:, None] * width + np.arange(width if x.size else 0)).ravel()
            splits = splits_of(np.bincount(groups, minlength=math.prod(shape)))
            return join_groups(x, groups.argsort(kind="stable"), splits, mark, True).reshape(shape)

        return join_segments
