"""Ops that surround a tensor with a constant or with its mirror image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, NUMBERS, choice
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.registry import op
from tailrace.core.shapes import Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops import also_op
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import Widened
from tailrace.ops.common.gradients import Grads, integers, known, shape_of
from tailrace.ops.common.numpy_extras import zeros
from tailrace.ops.common.operands import INDEX_32

_PADDABLE = ANY - dtypes.resource - dtypes.variant


def padded_shape(shape: Shape, pads: operands.Pairs | None) -> Shape:
    if pads is None:
        return None if shape is None else shapes.unknown(len(shape))
    dims = operands.one_per_axis(shape, len(pads), "paddings")
    return tuple(operands.add(dim, *pair) for dim, pair in zip(dims, pads, strict=True))


def pad(x: Array, pads: Sequence[tuple[int, int]], value: Any = None) -> Array:
    """Surround x with a constant, by default its type's zero. Much quicker to start than `np.pad`."""
    shape: Any = padded_shape(x.shape, pads)
    if shape == x.shape:
        return x
    result = zeros(shape, x.dtype) if value is None else np.full(shape, value, x.dtype)
    result[interior(x.shape, pads)] = x
    return result


def interior(shape: Sequence[int], pads: Sequence[tuple[int, int]]) -> tuple[slice, ...]:
    """Where a tensor of this shape lies once it is padded."""
    return tuple(slice(before, before + dim) for dim, (before, _) in zip(shape, pads, strict=True))


@also_op("Pad", "input: T, paddings: Tpaddings -> output: T", T=_PADDABLE, Tpaddings=INDEX_32)
@op("input: T, paddings: Tpaddings, constant_values: T -> output: T", T=_PADDABLE, Tpaddings=INDEX_32)
class PadV2:
    @staticmethod
    def shape(x: Static, paddings: Static, value: Static | None = None) -> Shape:
        if value is not None:
            operands.check_scalar(value, "constant_values")
        return padded_shape(x.shape, operands.pairs(paddings, "paddings"))

    @staticmethod
    def compute(x: Array, paddings: Array, value: Array | None = None) -> Array:
        if value is not None:
            operands.check_scalar(value, "constant_values")
        return pad(x, operands.pairs(paddings, "paddings"), value)

    @staticmethod
    def grad(dy: Tensor, x: Tensor, paddings: Tensor, *value: Tensor) -> Grads:
        def of_x() -> Tensor:
            pads = known(paddings)
            begin = paddings[:, 0] if pads is None else integers([before for before, _ in pads])
            return raw.Slice(dy, begin, shape_of(x, begin.dtype))

        def of_value() -> Tensor:
            is_inside = raw.Pad(raw.Fill(shape_of(x), True), paddings)
            return raw.Sum(raw.Reshape(raw.SelectV2(is_inside, 0, dy), integers([-1])), integers(0))

        return (of_x, None, of_value) if value else of_x


@op(
    "input: T, paddings: Tpaddings -> output: T",
    T=_PADDABLE,
    Tpaddings=INDEX_32,
    mode=choice("REFLECT", "SYMMETRIC"),
)
class MirrorPad:
    """Pad with a mirror image, which repeats the edge if SYMMETRIC and not if REFLECT."""

    @staticmethod
    def shape(x: Array | Static, paddings: Array | Static, *, mode: str) -> Shape:
        shape, pads = x.shape, operands.pairs(paddings, "paddings")
        padded = padded_shape(shape, pads)
        for axis, (dim, pair) in enumerate(zip(shape or (), pads or (), strict=False)):
            for width in pair:  # Asking which is wider would narrow a general program.
                if dim is not None and (width or 0) > dim - (mode == "REFLECT"):
                    raise InvalidArgumentError(
                        f"axis {axis} of {show(shape)} is too short to mirror {width} elements in mode {mode}"
                    )
        return padded

    @staticmethod
    def compute(x: Array, paddings: Array, *, mode: Any) -> Array:
        is_unchanged = MirrorPad.shape(x, paddings, mode=mode) == x.shape
        return x if is_unchanged else np.pad(x, paddings.tolist(), mode.lower())

    @staticmethod
    def grad(dy: Tensor, x: Tensor, paddings: Tensor, *, mode: str) -> Grads:
        return raw.MirrorPadGrad(dy, paddings, mode=mode)


@op(
    "input: T, paddings: Tpaddings -> output: T",
    T=NUMBERS,
    Tpaddings=INDEX_32,
    mode=choice("REFLECT", "SYMMETRIC"),
)
class MirrorPadGrad(Widened):
    """Fold each margin back onto the elements that it mirrors."""

    @staticmethod
    def shape(dy: Static, paddings: Static, *, mode: str) -> Shape:
        pads = operands.pairs(paddings, "paddings")
        if pads is None:
            return shapes.unknown(dy.rank)
        padded = operands.one_per_axis(dy.shape, len(pads), "paddings")
        margins = [operands.add(*pair) for pair in pads]
        dims = tuple(None if n is None or m is None else n - m for n, m in zip(padded, margins, strict=True))
        operands.check_not_negative(dims, "the shape without its paddings")
        MirrorPad.shape(Static(dy.dtype, dims), paddings, mode=mode)
        return dims

    @staticmethod
    def compute_wide(dy: Array, paddings: Array, *, T: DType, mode: str) -> Array:
        edge = int(mode == "REFLECT")
        MirrorPadGrad.shape(Static(T, dy.shape), Static.of(paddings), mode=mode)
        for axis, (before, after) in enumerate(operands.pairs(paddings, "paddings")):
            if before or after:
                padded = dy.swapaxes(0, axis)
                inner = padded[before : len(padded) - after].copy("K")
                inner[edge : edge + before] += padded[:before][::-1]
                inner[::-1][edge : edge + after] += padded[len(padded) - after :]
                dy = inner.swapaxes(0, axis)
        return dy

    @staticmethod
    def grad(dz: Tensor, dy: Tensor, paddings: Tensor, *, mode: str) -> Grads:
        return raw.MirrorPad(dz, paddings, mode=mode)
