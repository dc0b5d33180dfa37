"""Resizes of images, which read the pixels that small tables name."""

from collections.abc import Callable, Sequence

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index
from tailrace.compiler.ir.kernels import Role
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.gathering import gather_unchecked
from tailrace.compiler.lowering.rules import (
    Gain,
    lowers,
    reads_elements,
    result_shape,
)
from tailrace.compiler.lowering.scattering import scatter
from tailrace.compiler.lowering.views import Element, Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import DType
from tailrace.core.expr import Expr
from tailrace.core.sizes import is_symbolic, typical
from tailrace.graph.nodes import Node


def _positions(node: Node, size_in: int, size_out: int) -> View:
    """Where each output pixel's corner, or centre, falls on the input axis, rounded as the op rounds it."""
    ends = int(node.attrs["align_corners"] and size_out > 1)
    step = expr.constant(size_in - ends, dtypes.float32) / expr.constant(size_out - ends, dtypes.float32)

    def element(i: Indices) -> Expr:
        pixel = expr.cast(scalar.index_value(i[0]), dtypes.float32)
        return (pixel + 0.5 * node.attrs["half_pixel_centers"]) * step

    return View(dtypes.float32, (size_out,), element)


def kept_table(b: Builder, dtype: DType, shape: Sequence[int], element: Element) -> View:
    """It is kept in memory, since every row of the image reads it."""
    table = b.compute(dtype, shape, lambda i: expr.cast(element(i), dtype))
    if table.buffer:
        table.buffer.role = Role.STATE
    return table


def _nearest_sources(b: Builder, node: Node, size_in: int, size_out: int) -> View:
    positions, shift = _positions(node, size_in, size_out), 0.5 * node.attrs["align_corners"]
    return kept_table(
        b, dtypes.int64, positions.shape, lambda i: expr.cast(positions.at(i), dtypes.float64) + shift
    )


def _bilinear_sources(b: Builder, node: Node, size_in: int, size_out: int) -> list[View]:
    """The two input pixels that each output pixel mixes, and the weight of the upper."""
    positions = _positions(node, size_in, size_out)

    def table(dtype: DType, of: Callable[[Expr], Expr]) -> View:
        shift = 0.5 * node.attrs["half_pixel_centers"]
        return kept_table(b, dtype, positions.shape, lambda i: of(positions.at(i) - shift))

    return [
        table(dtypes.int64, lambda x: expr.call("floor", x)),
        table(dtypes.int64, lambda x: expr.call("ceil", x)),
        table(dtypes.float32, lambda x: x - expr.call("floor", x)),
    ]


@lowers("ResizeNearestNeighbor", lengths=("size",))
def resize_nearest(b: Builder, node: Node, image: View, _: View) -> View:
    for axis in (1, 2):
        sources = _nearest_sources(b, node, image.shape[axis], result_shape(node)[axis])
        image = gather_unchecked(b, image, sources, axis)
    return image


def _differ(a: Sequence[int], b: Sequence[int]) -> Expr:
    pairs = zip(a, b, strict=True)
    return scalar.fold("or", [expr.not_equal(expr.constant(m - n, dtypes.int64), 0) for m, n in pairs])


@lowers("ResizeBilinear", lengths=("size",))
def resize_bilinear(b: Builder, node: Node, image: View, _: View) -> View:
    sizes = result_shape(node)[1:3], image.shape[1:3]
    varies = is_symbolic(*sizes[0], *sizes[1])
    if not varies and sizes[0] == sizes[1]:
        return b.compute(dtypes.float32, image.shape, lambda i: expr.cast(image.at(i), dtypes.float32))
    rows, columns = (_bilinear_sources(b, node, old, new) for new, old in zip(*sizes, strict=True))

    def blend(tables: list[View], k: Index, extent: int, sample: Callable[[Index], Expr]) -> Expr:
        low, high = (sample(scalar.clamped(table.at([k]), extent)) for table in tables[:2])
        mixed = low + (high - low) * tables[2].at([k])
        # An image that keeps its size is copied, where blending would turn an infinity into NaN.
        return expr.select(_differ(*sizes), mixed, low) if varies and image.dtype.is_floating else mixed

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


def _handed_back(b: Builder, sums: View, dy: View, sources: View, axis: int) -> View:
    """The sums, with each of the gradient's pixels added to its source along the axis."""

    def place(i: Indices) -> Indices:
        return [*i[:axis], scalar.clamped(sources.at([i[axis]]), sums.shape[axis]), *i[axis + 1 :]]

    return scatter(b, sums, dy, place, "add")


def _spread(b: Builder, node: Node, dy: View, axis: int) -> View:
    lengths = result_shape(node)[axis], dy.shape[axis]
    sums = View.full([*dy.shape[:axis], lengths[0], *dy.shape[axis + 1 :]], 0, dy.dtype)
    if node.op_name == "ResizeNearestNeighborGrad":
        return _handed_back(b, sums, dy, _nearest_sources(b, node, *lengths), axis)
    lower, upper, weights = _bilinear_sources(b, node, *lengths)
    below = View(dy.dtype, dy.shape, lambda i: dy.at(i) * (1 - weights.at([i[axis]])))
    above = View(dy.dtype, dy.shape, lambda i: dy.at(i) * weights.at([i[axis]]))
    return _handed_back(b, _handed_back(b, sums, below, lower, axis), above, upper, axis)


def _spreads_floats(node: Node) -> bool:
    is_convention = not (node.attrs["align_corners"] and node.attrs["half_pixel_centers"])
    return is_convention and node.dtypes[0].is_floating


@lowers("ResizeBilinearGrad", when=_spreads_floats, fits=reads_elements)
@lowers("ResizeNearestNeighborGrad", lengths=("size",), when=_spreads_floats, fits=reads_elements)
def resize_gradient(b: Builder, node: Node, dy: View, _: View) -> View:
    return _spread(b, node, _spread(b, node, dy, 1), 2).cast(node.dtypes[0])


def _bicubic_taps(b: Builder, node: Node, image: View, axis: int) -> tuple[View, View]:
    """For each output pixel, the first of four input pixels, and the weights of all four."""
    from tailrace.ops.image.resize_filters import CUBIC_STEPS

    positions = _positions(node, image.shape[axis], result_shape(node)[axis])
    centers = node.attrs["half_pixel_centers"]
    a = -0.5 if centers else -0.75

    def below(k: Index) -> Expr:
        return expr.call("floor", positions.at([k]) - 0.5 * centers)

    def weight(tap: Index, k: Index) -> Expr:
        fraction = expr.call("rint", (positions.at([k]) - 0.5 * centers - below(k)) * CUBIC_STEPS)
        offset = scalar.index_value(tap - 1)
        x = abs(expr.cast(fraction, dtypes.float64) / CUBIC_STEPS - expr.cast(offset, dtypes.float64))
        cubic = expr.select(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, ((x - 5) * x + 8) * x * a - 4 * a)
        source = expr.cast(below(k), dtypes.int64) + offset
        # Pixels beyond the edge are left out, where the older convention repeats the edge.
        return expr.select((source >= 0) & (source < image.shape[axis]), cubic, 0) if centers else cubic

    def share(i: Indices) -> Expr:
        if not centers:
            return weight(*i)
        return weight(*i) / scalar.fold("add", [weight(ZERO + tap, i[1]) for tap in range(4)])

    firsts = kept_table(b, dtypes.int64, positions.shape, lambda i: below(i[0]) - 1)
    return firsts, kept_table(b, dtypes.float32, (4, *positions.shape), share)


def _filtered(b: Builder, node: Node, image: View, axis: int) -> View:
    firsts, weights = _bicubic_taps(b, node, image, axis)
    length, (wanted,) = image.shape[axis], firsts.shape

    def term(i: Indices, tap: int) -> Expr:
        source = scalar.clamped(firsts.at([i[axis]]) + tap, length)
        pixel = image.at([*i[:axis], source, *i[axis + 1 :]])
        return expr.cast(pixel, dtypes.float32) * weights.at([ZERO + tap, i[axis]])

    shape: Sequence[int] = [*image.shape[:axis], wanted, *image.shape[axis + 1 :]]
    return b.compute(dtypes.float32, shape, lambda i: scalar.fold("add", [term(i, tap) for tap in range(4)]))


@lowers("ResizeBicubic", lengths=("size",), gain=Gain.WHEN_LARGE)
def resize_bicubic(b: Builder, node: Node, image: View, _: View) -> View:
    # Mixing across is the slower pass, so it is done where there are fewer rows.
    for axis in (1, 2) if typical(result_shape(node)[1]) < typical(image.shape[1]) else (2, 1):
        image = _filtered(b, node, image, axis)
    return image
