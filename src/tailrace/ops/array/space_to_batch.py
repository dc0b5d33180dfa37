"""Ops that move blocks of space into the channels or the batch, and back."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import shapes
from tailrace.core.attrs import ANY, REAL, Attr, choice
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Dim, Dims, Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.array.padding import interior, pad
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import Grads
from tailrace.ops.common.operands import INDEX_32
from tailrace.ops.nn import windows

# An array, or the compiler's view of a tensor: anything with `shape`, `reshape` and `transpose`.
Blocks: TypeAlias = Any

_DEPTH: dict[str, Any] = {
    "T": ANY,
    "block_size": Attr("int", minimum=2),
    "data_format": choice("NHWC", "NCHW", "NCHW_VECT_C", default="NHWC"),
}


def _deepened(shape: Shape, block: int, data_format: str) -> Dims:
    batch, spatial, channels = windows.split_shape(shape, data_format)
    lengths = [operands.divide(length, block, "the height and the width each") for length in spatial]
    return windows.join_axes(batch, lengths, shapes.size((channels, block, block)), data_format)


def _widened(shape: Shape, block: int, data_format: str) -> Dims:
    batch, spatial, channels = windows.split_shape(shape, data_format)
    depth = operands.divide(channels, block * block, "the number of channels")
    return windows.join_axes(batch, [shapes.size((length, block)) for length in spatial], depth, data_format)


def exchange_depth(x: Blocks, side: int, *, to_depth: bool) -> Blocks:
    """With the channels last. Either way it swaps the row within a block with the column of blocks."""
    n, h, w, c = x.shape
    if to_depth:
        parts, shape = (n, h // side, side, w // side, side, c), (n, h // side, w // side, c * side * side)
    else:
        depth = c // (side * side)
        parts, shape = (n, h, w, side, side, depth), (n, h * side, w * side, depth)
    return x.reshape(parts).transpose([0, 1, 3, 2, 4, 5]).reshape(shape)


def _declare_exchange(name: str, inverse: str, reshaped: Callable[..., Dims], *, to_depth: bool) -> None:
    def shape(x: Static, *, block_size: int, data_format: str) -> Shape:
        return reshaped(x.shape, block_size, data_format)

    def compute(x: Array, *, block_size: int, data_format: str) -> Array:
        reshaped(x.shape, block_size, data_format)
        y = exchange_depth(windows.to_channels_last(x, data_format), block_size, to_depth=to_depth)
        return windows.from_channels_last(y, data_format)

    def grad(dy: Tensor, x: Tensor, *, block_size: int, data_format: str) -> Grads:
        return getattr(raw, inverse)(dy, block_size=block_size, data_format=data_format)

    declare(name, "input: T -> output: T", _DEPTH, compute=compute, shape=shape, grad=grad)


_declare_exchange("SpaceToDepth", "DepthToSpace", _deepened, to_depth=True)
_declare_exchange("DepthToSpace", "SpaceToDepth", _widened, to_depth=False)


def _read_blocks(x: Any, block_shape: Any, margins: Any, what: str) -> tuple[Any, Any]:
    """The block's lengths and the margins of its axes, or None if their count is unknown."""
    block, pairs = operands.vector(block_shape, "block_shape"), operands.pairs(margins, what)
    if block is None and pairs is None:
        return None, None
    block = (None,) * len(pairs) if block is None else block
    pairs = [(None, None)] * len(block) if pairs is None else pairs
    shapes.merge_dim(len(block), len(pairs), f"the lengths of block_shape and {what}")
    shapes.with_rank_at_least(x.shape, len(block) + 1)
    if any(length is not None and length < 1 for length in block):
        raise InvalidArgumentError(f"block_shape must be positive, but is {show(block)}")
    return block, pairs


def _batched(shape: Dims, block: Dims, pads: operands.Pairs) -> Dims:
    lengths = [
        operands.divide(operands.add(length, *pair), side, f"each padded spatial length of {show(shape)}")
        for length, side, pair in zip(shape[1:], block, pads, strict=False)
    ]
    return (shapes.size((shape[0], *block)), *lengths, *shape[len(block) + 1 :])


def _unbatched(shape: Dims, block: Dims, crops: operands.Pairs) -> Dims:
    lengths: list[Dim] = []
    for length, side, pair in zip(shape[1:], block, crops, strict=False):
        whole, cropped = shapes.size((length, side)), operands.add(*pair)
        if whole is not None and cropped is not None and cropped > whole:
            raise InvalidArgumentError(f"cannot crop {show(pair)} from an axis of length {whole}")
        lengths.append(None if whole is None or cropped is None else whole - cropped)
    batch = operands.divide(shape[0], shapes.size(block), "the batch size")
    return (batch, *lengths, *shape[len(block) + 1 :])


def to_batch(padded: Blocks, block: Sequence[int], shape: Sequence[int]) -> Blocks:
    """From (batch, blocks 1, side 1, blocks 2, side 2, ..., rest) to (sides, batch, blocks, rest)."""
    split, end = chain(*zip(shape[1:], block, strict=False)), 2 * len(block) + 1
    parts = padded.reshape([padded.shape[0], *split, *shape[len(block) + 1 :]])
    order = [*range(2, end, 2), 0, *range(1, end, 2), *range(end, len(parts.shape))]
    return parts.transpose(order).reshape(shape)


def to_space(x: Blocks, block: Sequence[int], batch: int) -> Blocks:
    """The inverse of `to_batch`, before any cropping."""
    m, rest = len(block), x.shape[1:]
    order = [m, *chain(*((m + 1 + k, k) for k in range(m))), *range(2 * m + 1, m + len(x.shape))]
    grown = [batch, *(n * side for n, side in zip(rest, block, strict=False)), *rest[m:]]
    return x.reshape([*block, batch, *rest]).transpose(order).reshape(grown)


def for_all_axes(pairs: list[tuple[int, int]], rank: int) -> list[tuple[int, int]]:
    return [(0, 0), *pairs, *[(0, 0)] * (rank - len(pairs) - 1)]


@op(
    "input: T, block_shape: Tblock_shape, paddings: Tpaddings -> output: T",
    T=REAL,
    Tblock_shape=INDEX_32,
    Tpaddings=INDEX_32,
)
class SpaceToBatchND:
    """Pad the spatial axes, then make a batch of each position within a block."""

    @staticmethod
    def shape(x: Static, block_shape: Static, paddings: Static) -> Shape:
        block, pads = _read_blocks(x, block_shape, paddings, "paddings")
        return shapes.unknown(x.rank) if block is None or x.shape is None else _batched(x.shape, block, pads)

    @staticmethod
    def compute(x: Array, block_shape: Array, paddings: Array) -> Array:
        block, pads = _read_blocks(x, block_shape, paddings, "paddings")
        shape: Any = _batched(x.shape, block, pads)
        return to_batch(pad(x, for_all_axes(pads, x.ndim)), block, shape)

    @staticmethod
    def grad(dy: Tensor, x: Tensor, block_shape: Tensor, paddings: Tensor) -> Grads:
        return raw.BatchToSpaceND(dy, block_shape, paddings)


@op(
    "input: T, block_shape: Tblock_shape, crops: Tcrops -> output: T",
    T=REAL,
    Tblock_shape=INDEX_32,
    Tcrops=INDEX_32,
)
class BatchToSpaceND:
    """The inverse of SpaceToBatchND."""

    @staticmethod
    def shape(x: Static, block_shape: Static, crops: Static) -> Shape:
        block, cuts = _read_blocks(x, block_shape, crops, "crops")
        return (
            shapes.unknown(x.rank) if block is None or x.shape is None else _unbatched(x.shape, block, cuts)
        )

    @staticmethod
    def compute(x: Array, block_shape: Array, crops: Array) -> Array:
        block, cuts = _read_blocks(x, block_shape, crops, "crops")
        shape: Any = _unbatched(x.shape, block, cuts)
        return to_space(x, block, shape[0])[interior(shape, for_all_axes(cuts, x.ndim))]

    @staticmethod
    def grad(dy: Tensor, x: Tensor, block_shape: Tensor, crops: Tensor) -> Grads:
        return raw.SpaceToBatchND(dy, block_shape, crops)


def _declare_square_blocks(name: str, inverse: str, general: Any, margins: str, margin_type: str) -> None:
    def shape(x: Static, margin: Static, *, block_size: int) -> Shape:
        image = Static(x.dtype, shapes.with_rank(x.shape, 4))
        return general.shape(image, Static.of(np.full(2, block_size)), margin)

    def compute(x: Array, margin: Array, *, block_size: int) -> Array:
        shapes.with_rank(x.shape, 4)
        return general.compute(x, np.array([block_size] * 2), margin)

    def grad(dy: Tensor, x: Tensor, margin: Tensor, *, block_size: int) -> Grads:
        return getattr(raw, inverse)(dy, margin, block_size=block_size)

    attrs = {"T": REAL, margin_type: INDEX_32, "block_size": Attr("int", minimum=2)}
    signature = f"input: T, {margins}: {margin_type} -> output: T"
    declare(name, signature, attrs, compute=compute, shape=shape, grad=grad)


_declare_square_blocks("SpaceToBatch", "BatchToSpace", SpaceToBatchND, "paddings", "Tpaddings")


_declare_square_blocks("BatchToSpace", "SpaceToBatch", BatchToSpaceND, "crops", "Tidx")
