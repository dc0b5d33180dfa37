"""Ops that copy or mix the elements around each one: patches, response normalisation, bicubic resizing."""

from collections.abc import Sequence
from functools import partial

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.reductions import pointwise
from tailrace.compiler.lowering.rules import Gain, layout, lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.compiler.lowering.windows import tap_source
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import Array
from tailrace.core.expr import Expr
from tailrace.graph.nodes import Node
from tailrace.ops.nn.windows import Window, window


def _patch_window(node: Node) -> Window:
    attrs, shape = node.attrs, layout(node.inputs[0].static) or ()
    return window(shape, attrs["ksizes"][1:-1], attrs["strides"], attrs["padding"], "NHWC", attrs["rates"])


def _pads_little(node: Node) -> bool:
    """Wide rates would make the padded image far larger than the result."""
    shape = layout(node.inputs[0].static) or ()
    return 0 not in result_shape(node) and sum(map(sum, _patch_window(node).pads)) <= 2 * sum(shape[1:-1])


@lowers("ExtractImagePatches", fits=_pads_little, gain=Gain.WHEN_LARGE)
def patches(b: Builder, node: Node, image: View) -> View:
    w = _patch_window(node)
    padded = b.pad(image, w.all_pads)
    taps = padded.remap(
        [image.shape[0], *w.output, *w.size, image.shape[-1]],
        lambda i: [i[0], *tap_source(w, i[1:3], i[3:5]), i[-1]],
    )
    return b.stored(taps).reshape(result_shape(node))


def _inverse_power(x: Expr, exponent: float) -> Expr:
    """The usual exponents need only square roots."""
    root = expr.call("sqrt", x)
    powers = {0.5: root, 0.75: root * expr.call("sqrt", root), 1.0: x}
    return 1 / powers[exponent] if exponent in powers else expr.call("pow", x, -exponent)


@lowers("LRN", fits=lambda node: 0 not in result_shape(node), gain=Gain.WHEN_LARGE)
def local_response(b: Builder, node: Node, x: View) -> View:
    attrs, radius = node.attrs, min(node.attrs["depth_radius"], x.shape[-1] - 1)
    squares = b.pad(pointwise(b, lambda v: v * v, x), [(0, 0)] * 3 + [(radius, radius)])

    def element(i: Indices) -> Expr:
        total = scalar.reduce("add", x.dtype, 2 * radius + 1, lambda k: squares.at([*i[:-1], i[-1] + k]))
        return x.at(i) * _inverse_power(attrs["bias"] + attrs["alpha"] * total, attrs["beta"])

    return b.compute(x.dtype, x.shape, element)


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
