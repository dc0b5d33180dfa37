"""Resizes of images, which read the pixels that small tables name."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.gathering import gather_unchecked
from tailrace.compiler.lowering.rules import (
    Gain,
    lowers,
    result_shape,
)
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import Array
from tailrace.core.expr import Expr
from tailrace.core.sizes import is_symbolic
from tailrace.graph.nodes import Node
from tailrace.ops.image.resizing import bilinear_sources, nearest_sources


def _sources(
    node: Node, axis: int, find: Callable[..., Any], part: int | None = None
) -> Callable[[int], Any]:
    """From an input's length to where along this axis each output comes from."""
    settings = int(result_shape(node)[axis]), node.attrs["align_corners"], node.attrs["half_pixel_centers"]
    return lambda length: find(length, *settings) if part is None else find(length, *settings)[part]


@lowers("ResizeNearestNeighbor", lengths=("size",))
def resize_nearest(b: Builder, node: Node, image: View, _: View) -> View:
    for axis in (1, 2):
        image = gather_unchecked(
            b, image, b.table(_sources(node, axis, nearest_sources), image.shape[axis]), axis
        )
    return image


def _differ(a: Sequence[int], b: Sequence[int]) -> Expr:
    pairs = zip(a, b, strict=True)
    return scalar.fold("or", [expr.not_equal(expr.constant(m - n, dtypes.int64), 0) for m, n in pairs])


@lowers("ResizeBilinear", lengths=("size",))
def resize_bilinear(b: Builder, node: Node, image: View, _: View) -> View:
    if result_shape(node) == image.shape:  # Blending would turn an infinity into NaN.
        return b.compute(dtypes.float32, image.shape, lambda i: expr.cast(image.at(i), dtypes.float32))
    if is_symbolic(*image.shape[1:3]):
        b.require((), lambda _: _differ(result_shape(node)[1:3], image.shape[1:3]))
    rows, columns = (
        [b.table(_sources(node, axis, bilinear_sources, part), image.shape[axis]) for part in range(3)]
        for axis in (1, 2)
    )

    def blend(tables: list[View], k: Index, extent: int, sample: Callable[[Index], Expr]) -> Expr:
        low, high = (sample(scalar.clamped(table.at([k]), extent)) for table in tables[:2])
        return low + (high - low) * tables[2].at([k])

    def element(i: Indices) -> Expr:
        def across(y: Index) -> Expr:
            return blend(
                columns,
                i[2],
                image.shape[2],
                lambda x: expr.cast(image.at([i[0], y, x, i[3]]), dtypes.float32),
            )

        return blend(rows, i[1], image.shape[1], across)

    return b.compute(dtypes.float32, result_shape(node), element)


def _bicubic_table(node: Node, part: int, size_out: int, size_in: int) -> Array:
    from tailrace.ops.image.resize_filters import bicubic_taps

    taps = bicubic_taps(size_in, size_out, node.attrs["align_corners"], node.attrs["half_pixel_centers"])
    return taps[0].clip(0, size_in - 1).T.copy() if part == 0 else taps[1].T.astype("float32", order="C")


def _filtered(b: Builder, node: Node, image: View, axis: int) -> View:
    length, wanted = image.shape[axis], int(result_shape(node)[axis])
    sources, weights = (b.table(partial(_bicubic_table, node, part, wanted), length) for part in (0, 1))

    def term(i: Indices, tap: int) -> Expr:
        at = [ZERO + tap, i[axis]]
        pixel = image.at([*i[:axis], scalar.clamped(sources.at(at), length), *i[axis + 1 :]])
        return expr.cast(pixel, dtypes.float32) * weights.at(at)

    shape: Sequence[int] = [*image.shape[:axis], wanted, *image.shape[axis + 1 :]]
    return b.compute(dtypes.float32, shape, lambda i: scalar.fold("add", [term(i, tap) for tap in range(4)]))


@lowers("ResizeBicubic", lengths=("size",), gain=Gain.WHEN_LARGE)
def resize_bicubic(b: Builder, node: Node, image: View, _: View) -> View:
    # Mixing across is the slower pass, so it is done where there are fewer rows.
    for axis in (1, 2) if result_shape(node)[1] < image.shape[1] else (2, 1):
        image = _filtered(b, node, image, axis)
    return image
