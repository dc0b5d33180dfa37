"""A string tensor during lowering: a view of positions among strings that lie packed in two buffers.

Ops that move strings move only positions, by their rules for int64. The bytes are copied when a routine needs
them in order.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, flatten
from tailrace.compiler.ir.kernels import Block, Buffer, Role
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.routines import blank, call
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr, strings
from tailrace.core.dtypes import Array
from tailrace.core.expr import Expr
from tailrace.core.sizes import assume, is_symbolic, typical
from tailrace.ops.text.string_arrays import MAX_TEXT_BYTES

_TYPICAL_BYTES = 11  # of one string


@dataclass(frozen=True, eq=False)
class Source:
    """It serves as a routine's `Packed` argument."""

    offsets: Buffer | Array
    data: Buffer | Array
    nbytes: int  # The strings end within so many bytes of the data.

    def __iter__(self) -> Iterator[Buffer | Array]:
        return iter((self.offsets, self.data))


@dataclass(frozen=True, eq=False, kw_only=True)
class StringView(View):
    source: Source
    is_whole: bool = False  # Its positions are all those of the source, in order.
    copies: dict[Block, Source] = field(default_factory=dict)  # of its strings in order


def whole(source: Source, shape: Sequence[int]) -> StringView:
    def position(i: Indices) -> Expr:
        return expr.cast(scalar.index_value(flatten(i, shape)), dtypes.int64)

    return StringView(dtypes.int64, tuple(shape), position, source=source, is_whole=True)


def constant_strings(value: Array) -> StringView:
    offsets, data = strings.Strings.of(value).packed()
    return whole(Source(offsets, data, offsets.item(-1)), value.shape)


def vector(b: Builder, part: Buffer | Array, length: int) -> View:
    """The start of a source's offsets or data."""
    buffer = part if isinstance(part, Buffer) else b.literal(part)
    return View(buffer.dtype, (length,), lambda i: scalar.load(buffer, i[0]))


def measured_bytes(b: Builder, nbytes: Expr, count: int) -> int:
    """Of so many strings, as a Size."""
    return b.measured(nbytes, _TYPICAL_BYTES * typical(count))


def text_room(b: Builder, nbytes: int) -> Buffer:
    """The interpreter is left to refuse more than its limit."""
    if is_symbolic(nbytes):
        assume(MAX_TEXT_BYTES - nbytes)
    elif nbytes > MAX_TEXT_BYTES:
        b.require((), lambda _: expr.constant(False, dtypes.bool_))
    return blank(b, dtypes.uint8, nbytes)


def room_for(b: Builder, count: int, nbytes: int) -> Source:
    """For a routine to fill with so many strings."""
    return Source(blank(b, dtypes.int64, count + 1), text_room(b, nbytes), nbytes)


def trimmed(b: Builder, source: Source, count: int) -> Source:
    """With its bytes measured. Loose bounds would multiply along a chain of ops."""
    end = vector(b, source.offsets, count + 1).at([ZERO + count])
    return Source(source.offsets, source.data, measured_bytes(b, end, count))


def packed(b: Builder, x: StringView, shape: Sequence[int] | None = None) -> Source:
    """Its strings in order, broadcast to the shape if one is given."""
    if shape is not None and tuple(shape) != x.shape:
        return _taken(b, x.source, x.broadcast(shape))
    if x.is_whole:
        return x.source
    if b.block not in x.copies:
        x.copies[b.block] = _taken(b, x.source, x)
    return x.copies[b.block]


def _taken(b: Builder, source: Source, positions: View) -> Source:
    positions, offsets = b.stored(positions), blank(b, dtypes.int64, positions.size + 1)
    nbytes = measured_bytes(b, call(b, strings.measure_taken, positions, source, offsets), positions.size)
    call(b, strings.copy_taken, positions, source, data := text_room(b, nbytes))
    return Source(offsets, data, nbytes)


def string_argument(b: Builder, shape: Sequence[int]) -> tuple[StringView, list[Buffer]]:
    """A program's argument, and the buffers in which the caller passes its offsets and its data."""
    if 0 in shape:
        return whole(constant_strings(np.empty(0, object)).source, shape), []
    offsets = b.buffer(dtypes.int64, (count := math.prod(shape)) + 1, Role.INPUT)
    nbytes = measured_bytes(b, scalar.load(offsets, ZERO + count), count)
    data = b.buffer(dtypes.uint8, nbytes, Role.INPUT)
    return whole(Source(offsets, data, nbytes), shape), [offsets, data]


def string_result(b: Builder, x: Any) -> list[View]:
    """Where each string ends, in the tensor's shape, and all their bytes."""
    source = trimmed(b, packed(b, x), x.size)
    offsets = vector(b, source.offsets, x.size + 1)
    return [
        offsets.remap(x.shape, lambda i: [flatten(i, x.shape) + 1]),
        vector(b, source.data, source.nbytes),
    ]
