"""Measuring, changing, cutting and joining strings."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from itertools import dropwhile, pairwise, repeat
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Attr, choice
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, OutOfRangeError, UnimplementedError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.common import operands
from tailrace.ops.common.shape_functions import equal_or_scalar, row_shape, same_shape
from tailrace.ops.text.string_arrays import attr_bytes, each, items, quote, shaped_like, vector_of

_UNIT = choice("BYTE", "UTF8_CHAR", default="BYTE")
# These ops do not validate UTF-8: a character is any byte with the continuation bytes after it.
_CONTINUATIONS = bytes(range(0x80, 0xC0))
_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)


@op("input: string -> output: int32", unit=_UNIT)
class StringLength:
    shape = same_shape

    @staticmethod
    def kernel(unit: str) -> Kernel:
        if unit == "BYTE":
            return each(len, np.int32)
        return each(
            lambda text: len(text if text.isascii() else text.translate(None, _CONTINUATIONS)), np.int32
        )


def _declare_case(name: str, of_ascii: Callable[[bytes], bytes], of_unicode: Callable[[str], str]) -> None:
    def convert(text: bytes) -> bytes:
        text = text.partition(b"\0")[0]  # TensorFlow passes it on as a C string.
        return of_ascii(text) if text.isascii() else of_unicode(text.decode(errors="replace")).encode()

    def kernel(encoding: str) -> Kernel:
        if encoding not in ("", "utf-8"):
            raise InvalidArgumentError(f"encoding must be 'utf-8', or empty for ASCII, but is {encoding!r}")
        return each(convert if encoding else of_ascii)

    declare(name, "input: string -> output: string", {"encoding": ""}, kernel=kernel, shape=same_shape)


_declare_case("StringLower", bytes.lower, str.lower)
_declare_case("StringUpper", bytes.upper, str.upper)
declare(
    "StringStrip", "input: string -> output: string", {}, kernel=lambda: each(bytes.strip), shape=same_shape
)


def _check_reach(text: bytes, position: int, size: int) -> None:
    if abs(position) > size:
        raise InvalidArgumentError(f"position {position} is outside {quote(text)}, whose length is {size}")


def _cut_bytes(text: bytes, position: int, length: int) -> bytes:
    _check_reach(text, position, len(text))
    start = position + len(text) if position < 0 else position
    return text[start : start + length] if length >= 0 else text[start:]


def _cut_characters(text: bytes, position: int, length: int) -> bytes:
    characters = _CHARACTER.findall(text)
    _check_reach(text, position, len(characters))
    if position < 0 and length < 0:
        raise InvalidArgumentError(f"pos and len cannot both be negative, but are {position} and {length}")
    start = position + len(characters) if position < 0 else position
    return b"".join(characters[start : start + max(length, 0)])


@op("input: string, pos: T, len: T -> output: string", T=INDEX, unit=_UNIT)
class Substr:
    @staticmethod
    def shape(x: Static, positions: Static, lengths: Static) -> Shape:
        both = shapes.merge(positions.shape, lengths.shape, "the shapes of pos and len")
        return shapes.broadcast(x.shape, both)

    @staticmethod
    def kernel(unit: str) -> Kernel:
        cut = _cut_bytes if unit == "BYTE" else _cut_characters

        def substrings(x: Array, positions: Array, lengths: Array) -> Array:
            shapes.merge(positions.shape, lengths.shape, "the shapes of pos and len")
            if not positions.ndim:
                texts, start, length = items(x), positions.item(), lengths.item()
                all_reach = start == 0 or 0 < start <= min(map(len, texts), default=0)
                if unit == "BYTE" and length >= 0 and all_reach:
                    span = slice(start, start + length)
                    return shaped_like(x, [text[span] for text in texts])
                return shaped_like(x, map(cut, texts, repeat(start), repeat(length)))
            spread = np.broadcast_arrays(x, positions, lengths)
            if x.shape != positions.shape and spread[0].ndim > 2:
                raise UnimplementedError(f"pos and len broadcast up to rank 2, not to rank {spread[0].ndim}")
            return shaped_like(spread[0], map(cut, *map(items, spread)))

        return substrings


@op("inputs: N*string -> output: string", N=Attr("int", minimum=0), separator="")
class StringJoin:
    @staticmethod
    def shape(inputs: list[Static]) -> Shape:
        return equal_or_scalar(*inputs)

    @staticmethod
    def kernel(separator: str) -> Kernel:
        join = attr_bytes(separator).join

        def join_inputs(inputs: list[Array]) -> Array | bytes:
            if not (shape := equal_or_scalar(*inputs)):
                return join([x.item() for x in inputs])
            columns = [items(x) if x.ndim else repeat(x.item()) for x in inputs]
            return vector_of(map(join, zip(*columns, strict=False))).reshape(shape)

        return join_inputs


def _distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    if not all(-rank <= axis < rank for axis in axes):
        raise OutOfRangeError(f"reduction_indices is {list(axes)}, but the input has rank {rank}")
    found = [axis % rank for axis in axes]
    if len(set(found)) < len(found):
        raise InvalidArgumentError(f"reduction_indices names an axis twice: {list(axes)}")
    return found


@op("inputs: string, reduction_indices: int32 -> output: string", keep_dims=False, separator="")
class ReduceJoin:
    @staticmethod
    def shape(x: Static, axes: Static, *, keep_dims: bool) -> Shape:
        if x.shape is None or axes.value is None:
            return shapes.unknown(x.rank) if keep_dims else None
        return operands.reduced(x.shape, _distinct_axes(items(axes.value), len(x.shape)), keep_dims)

    @staticmethod
    def kernel(keep_dims: bool, separator: str) -> Kernel:
        join = attr_bytes(separator).join

        def reduce(x: Array, indices: Array) -> Array:
            axes = _distinct_axes(items(indices), x.ndim)
            kept = [axis for axis in range(x.ndim) if axis not in axes]
            size = math.prod(x.shape[axis] for axis in kept)
            joined = np.empty(size, object)
            if x.size:  # The first axis that is named varies fastest.
                flat = iter(items(x.transpose(kept + axes[::-1])))
                joined[:] = vector_of(map(join, zip(*[flat] * (x.size // size), strict=True)), size)
            else:
                joined.fill(b"")
            return joined.reshape(operands.reduced(x.shape, axes, keep_dims))

        return reduce


@op(
    "inputs: string, segment_ids: Tindices, num_segments: Tnumsegments -> output: string",
    separator="",
    Tindices=INDEX,
    Tnumsegments=INDEX.default(dtypes.int32),
)
class UnsortedSegmentJoin:
    @staticmethod
    def shape(x: Array | Static, ids: Array | Static, count: Array | Static) -> Any:
        segments = operands.count(count, "num_segments")
        shapes.with_rank_at_least(ids.shape, 1, "segment_ids")
        return shapes.concatenate((segments,), row_shape(x.shape, ids.shape, "segment_ids"))

    @staticmethod
    def kernel(separator: str) -> Kernel:
        mark = attr_bytes(separator)

        def join(parts: list[bytes]) -> bytes:
            return mark.join(dropwhile(operator.not_, parts))  # No separator until there is some text.

        def join_segments(x: Array, ids: Array, count: Array) -> Array:
            (segments, *inner), ids = UnsortedSegmentJoin.shape(x, ids, count), ids.ravel()
            if (outside := (ids < 0) | (ids >= segments)).any():
                raise InvalidArgumentError(f"a segment id is {ids[outside][0]}, but there are {segments}")
            joined = np.full((segments, math.prod(inner)), b"", object)
            if x.size:
                order = ids.argsort(kind="stable")
                used, starts = np.unique(ids[order], return_index=True)
                bounds = list(pairwise([*starts.tolist(), len(ids)]))
                for index, column in enumerate(x.reshape(len(ids), -1)[order].T.tolist()):
                    joined[used, index] = vector_of(join(column[start:stop]) for start, stop in bounds)
            return joined.reshape(segments, *inner)

        return join_segments
